//! The two launchd jobs: the agent that runs tarter, and the daemon that loads the packet filter.

use std::{collections::BTreeSet, env, fs, io::ErrorKind, time::Duration};

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use plist::{Dictionary, Value};
use tartfleet_service::files::write_private;

use super::{filter, setting::State, xml};
use crate::host::{
    settings::FILTER_DAEMON,
    tools::{As, Tool, Tools},
};

const AGENT: &str = "dev.tartfleet.tarter";
/// With Homebrew's folders, where Tart finds `softnet` and Docker's credential helpers.
const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin:/opt/homebrew/bin:/usr/local/bin";

/// Only its user can read the agent's file, so it may hold the registry `login`.
pub fn agent_plist(
    command: &[String],
    log: &str,
    login: Vec<(&str, String)>,
) -> anyhow::Result<String> {
    let environment = Dictionary::from_iter(login.into_iter().chain([("PATH", PATH.into())]));
    job_plist(
        AGENT,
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
    pub file: String,
}

impl Job {
    pub fn agent(uid: u32) -> anyhow::Result<Self> {
        let home = env::home_dir().context("there is no home folder")?;
        let file = format!("{}/Library/LaunchAgents/{AGENT}.plist", home.display());
        Ok(Self { owner: As::User, domain: format!("gui/{uid}"), label: AGENT, file })
    }

    pub fn filter() -> Self {
        let file = format!("/Library/LaunchDaemons/{FILTER_DAEMON}.plist");
        Self { owner: As::Root, domain: "system".into(), label: FILTER_DAEMON, file }
    }

    pub async fn read(&self, tools: &Tools) -> anyhow::Result<State> {
        let value = match self.owner {
            As::Root => tools.read(As::User, &self.file).await?,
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
            (As::Root, Some(text)) => tools.write_as_root(&self.file, text).await?,
            (As::Root, None) => {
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
