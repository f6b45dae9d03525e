//! A folder in which to run `tartfleet up`.

use std::{fs, path::PathBuf, time::Duration};

use tartfleet_model::access::Role;
use tartfleet_proto::{Client, Credentials, JoinArgs};
use tartfleet_service::Daemon;
use tartfleet_sim::{
    Behaviour, GitHub, JobSpec, Launcher, Mac,
    github::{JobId, JobState, Settings, TOKEN},
};
use tartfleet_tests::{PATIENCE, eventually, free_port, program, run};
use tempfile::TempDir;
use tokio::process::Command;

pub const IMAGE: &str = "registry.example.com/ci/xcode:26";

/// One whose polls are answered soon.
pub async fn github() -> GitHub {
    GitHub::start(Settings { long_poll: Duration::from_millis(500), ..Settings::default() })
        .await
        .unwrap()
}

pub async fn start_endless_job(github: &GitHub) -> JobId {
    let job = github.queue(JobSpec::new(["macos"]).endless());
    github.wait_until(PATIENCE, |records| records.is(job, JobState::InProgress)).await.unwrap();
    job
}

/// Waits for every job to end, and checks that each ran once and to its end.
pub async fn assert_all_ran(github: &GitHub) {
    let ended = github
        .wait_until(PATIENCE, |records| records.count(JobState::Completed) == records.jobs.len());
    for job in ended.await.unwrap().jobs {
        assert_eq!((job.times_run, job.killed), (1, false), "{job:?}");
    }
}

/// A folder for `tartfleet up --no-node`, with the one pool `at-home`.
pub struct Up {
    folder: TempDir,
    address: String,
}

impl Up {
    pub fn new(github: &GitHub) -> Self {
        let up =
            Self { folder: TempDir::new().unwrap(), address: format!("127.0.0.1:{}", free_port()) };
        let files = "token_file: token, webhook_secret_file: webhook-secret";
        let pool = "name: at-home, image: xcode, demand: webhook, warm: 0";
        let yaml =
            format!("github: {{url: '{}/acme', {files}}}\npools: [{{{pool}}}]", github.url());
        for (file, text) in [("fleet.yaml", &*yaml), ("token", TOKEN), ("webhook-secret", "hush")] {
            fs::write(up.path(file), text).unwrap();
        }
        up
    }

    /// The same with the pool `macos` on a scale set, with `settings` added to it, and a Mac for it.
    pub fn with_mac(github: &GitHub, settings: &str) -> (Self, Mac) {
        let up = Self::new(github);
        up.write_pools(github, &format!("{{name: macos, image: {IMAGE}, {settings}}}"));
        let launcher = Launcher::new(program("tartfleet-sim").as_std().get_program());
        let mac = Mac::create(up.path("mac"), &launcher, Behaviour::default()).unwrap();
        (up, mac)
    }

    /// Replaces the file, and returns its text.
    pub fn write_pools(&self, github: &GitHub, pools: &str) -> String {
        let yaml = format!(
            "github: {{url: '{}/acme', token_file: token}}\npools: [{pools}]",
            github.url()
        );
        fs::write(self.path("fleet.yaml"), &yaml).unwrap();
        yaml
    }

    /// Joins someone, and returns their client.
    pub async fn join_admin(&self, name: &str) -> Client {
        let token =
            self.admin().create_token(Role::Admin, Duration::from_mins(5), 1).await.unwrap();
        let (controllers, folder) = (vec![self.address.clone()], self.path(name));
        let args = JoinArgs { controllers, token, name: name.parse().ok() };
        args.join(&folder, Role::Admin).await.unwrap();
        Client::new(&args.controllers, &Credentials::load(&folder, Role::Admin).unwrap()).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn tartfleet(&self, arguments: &[&str]) -> Result<String, String> {
        run(self.here(program("tartfleet")).args(arguments)).await
    }

    pub async fn start(&self) -> Daemon {
        self.start_as(program("tartfleet")).await
    }

    /// With `mac` as its node.
    pub async fn start_on(&self, mac: &Mac) -> Daemon {
        self.spawn(&mut self.up_on(mac)).await
    }

    pub fn up_on(&self, mac: &Mac) -> Command {
        let mut up = self.up(program("tartfleet"));
        up.env("TARTFLEET_NO_NODE", "false");
        up.args(["--cpu=8", "--memory=16GB", "--tart-home=tart", "--tart"]);
        up.arg(mac.tart());
        up
    }

    pub async fn start_as(&self, tartfleet: Command) -> Daemon {
        self.spawn(&mut self.up(tartfleet)).await
    }

    pub async fn spawn(&self, up: &mut Command) -> Daemon {
        let daemon = Daemon::spawn(up, self.path("log")).unwrap();
        eventually("it is up", async || daemon.logs().contains("tartfleet is up")).await;
        daemon
    }

    fn here(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path()).env("TARTFLEET_DATA_DIR", "data");
        command
    }

    pub fn up(&self, tartfleet: Command) -> Command {
        let mut up = self.here(tartfleet);
        up.args(["up", "--config=fleet.yaml", "--listen", &self.address])
            .env("TARTFLEET_NO_NODE", "true");
        up.args(["--http=127.0.0.1:0", "--webhook=127.0.0.1:0"]);
        up
    }

    pub fn admin(&self) -> Client {
        let credentials = Credentials::load(&self.path("data"), Role::Admin).unwrap();
        Client::new(std::slice::from_ref(&self.address), &credentials).unwrap()
    }
}
