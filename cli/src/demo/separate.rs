//! The demo's services as they are deployed: separate programs, with the state in etcd.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use nix::sys::signal::Signal;
use tartfleet_model::{access::Role, base::NodeName};
use tartfleet_proto::{Authority, Client, JoinArgs};
use tartfleet_service::Daemon;
use tokio::{process::Command, time::timeout};

use super::Stage;
use crate::{fleet_file, output::remark};

const ANY_PORT: &str = "127.0.0.1:0";
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Separate<'a> {
    stage: &'a Stage,
    etcd: &'a str,
    /// The demo has a key prefix of its own, so that it touches nothing else in that etcd.
    prefix: String,
    daemons: Vec<Daemon>,
}

impl<'a> Separate<'a> {
    pub fn new(etcd: &'a str, stage: &'a Stage) -> anyhow::Result<Self> {
        for program in ["tartfleet-controller", "tartfleet-scheduler", "tarter"] {
            beside_this(program, "--etcd")?;
        }
        let cluster = Authority::create(&stage.data_dir().join("ca"))?.fingerprint().cluster();
        let prefix = format!("/tartfleet-demo-{cluster}");
        Ok(Self { stage, etcd, prefix, daemons: Vec::new() })
    }

    /// Returns an admin's client, and where the dashboard is.
    pub async fn start(&mut self) -> anyhow::Result<(Client, SocketAddr)> {
        let (stage, data_dir) = (self.stage, self.stage.data_dir());
        let mut controller = self.command("tartfleet-controller", &data_dir)?;
        controller.args(["--etcd", self.etcd, "--etcd-prefix", &self.prefix]);
        controller.args(["--listen", ANY_PORT, "--webhook", ANY_PORT]);
        controller.arg("--secrets-dir").arg(stage.path(""));
        let controller = self.spawn(&mut controller, "controller")?;
        let controllers = vec![controller.address("listen").await?.to_string()];
        let http = controller.address("http").await?;
        stage.send_webhooks(controller.address("webhook").await?);

        let admin = Authority::load(&data_dir.join("ca"))?.issue(Role::Admin, &"demo".parse()?)?;
        let admin = Client::new(&controllers, &admin)?;
        // If no leader comes, the next call says why.
        timeout(TIME_LIMIT, admin.wait_for_leader()).await.ok();
        admin.apply(&fleet_file::read(&stage.config())?.0, false).await?;

        let join = async |data_dir: &Path, role, name: NodeName| {
            let token = admin.create_token(role, TIME_LIMIT, 1).await?;
            let join = JoinArgs { controllers: controllers.clone(), token, name: Some(name) };
            join.join(data_dir, role).await
        };
        join(&data_dir, Role::Scheduler, "demo".parse()?).await?;
        self.spawn(&mut self.command("tartfleet-scheduler", &data_dir)?, "scheduler")?;
        for node in stage.nodes() {
            join(&node.data_dir, Role::Node, node.name.clone()).await?;
            let mut tarter = self.command("tarter", &node.data_dir)?;
            self.spawn(tarter.args(flags(&node.options)), node.name.as_str())?;
        }
        Ok((admin, http))
    }

    /// Ends the services, the controller last, and takes the demo's keys out of etcd.
    pub async fn stop(mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            daemon.stop(Signal::SIGTERM).await.ok();
        }
        if let Err(error) = self.delete_keys().await {
            remark!("warning: the keys under {} may be left in etcd: {error}", self.prefix);
        }
    }

    /// Uses etcd's JSON gateway, as this program has no etcd client.
    async fn delete_keys(&self) -> anyhow::Result<()> {
        let key = |end| BASE64_STANDARD.encode(format!("{}{end}", self.prefix));
        let first = self.etcd.split(',').next().unwrap_or_default().trim_end_matches('/');
        let scheme = if first.contains("://") { "" } else { "http://" };
        let http = reqwest::Client::builder().no_proxy().timeout(TIME_LIMIT).build()?;
        let request = http.post(format!("{scheme}{first}/v3/kv/deleterange"));
        let range = serde_json::json!({"key": key('/'), "range_end": key('0')});
        Ok(request.json(&range).send().await?.error_for_status().map(drop)?)
    }

    fn command(&self, program: &str, data_dir: &Path) -> anyhow::Result<Command> {
        Ok(command(&beside_this(program, "--etcd")?, data_dir))
    }

    fn spawn(&mut self, command: &mut Command, name: &str) -> anyhow::Result<&mut Daemon> {
        self.daemons.push(Daemon::spawn(command, self.stage.path(&format!("{name}.log")))?);
        self.daemons.last_mut().context("no service was started")
    }
}

/// The path of another of our programs, which the demo needs for `flag`.
pub fn beside_this(program: &str, flag: &str) -> anyhow::Result<PathBuf> {
    let path = std::env::current_exe()?.canonicalize()?.with_file_name(program);
    ensure!(path.exists(), "{flag} needs {}; `cargo build --workspace` builds it", path.display());
    Ok(path)
}

/// Builds the command that runs a service. The user's own `TARTFLEET_*` settings are left out, as
/// they are for their real cluster.
pub fn command(program: &Path, data_dir: &Path) -> Command {
    let mut command = Command::new(program);
    let foreign =
        std::env::vars_os().filter(|var| !var.0.to_string_lossy().starts_with("TARTFLEET_"));
    command.env_clear().envs(foreign);
    command.args(["run", "--http", ANY_PORT, "--data-dir"]).arg(data_dir);
    command
}

/// The options that the stage sets, as `tarter run` takes them.
fn flags(options: &tarter::Options) -> impl Iterator<Item = String> {
    [
        options.tart.as_ref().map(|path| format!("--tart={}", path.display())),
        options.tart_home.as_ref().map(|path| format!("--tart-home={}", path.display())),
        options.cpu.map(|cpu| format!("--cpu={cpu}")),
        options.memory.map(|memory| format!("--memory={memory}")),
        Some(format!("--retire-grace={}ms", options.retire_grace.as_millis())),
    ]
    .into_iter()
    .flatten()
}
