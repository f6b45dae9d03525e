//! The launchd jobs: the agents that run tarter or `up`, and the daemon that loads the packet filter.

use std::{collections::BTreeSet, env, fs, io::ErrorKind, path::Path, time::Duration};

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use plist::{Dictionary, Value};
use tartfleet_service::files::write_private;

use super::{
    filter,
    setting::{Setting, State},
    xml,
};
use crate::host::{
    settings::FILTER_DAEMON,
    tools::{As, Tool, Tools},
};

/// With Homebrew's folders, where Tart finds `softnet` and Docker's credential helpers.
const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin:/opt/homebrew/bin:/usr/local/bin";

/// A program that a launchd agent keeps running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Tarter,
    Up,
}

impl Service {
    fn label(self) -> &'static str {
        match self {
            Self::Tarter => "dev.tartfleet.tarter",
            Self::Up => "dev.tartfleet.up",
        }
    }

    pub(super) fn setting(self) -> Setting {
        match self {
            Self::Tarter => Setting::Agent,
            Self::Up => Setting::UpAgent,
        }
    }

    pub(super) fn other(self) -> Self {
        match self {
            Self::Tarter => Self::Up,
            Self::Up => Self::Tarter,
        }
    }

    pub(super) fn uninstall_command(self) -> &'static str {
        match self {
            Self::Tarter => "tarter uninstall",
            Self::Up => "tartfleet up --uninstall",
        }
    }

    /// The agent's file.
    pub(super) fn file(self) -> anyhow::Result<String> {
        let home = env::home_dir().context("there is no home folder")?;
        Ok(format!("{}/Library/LaunchAgents/{}.plist", home.display(), self.label()))
    }

    /// The process that launchd runs for it. `None` also if its file has gone, as launchd would then
    /// not start it at the next login.
    pub(crate) async fn pid(self, tools: &Tools, uid: u32) -> Option<u32> {
        let target = format!("gui/{uid}/{}", self.label());
        let text = tools.ask(Tool::Launchctl, &["print", &target]).await.ok()?;
        let value = |key| text.lines().find_map(|line| line.trim().strip_prefix(key));
        value("path = ").filter(|file| Path::new(file).is_file())?;
        value("pid = ")?.parse().ok()
    }
}

/// Only its user can read the agent's file, so it may hold the registry `login`.
pub fn agent_plist(
    service: Service,
    command: &[String],
    log: &str,
    login: Vec<(&str, String)>,
) -> anyhow::Result<String> {
    let environment = Dictionary::from_iter(login.into_iter().chain([("PATH", PATH.into())]));
    job_plist(
        service.label(),
        command,
        [
            ("KeepAlive", true.into()),
            // Without this, launchd would kill the VMs whenever tarter ends.
            ("AbandonProcessGroup", true.into()),
            // Without this, launchd would throttle the CPU and disk of tarter and of all that it
            // starts.
            ("ProcessType", "Interactive".into()),
            ("EnvironmentVariables", environment.into()),
            ("StandardOutPath", log.into()),
            ("StandardErrorPath", log.into()),
        ],
    )
}

pub fn filter_plist(open_ports: &BTreeSet<u16>) -> anyhow::Result<String> {
    job_plist(
        FILTER_DAEMON,
        &filter::command(open_ports),
        [("StartInterval", 60.into()), ("WorkingDirectory", filter::RUN_FOLDER.into())],
    )
}

fn job_plist<const N: usize>(
    label: &str,
    command: &[impl AsRef<str>],
    more: [(&str, Value); N],
) -> anyhow::Result<String> {
    let command = Value::Array(command.iter().map(|word| word.as_ref().into()).collect());
    let keys = [("Label", label.into()), ("ProgramArguments", command), ("RunAtLoad", true.into())];
    xml(&Dictionary::from_iter(keys.into_iter().chain(more)).into())
}

pub struct Job {
    owner: As,
    domain: String,
    label: &'static str,
    file: String,
}

impl Job {
    pub fn agent(service: Service, uid: u32) -> anyhow::Result<Self> {
        let (label, file) = (service.label(), service.file()?);
        Ok(Self { owner: As::User, domain: format!("gui/{uid}"), label, file })
    }

    pub fn filter() -> Self {
        let file = format!("/Library/LaunchDaemons/{FILTER_DAEMON}.plist");
        Self { owner: As::Root, domain: "system".into(), label: FILTER_DAEMON, file }
    }

    pub async fn read(&self, tools: &Tools) -> anyhow::Result<State> {
        let value = match self.owner {
            As::Root | As::UnattendedRoot => tools.read(As::User, &self.file).await?,
            As::User => match fs::read_to_string(&self.file) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                text => Some(text.with_context(|| format!("cannot read {}", self.file))?),
            },
        };
        Ok(State { value, loaded: self.is_loaded(tools).await })
    }

    pub async fn write(&self, tools: &Tools, state: &State) -> anyhow::Result<()> {
        if self.is_loaded(tools).await {
            tools.run(self.owner, Tool::Launchctl, &["bootout", &self.target()]).await?;
        }
        match (self.owner, &state.value) {
            (As::Root | As::UnattendedRoot, Some(text)) => {
                tools.write_as_root(&self.file, "644", text).await?
            }
            (As::Root | As::UnattendedRoot, None) => {
                filter::lift(tools).await?;
                tools.run(As::Root, Tool::Rm, &["-f", &self.file]).await?;
            }
            (As::User, Some(text)) => write_private(self.file.as_ref(), text)?,
            (As::User, None) => match fs::remove_file(&self.file) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            },
        }
        if state.loaded && state.value.is_some() {
            self.load(tools).await?;
        }
        Ok(())
    }

    async fn load(&self, tools: &Tools) -> anyhow::Result<()> {
        let args = ["bootstrap", &self.domain, &self.file];
        let loaded = (|| tools.run(self.owner, Tool::Launchctl, &args))
            // launchd refuses, with this error, until the job's last run has ended.
            .retry(ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(25))
            .when(|error| error.complaint.contains("failed: 5:"))
            .await;
        match loaded {
            Err(error) if error.complaint.contains("failed: 125:") => Err(error).context(
                "this user has no desktop session; turn on automatic login and reboot, and tarter \
                 will start by itself",
            ),
            loaded => Ok(loaded.map(drop)?),
        }
    }

    async fn is_loaded(&self, tools: &Tools) -> bool {
        tools.ask(Tool::Launchctl, &["print", &self.target()]).await.is_ok()
    }

    fn target(&self) -> String {
        format!("{}/{}", self.domain, self.label)
    }
}
