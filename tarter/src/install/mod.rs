//! `tarter install` and `uninstall`: a plan of changes to the host, and a record of what was there.
//!
//! Each setting is recorded before it is first changed, so a run that was cut short can be both
//! repeated and undone.

mod agent;
mod launchd;
mod log;
mod setting;

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use agent::Agent;
use anyhow::{Context, bail, ensure};
pub use log::keep_trimming;
use setting::{Setting, State};
use strum::IntoEnumIterator;
use tartfleet_service::files::write_private;

use crate::{Options, host::tools::Tools, tart::Tart};

pub struct Plan {
    tools: Tools,
    uid: u32,
    record_file: PathBuf,
    /// What each setting was before the first install that changed it.
    record: BTreeMap<Setting, State>,
    changes: Vec<Change>,
    /// What the agent is to run. `None` for an uninstall.
    command: Option<Vec<String>>,
}

struct Change {
    setting: Setting,
    from: State,
    to: State,
}

impl Plan {
    /// Prepares the host, and has launchd run this program with `run` and `flags`, which must
    /// give every option but the paths.
    pub async fn install(
        options: &Options,
        data_dir: &Path,
        flags: Vec<String>,
    ) -> anyhow::Result<Self> {
        options.keep_from_guests(data_dir)?;
        let tart = Tart::new(options);
        let no_tart = "cannot find Tart; run `brew install openai/tools/tart`, or give --tart";
        let log = data_dir.join("tarter.log");
        let mut command = vec![text(&std::env::current_exe()?)?, "run".into()];
        for (flag, path) in [
            ("data-dir", data_dir),
            ("tart", &tart.program().context(no_tart)?),
            ("tart-home", &tart.home()),
            ("trim-log", &log),
        ] {
            command.push(format!("--{flag}={}", text(path)?));
        }
        command.extend(flags);

        let mut plan = Self::open(&tart, data_dir, Some(command.clone())).await?;
        let installed = plan.installed_agent().await?.unwrap_or_default();
        let login = installed.next_login(|name| std::env::var(name).ok());
        let agent = launchd::agent_plist(&command, &text(&log)?, login)?;
        for setting in Setting::iter() {
            plan.consider(setting, |now| setting.wanted(now, &agent)).await?;
        }
        Ok(plan)
    }

    pub async fn uninstall(options: &Options, data_dir: &Path) -> anyhow::Result<Self> {
        let mut plan = Self::open(&Tart::new(options), data_dir, None).await?;
        if plan.record.is_empty()
            && let Some(agent) = plan.installed_agent().await?
        {
            let (file, here) = (launchd::Job::agent(plan.uid)?.file, text(data_dir)?);
            match agent.data_dir().filter(|there| Path::new(there) != Path::new(&here)) {
                Some(there) => bail!(
                    "the agent {file} is installed with another data folder; run \
                     `tarter uninstall --data-dir '{there}'`"
                ),
                None => bail!(
                    "the agent {file} is installed, but {here} has no record of what was there \
                     before; unload it with `launchctl bootout`, and delete it"
                ),
            }
        }
        for (setting, before) in plan.record.clone().into_iter().rev() {
            plan.consider(setting, |_| Ok(before)).await?;
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub async fn apply(mut self) -> anyhow::Result<()> {
        for Change { setting, from, to } in self.changes {
            self.record.entry(setting).or_insert(from);
            write_private(&self.record_file, serde_json::to_vec_pretty(&self.record)?)
                .with_context(|| format!("cannot write {}", self.record_file.display()))?;
            setting.write(&self.tools, self.uid, &to).await.context(setting.subject())?;
        }
        if self.command.is_none() && !self.record.is_empty() {
            fs::remove_file(&self.record_file)?;
        }
        Ok(())
    }

    async fn open(
        tart: &Tart,
        data_dir: &Path,
        command: Option<Vec<String>>,
    ) -> anyhow::Result<Self> {
        let (tools, record_file) = (Tools::new(tart), data_dir.join("before-install.json"));
        ensure!(tools.macos().await.is_some(), "this is not a Mac");
        let uid = tools.uid().await?;
        ensure!(
            uid != 0,
            "run this without sudo, as the user who runs the VMs; it calls sudo itself"
        );
        let cannot = || format!("cannot read {}", record_file.display());
        let record = match fs::read(&record_file) {
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            text => serde_json::from_slice(&text.with_context(cannot)?).with_context(cannot)?,
        };
        Ok(Self { tools, uid, record_file, record, changes: Vec::new(), command })
    }

    async fn installed_agent(&self) -> anyhow::Result<Option<Agent>> {
        let state = Setting::Agent.read(&self.tools, self.uid).await?;
        Ok(state.value.as_deref().map(Agent::parse))
    }

    async fn consider(
        &mut self,
        setting: Setting,
        wanted: impl FnOnce(&State) -> anyhow::Result<State>,
    ) -> anyhow::Result<()> {
        let from = setting.read(&self.tools, self.uid).await.context(setting.subject())?;
        let to = wanted(&from)?;
        self.changes.extend((from != to).then_some(Change { setting, from, to }));
        Ok(())
    }
}

/// A line for each change.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &Change { setting, .. } in &self.changes {
            let aim = match (&self.command, setting) {
                (Some(_), _) => setting.aim(),
                (None, Setting::Agent) => "as before the install; running VMs are left alone",
                (None, Setting::MetadataBlock) => "as before the install, for running guests too",
                (None, _) => "as before the install",
            };
            writeln!(f, "  {}: {aim}", setting.subject())?;
            if let (Some(command), Setting::Agent) = (&self.command, setting) {
                writeln!(f, "    {}", command.join(" "))?;
            }
        }
        Ok(())
    }
}

/// An absolute path, as launchd needs.
fn text(path: &Path) -> anyhow::Result<String> {
    let absolute = std::path::absolute(path)?.into_os_string().into_string();
    absolute.ok().with_context(|| format!("{} is not valid UTF-8", path.display()))
}

fn xml(value: &plist::Value) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    value.to_writer_xml(&mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}
