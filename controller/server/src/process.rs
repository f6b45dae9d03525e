//! One controller process: its listeners stay open while terms as leader come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use parking_lot::Mutex;
use tartfleet_core::{ProcessStatus, Settings};
use tartfleet_github::{Clients, Secrets};
use tartfleet_model::{Credential, Fleet, Problem, Role, fleet::Mistake};
use tartfleet_proto::{Authority, Client, save_addresses};
use tartfleet_service::{Probes, allow_many_connections, clock, files::exposure, listen};
use tartfleet_store::Store;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Options,
    api::{self, dashboard, sts::Sts},
    election,
    leader::Leader,
    metrics::Metrics,
    own_credentials::{self, Own},
};

const CONCURRENT_DOWNLOADS: usize = 8;
const MAX_PROBLEMS: usize = 100;

/// What differs between a controller on etcd and one inside `tartfleet up`.
pub struct Setup {
    pub data_dir: PathBuf,
    pub ca_dir: PathBuf,
    pub secrets_dir: PathBuf,
    pub store: Arc<dyn Store>,
    pub probes: Probes,
    /// See [`Settings::inner_keys`].
    pub inner_keys: BTreeSet<String>,
    /// Where to keep a few recent backups, if anywhere.
    pub backups_dir: Option<PathBuf>,
}

/// The file of `tartfleet up`. [`Cluster::apply_config_file`](tartfleet_core::Cluster) has its rules.
pub struct ConfigFile {
    pub fleet: Fleet,
    /// Whom the audit log names.
    pub by: Credential,
    pub overwrite: bool,
}

pub struct Controller {
    shared: Arc<Shared>,
    data_dir: PathBuf,
    grpc: TcpListener,
    http: TcpListener,
    webhook: Option<TcpListener>,
}

/// What every listener and loop of the process can reach.
pub struct Shared {
    pub ca_dir: PathBuf,
    pub backups_dir: Option<PathBuf>,
    pub own: Mutex<Own>,
    /// Of a node's, a service's and this controller's.
    pub certificate_lifetime: Duration,
    pub advertised: String,
    pub settings: Settings,
    pub store: Arc<dyn Store>,
    pub secrets: Secrets,
    secrets_dir: PathBuf,
    pub github: Clients,
    pub sts: Sts,
    pub sweep_interval: Duration,
    pub has_webhook_listener: bool,
    /// Bounds the runner programs being passed on at once.
    pub downloads: Arc<Semaphore>,
    /// Why changes are not being stored; `None` while they are.
    pub store_fault: Mutex<Option<String>>,
    /// For `status`, by what each is about, such as a key that the store has refused.
    pub problems: Mutex<BTreeMap<String, Problem>>,
    pub probes: Probes,
    pub metrics: Metrics,
    pub dashboard: dashboard::Pace,
    /// The term in progress, or why there is none.
    pub leading: watch::Sender<Result<Arc<Leader>, String>>,
    /// On a standby, the address of the leader that was last needed, and a client for it.
    pub peer: Mutex<Option<(String, Client)>>,
}

impl Controller {
    /// Opens the listeners, and leaves admin credentials in the data folder.
    pub async fn bind(options: Options, setup: Setup) -> anyhow::Result<Self> {
        let Setup { data_dir, ca_dir, secrets_dir, store, probes, inner_keys, backups_dir } = setup;
        ensure!(
            secrets_dir.canonicalize().ok() != Some(ca_dir.canonicalize()?),
            "the secrets folder must not be the CA's, or fleet.yaml could name the CA's key"
        );
        allow_many_connections();
        let authority = Arc::new(Authority::load(&ca_dir)?);
        exposure(&ca_dir.join("ca-key.pem")).inspect(|exposure| tracing::warn!("{exposure}"));
        let grpc = listen(options.listen, "listen").await?;
        let http = listen(options.http, "http").await?;
        let webhook = match options.webhook {
            Some(address) => Some(listen(address, "webhook").await?),
            None => None,
        };
        let address = grpc.local_addr()?;
        save_addresses(&data_dir, Role::Admin, &[from_here(address).to_string()])?;
        own_credentials::leave_for_admin(&authority, &data_dir, from_here(address))?;

        let secrets = Secrets::new(&secrets_dir);
        let shared = Shared {
            own: Own::issue(authority, options.certificate_lifetime())?.into(),
            certificate_lifetime: options.certificate_lifetime(),
            ca_dir,
            backups_dir,
            settings: Settings { inner_keys, ..options.settings() },
            github: Clients::new(secrets.clone(), options.timeouts()),
            sts: Sts::default(),
            sweep_interval: options.sweep_interval(),
            has_webhook_listener: webhook.is_some(),
            downloads: Arc::new(Semaphore::new(CONCURRENT_DOWNLOADS)),
            store_fault: Mutex::default(),
            problems: Mutex::default(),
            advertised: options.advertise.unwrap_or_else(|| from_elsewhere(address)),
            store,
            secrets,
            secrets_dir,
            metrics: Metrics::register(&probes)?,
            probes,
            dashboard: dashboard::Pace::default(),
            leading: watch::Sender::new(Err("it is starting".into())),
            peer: Mutex::default(),
        };
        Ok(Self { shared: Arc::new(shared), data_dir, grpc, http, webhook })
    }

    /// Where a process on this machine finds the gRPC API.
    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.grpc.local_addr().map(from_here)
    }

    /// Where the dashboard is, if that is on loopback.
    pub fn http_address(&self) -> std::io::Result<SocketAddr> {
        self.http.local_addr()
    }

    pub fn webhook_address(&self) -> Option<SocketAddr> {
        self.webhook.as_ref()?.local_addr().ok()
    }

    /// Reads the `fleet.yaml` of a start. A pool's missing secret stops only that pool.
    pub fn read_fleet(&self, yaml: &str) -> Result<Fleet, Mistake> {
        let fleet = Fleet::parse(yaml)?;
        match self
            .shared
            .check_secrets(&fleet)
            .map_err(|(key, error)| Mistake::at(yaml, key, error))
        {
            Err(mistake) if mistake.key.ends_with(".secrets") => tracing::warn!("{mistake}"),
            checked => checked?,
        }
        Ok(fleet)
    }

    /// Serves until `shutdown`. `config`, if given, is seen to before anything else is done.
    pub async fn run(
        self,
        config: Option<ConfigFile>,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        let (address, http_address) = (self.address()?, self.http_address()?);
        if http_address.ip().is_loopback() {
            tracing::info!("the dashboard is at http://{http_address}");
        } else {
            tracing::info!(
                "--http is not on loopback; for the dashboard, run `tartfleet dashboard`"
            );
        }
        let Self { shared, data_dir, grpc, http, webhook } = self;
        // The listeners outlast the term, so that what is in flight gets its answer.
        let closing = CancellationToken::new();
        let _close = closing.drop_guard_ref();
        let dashboard = dashboard::routes(shared.clone(), http_address);
        tokio::spawn(shared.probes.clone().serve_beside(dashboard, http, closing.clone()));
        if let Some(webhook) = webhook {
            tokio::spawn(api::github::webhook::serve(shared.clone(), webhook, closing.clone()));
        }
        tokio::select! {
            result = election::run(&shared, config, &shutdown) => result,
            result = api::serve(shared.clone(), grpc) => result,
            result = own_credentials::keep_renewed(&shared, &data_dir, address) => result,
        }
    }
}

impl Shared {
    pub fn authority(&self) -> Arc<Authority> {
        self.own.lock().authority.clone()
    }

    /// Checks that the secrets which a fleet names can be read here. Fails with a key and a reason.
    pub fn check_secrets(&self, fleet: &Fleet) -> Result<(), (String, String)> {
        for (key, file) in fleet.secret_files() {
            self.secrets.read(file).map_err(|error| (key, error.to_string()))?;
        }
        for (index, pool) in fleet.pools.iter().enumerate() {
            let key = || format!("pools[{index}].secrets");
            self.secrets.of_pool(&pool.secrets).map_err(|error| (key(), error.to_string()))?;
        }
        self.exposed_secrets(fleet).iter().for_each(|exposure| tracing::warn!("{exposure}"));
        Ok(())
    }

    /// Has `status` show `what` is wrong with a `subject`, until this is called with `None`.
    pub fn set_problem(&self, subject: &str, what: Option<String>, cure: &str) {
        let mut problems = self.problems.lock();
        let Some(what) = what else { return drop(problems.remove(subject)) };
        if problems.get(subject).is_none_or(|known| known.what != what) {
            tracing::error!("{what}");
            if problems.len() < MAX_PROBLEMS {
                problems.insert(subject.into(), Problem { what, cure: Some(cure.into()) });
            }
        }
    }

    /// What the fleet's status needs to know of this process.
    pub fn surroundings(&self) -> ProcessStatus {
        ProcessStatus {
            store_fault: self.store_fault.lock().clone(),
            problems: self.problems.lock().values().cloned().collect(),
            system_time_error: clock::system_time().distance(clock::now()),
            has_webhook_listener: self.has_webhook_listener,
            apis: self.github.views(),
        }
    }

    /// A warning for each of the fleet's secrets that other users can get at.
    pub fn exposed_secrets(&self, fleet: &Fleet) -> BTreeSet<String> {
        let files = fleet.secret_files().into_iter().filter(|(key, _)| !key.ends_with("ca_file"));
        let of_pools =
            fleet.pools.iter().flat_map(|pool| pool.secrets.iter().map(|(_, file)| file));
        let files = BTreeSet::from_iter(files.map(|(_, file)| file).chain(of_pools));
        files
            .into_iter()
            .filter_map(|file| exposure(&self.secrets_dir.join(file.as_str())))
            .collect()
    }
}

fn from_here(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

fn from_elsewhere(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("{}:{}", gethostname::gethostname().display(), address.port())
    } else {
        address.to_string()
    }
}
