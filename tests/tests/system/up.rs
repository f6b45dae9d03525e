//! A folder in which to run `tartfleet up`.

use std::{fs, path::PathBuf};

use tartfleet_model::Role;
use tartfleet_proto::{Client, Credentials};
use tartfleet_service::Daemon;
use tartfleet_sim::{GitHub, Mac, github::TOKEN};
use tartfleet_tests::{eventually, free_port, program, run};
use tempfile::TempDir;
use tokio::process::Command;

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
