//! The real services as tasks of one process, on the store in one file. They speak gRPC to each
//! other as they do across machines, so more Macs can join.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tartfleet_model::{access::Role, base::NodeName, placement::Proposal};
use tartfleet_proto::{Authority, Client, Credentials, JoinArgs, Mirror};
use tartfleet_server::{ConfigFile, Controller, Options, Setup, note_new_store};
use tartfleet_service::{Probes, files::create_private_dir};
use tartfleet_store::FileStore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub const STORE: &str = "store.redb";
pub const BACKUPS: &str = "backups";

pub struct AllInOne {
    pub admin: Client,
    pub http: SocketAddr,
    pub webhook: Option<SocketAddr>,
    scheduler: Client,
    address: String,
    probes: Probes,
    services: JoinSet<anyhow::Result<()>>,
    stop_scheduler: CancellationToken,
    /// Stops the scheduler and the nodes, and only after them the controller.
    stop_members: CancellationToken,
    stop_controller: CancellationToken,
    members: usize,
}

impl AllInOne {
    /// Starts a controller and a scheduler. `yaml` is the text of the file `config`. It is applied
    /// if it has changed, or if `overwrite` asks to undo a later `apply`.
    pub async fn start(
        options: Options,
        data_dir: &Path,
        config: &Path,
        yaml: &str,
        overwrite: bool,
    ) -> anyhow::Result<Self> {
        create_private_dir(data_dir)
            .with_context(|| format!("cannot create {}", data_dir.display()))?;
        if !data_dir.join(STORE).exists() {
            note_new_store(&data_dir.join(BACKUPS))?;
        }
        // The store is opened first, because its lock keeps a second process out of the folder.
        let store = Arc::new(FileStore::open(&data_dir.join(STORE))?);
        let ca_dir = data_dir.join("ca");
        if !Authority::exists(&ca_dir) {
            Authority::create(&ca_dir)?;
        }
        let secrets_dir = crate::fleet_file::folder_of(config)?;
        let probes = Probes::default();
        let (authority, name) = (Authority::load(&ca_dir)?, "up".parse()?);
        let (for_admin, for_scheduler) =
            (authority.issue(Role::Admin, &name)?, authority.issue(Role::Scheduler, &name)?);
        let keys = [for_admin.identity()?.key, for_scheduler.identity()?.key];
        let setup = Setup {
            data_dir: data_dir.into(),
            ca_dir,
            secrets_dir,
            store,
            probes: probes.clone(),
            inner_keys: keys.iter().map(ToString::to_string).collect(),
            backups_dir: Some(data_dir.join(BACKUPS)),
        };
        let controller = Controller::bind(options, setup).await?;
        let fleet = controller.read_fleet(yaml).with_context(|| config.display().to_string())?;

        let address = controller.address()?.to_string();
        let client = |credentials| Client::new(std::slice::from_ref(&address), credentials);
        let (admin, scheduler) = (client(&for_admin)?, client(&for_scheduler)?);
        // The admin's credentials are not renewed, as they are needed only to start.
        tokio::spawn(scheduler.clone().keep_renewed(for_scheduler, None));
        let stop_members = CancellationToken::new();
        let mut all = Self {
            admin,
            http: controller.http_address()?,
            webhook: controller.webhook_address(),
            scheduler: scheduler.clone(),
            address,
            probes,
            services: JoinSet::new(),
            stop_scheduler: stop_members.child_token(),
            stop_members,
            stop_controller: CancellationToken::new(),
            members: 1,
        };
        let config = ConfigFile { fleet, by: for_admin.identity()?.credential(), overwrite };
        all.services.spawn(controller.run(Some(config), all.stop_controller.clone()));
        let admin = all.admin.clone();
        all.run_until(admin.wait_for_leader()).await?;
        let (probes, stop) = (all.probes.for_member(), all.stop_scheduler.clone());
        all.services.spawn(tartfleet_scheduler::run(scheduler, probes, stop));
        Ok(all)
    }

    /// Joins a node whose data folder is `data_dir`, and runs it. It keeps any name that it has.
    pub async fn add_node(
        &mut self,
        name: Option<NodeName>,
        data_dir: PathBuf,
        options: tarter::Options,
        probes: Probes,
    ) -> anyhow::Result<NodeName> {
        let known =
            Credentials::load(&data_dir, Role::Node).and_then(|credentials| credentials.identity());
        let name = known.ok().map(|identity| identity.name).or(name);
        let name = self.join(Role::Node, name, &data_dir).await?;
        let node = self.node(data_dir, options, probes, self.stop_members.clone())?;
        self.services.spawn(node);
        self.members += 1;
        Ok(name)
    }

    /// Like [`Self::add_node`], for a node that may end without that being a failure. Returns the
    /// token that stops it.
    pub async fn add_transient_node(
        &self,
        name: NodeName,
        data_dir: PathBuf,
        options: tarter::Options,
        probes: Probes,
    ) -> anyhow::Result<CancellationToken> {
        self.join(Role::Node, Some(name), &data_dir).await?;
        let stop = self.stop_members.child_token();
        tokio::spawn(self.node(data_dir, options, probes, stop.clone())?);
        Ok(stop)
    }

    /// Puts credentials for a role in `data_dir`.
    pub async fn join(
        &self,
        role: Role,
        name: Option<NodeName>,
        data_dir: &Path,
    ) -> anyhow::Result<NodeName> {
        let token = self.admin.create_token(role, Duration::from_mins(1), 1).await?;
        let join = JoinArgs { controllers: vec![self.address.clone()], token, name };
        join.join(data_dir, role).await
    }

    fn node(
        &self,
        data_dir: PathBuf,
        options: tarter::Options,
        probes: Probes,
        stop: CancellationToken,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
        let credentials = Credentials::load(&data_dir, Role::Node)?;
        let client = Client::new(std::slice::from_ref(&self.address), &credentials)?;
        let (state_dir, cluster) = (data_dir.join("node"), credentials.cluster());
        tokio::spawn(client.clone().keep_renewed(credentials, Some(data_dir)));
        Ok(tarter::run(options, state_dir, client, cluster, probes, stop))
    }

    /// Probes that add to the controller's `/metrics`.
    pub fn member_probes(&self) -> Probes {
        self.probes.for_member()
    }

    /// Waits for `work`, unless a service fails first.
    pub async fn run_until<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            done = work => Ok(done),
            Some(ended) = self.services.join_next() => {
                ended??;
                anyhow::bail!("a service stopped without being asked to")
            }
        }
    }

    /// Stops a node's warm VMs, and waits until they are gone. It takes over the scheduler's lease,
    /// so that no more are booted.
    pub async fn stop_warm_vms(&self, node: &NodeName) -> anyhow::Result<()> {
        self.stop_scheduler.cancel();
        let mut mirror: Mirror = Mirror::list(&self.scheduler).await?;
        loop {
            let state = mirror.state();
            let there = state.runners.values().filter(|runner| runner.node.as_ref() == Some(node));
            let jobless: Vec<_> = there.filter(|runner| !runner.is_for_a_job()).collect();
            let warm = jobless.iter().filter(|runner| runner.is_warm());
            let evictions: Vec<_> =
                warm.map(|runner| Proposal::Evict { warm: runner.name.clone() }).collect();
            match mirror.term() {
                Some(_) if jobless.is_empty() => return Ok(()),
                Some(term) if !evictions.is_empty() => {
                    let answer = self.scheduler.propose(term, &evictions).await?;
                    mirror.catch_up(answer.revision).await?;
                }
                _ => mirror.changed().await?,
            }
        }
    }

    /// Stops the services. VMs and their jobs go on.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.stop_members.cancel();
        for _ in 0..self.members {
            self.services.join_next().await.transpose()?.transpose()?;
        }
        self.stop_controller.cancel();
        self.services.join_all().await.into_iter().collect()
    }
}
