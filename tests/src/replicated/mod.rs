//! Several copies of every service over a [`Quorum`], each behind a cable of its own.
//!
//! `verdict` judges a run by the stand-ins' own records.

mod verdict;

use std::{fs, path::PathBuf};

use tartfleet_model::access::Role;
use tartfleet_proto::{Client, Credentials};
use tartfleet_service::files::write_private;
use tartfleet_sim::{
    Behaviour, GitHub, JobSpec, Launcher, Mac,
    aws::{self, Aws, GroupSpec},
    github::{Hook, JobId, JobState, Records, Settings, TOKEN},
};
use tempfile::TempDir;
pub use verdict::{SELF_DESTRUCTIVE, Verdict};

use crate::{
    Cable, Fault, PATIENCE, Process, Quorum, Relay, SECRET, Source,
    deployment::{in_folder, loopback},
    eventually, program, run,
};

const REGION: &str = "us-east-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Controller,
    Scheduler,
    Scaler,
    Node,
    Etcd,
}

pub struct Layout {
    pub nodes: usize,
    /// The most that the scaler may buy. Their instances never join.
    pub max_hosts: usize,
    /// The list in `fleet.yaml`. By default there is a pool for each source.
    pub pools: String,
    pub github: Settings,
    pub controller_flags: &'static [&'static str],
    pub etcd_flags: &'static [&'static str],
}

impl Default for Layout {
    fn default() -> Self {
        let github = Settings { calls_per_hour: 1_000_000, ..Settings::default() };
        let pool = "image: registry.example.com/ci/xcode:26, warm: 0, idle_timeout: 5s";
        let pools = format!(
            "[{{name: by-webhook, demand: webhook, {pool}}}, {{name: by-scale-set, {pool}}}]"
        );
        Self { nodes: 1, max_hosts: 0, pools, github, controller_flags: &[], etcd_flags: &[] }
    }
}

pub struct Replicated {
    pub github: GitHub,
    pub aws: Aws,
    pub etcd: Quorum,
    pub controllers: Vec<Process>,
    pub macs: Vec<Mac>,
    /// Where each controller takes webhooks.
    pub webhook_urls: Vec<String>,
    pub folder: TempDir,
    schedulers: Vec<Process>,
    scalers: Vec<Process>,
    nodes: Vec<Process>,
    /// Of the controllers, through their cables.
    addresses: Vec<String>,
    relays: Vec<Relay>,
    max_hosts: usize,
}

impl Replicated {
    /// Three controllers, two schedulers and two scalers.
    pub async fn start(layout: Layout) -> Self {
        let folder = TempDir::new().unwrap();
        let mut replicated = Self {
            github: GitHub::start(layout.github).await.unwrap(),
            aws: Aws::start(aws::Settings::instant()).await.unwrap(),
            etcd: Quorum::start(&folder.path().join("etcd"), layout.etcd_flags).await,
            controllers: Vec::new(),
            macs: Vec::new(),
            webhook_urls: Vec::new(),
            folder,
            schedulers: Vec::new(),
            scalers: Vec::new(),
            nodes: Vec::new(),
            addresses: Vec::new(),
            relays: Vec::new(),
            max_hosts: layout.max_hosts,
        };
        run(in_folder("tartfleet-controller", &replicated.path("controller-0")).arg("init"))
            .await
            .unwrap();
        fs::create_dir(replicated.path("secrets")).unwrap();
        write_private(&replicated.path("secrets/token"), TOKEN).unwrap();
        write_private(&replicated.path("secrets/webhook"), SECRET).unwrap();
        for _ in 0..3 {
            replicated.add_controller(layout.controller_flags).await;
        }
        replicated.active(Part::Controller).await;
        eventually("there is an admin", async || replicated.tartfleet(&["status"]).await.is_ok())
            .await;
        replicated.route_webhooks();
        replicated.aws.add_group(REGION, "macs", GroupSpec::default());
        replicated.apply_pools(&layout.pools).await.unwrap();
        for _ in 0..2 {
            replicated.add(Part::Scheduler).await;
            replicated.add(Part::Scaler).await;
        }
        for _ in 0..layout.nodes {
            replicated.add(Part::Node).await;
        }
        let admin = replicated.admin();
        eventually("every node is open to work", async || {
            let nodes = admin.nodes().await.unwrap_or_default().into_iter().map(|view| view.node);
            nodes.filter(|node| node.is_schedulable() && !node.images.is_empty()).count()
                == layout.nodes
        })
        .await;
        replicated
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn copies(&mut self, part: Part) -> &mut Vec<Process> {
        match part {
            Part::Controller => &mut self.controllers,
            Part::Scheduler => &mut self.schedulers,
            Part::Scaler => &mut self.scalers,
            Part::Node => &mut self.nodes,
            Part::Etcd => &mut self.etcd.members,
        }
    }

    /// Waits for a service to have an active copy.
    pub async fn active(&mut self, part: Part) -> usize {
        let mut active = None;
        eventually(&format!("a {part:?} is active"), async || {
            active = self.copies(part).iter().position(Process::is_active);
            active.is_some()
        })
        .await;
        active.unwrap()
    }

    pub fn strike(&mut self, part: Part, copy: usize, fault: Fault) {
        self.copies(part)[copy].suffer(fault);
        self.route_webhooks();
    }

    /// Plays a load balancer, which sends webhooks to a controller that is well.
    fn route_webhooks(&self) {
        if let Some(well) = self.controllers.iter().position(|process| process.fault.is_none()) {
            self.github.send_webhooks(&self.webhook_urls[well], Hook::signed(SECRET));
        }
    }

    /// A job for the pool that hears from `source`.
    pub fn job(source: Source) -> JobSpec {
        JobSpec::new([if source == Source::Webhooks { "by-webhook" } else { "by-scale-set" }])
    }

    pub async fn until_job(&self, job: JobId, state: JobState) -> Records {
        self.github.wait_until(PATIENCE, |records| records.is(job, state)).await.unwrap()
    }

    pub async fn start_endless_job(&self, source: Source) -> JobId {
        let job = self.github.queue(Self::job(source).endless());
        self.until_job(job, JobState::InProgress).await;
        job
    }

    pub async fn run_job(&self, source: Source) {
        self.until_job(self.github.queue(Self::job(source)), JobState::Completed).await;
    }

    pub async fn tartfleet(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = in_folder("tartfleet", &self.path("controller-0"));
        run(command.env("TARTFLEET_CONTROLLER", self.addresses.join(",")).args(arguments)).await
    }

    /// Whether or not a controller leads.
    pub async fn status_says(&self, words: &str) {
        eventually(&format!("status says {words:?}"), async || {
            self.tartfleet(&["status"]).await.unwrap_or_else(|error| error).contains(words)
        })
        .await;
    }

    pub fn admin(&self) -> Client {
        let credentials = Credentials::load(&self.path("controller-0"), Role::Admin).unwrap();
        Client::new(&self.addresses, &credentials).unwrap()
    }

    pub async fn apply_pools(&self, pools: &str) -> Result<String, String> {
        let (url, max_hosts) = (self.github.url(), self.max_hosts);
        let yaml = format!(
            "github: {{url: '{url}/acme', token_file: token, webhook_secret_file: webhook}}
pools: {pools}
scaling: {{grow_after: 100ms}}
node_groups:
  - {{name: rented, cpu: 12, memory: 32GiB, price_per_hour: 1.56, max_hosts: {max_hosts},
     ec2: {{region: {REGION}, auto_scaling_group: macs}}}}"
        );
        let file = self.path("fleet.yaml");
        fs::write(&file, yaml).unwrap();
        self.tartfleet(&["apply", "-f", file.to_str().unwrap()]).await
    }

    async fn add_controller(&mut self, flags: &[&str]) {
        let (name, cable) = (format!("controller-{}", self.controllers.len()), Cable::default());
        let (listen, webhook) = (loopback(), loopback());
        let (etcd_flags, relays) = self.etcd.flags(&cable).await;
        let front = Relay::new(&listen, &cable).await;
        fs::create_dir_all(self.path(&name)).unwrap();
        let mut command = in_folder("tartfleet-controller", &self.path(&name));
        command.args(["run", "--http=127.0.0.1:0", "--listen", &listen, "--webhook", &webhook]);
        command.args(["--advertise", &front.address]).args(etcd_flags).args(flags);
        command.arg("--ca-dir").arg(self.path("controller-0/ca"));
        command.arg("--secrets-dir").arg(self.path("secrets"));
        self.controllers.push(Process::start(command, cable, self.path(&format!("{name}.log"))));
        self.webhook_urls.push(format!("http://{webhook}/webhook"));
        self.addresses.push(front.address.clone());
        self.relays.extend(relays.into_iter().chain([front]));
    }

    async fn add(&mut self, part: Part) {
        let role = format!("{part:?}").to_lowercase();
        let binary = if part == Part::Node { "tarter".into() } else { format!("tartfleet-{role}") };
        let (name, cable) = (format!("{role}-{}", self.copies(part).len()), Cable::default());
        let data_dir = self.path(&name);
        let token = self.tartfleet(&["token", "create", "--role", &role]).await.unwrap();
        let mut join = in_folder(&binary, &data_dir);
        join.args(["join", "--name", &name, "--token", &token]);
        for address in &self.addresses {
            let relay = Relay::new(address, &cable).await;
            join.arg(format!("--controller={}", relay.address));
            self.relays.push(relay);
        }
        run(&mut join).await.unwrap();

        let mut command = in_folder(&binary, &data_dir);
        command.args(["run", "--http=127.0.0.1:0"]);
        if part == Part::Scaler {
            command.arg("--interval=1s").env("AWS_ENDPOINT_URL", self.aws.url());
        } else if part == Part::Node {
            let launcher = Launcher::new(program("tartfleet-sim").as_std().get_program());
            let mac = Mac::create(data_dir.join("mac"), &launcher, Behaviour::default()).unwrap();
            command.args(["--cpu=12", "--memory=28GiB"]);
            command.arg("--tart").arg(mac.tart()).arg("--tart-home").arg(data_dir.join("tart"));
            self.macs.push(mac);
        }
        let process = Process::start(command, cable, self.path(&format!("{name}.log")));
        self.copies(part).push(process);
    }
}

impl Drop for Replicated {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let services = [&self.controllers, &self.schedulers, &self.scalers, &self.nodes];
            for process in services.into_iter().flatten() {
                eprintln!("== {}\n{}", process.name, process.logs());
            }
        }
        self.nodes.iter_mut().for_each(|node| node.suffer(Fault::Kill));
        for mac in &self.macs {
            mac.power_off().ok();
        }
    }
}
