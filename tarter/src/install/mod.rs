//! `tarter install` and `uninstall`: a plan of changes to the host, and a record of what was there.
//!
//! Each setting is recorded before it is first changed, so a run that was cut short can be both
//! repeated and undone.
//!
//! - `setting`: each thing that an install changes, and how to read and write it.
//! - `launchd`, `installed_agent`: the two launchd jobs, and what an earlier install left.
//! - `filter`: the packet filter's rules.
//! - `offer`: only the isolating part, for `tartfleet up`.
//! - `log`: trims the file that launchd appends tarter's output to.

mod filter;
mod installed_agent;
mod launchd;
mod log;
mod offer;
mod setting;

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use installed_agent::InstalledAgent;
pub use log::keep_trimming;
pub use offer::offer_isolation;
use setting::{Setting, State, Target};
use strum::IntoEnumIterator;
use tartfleet_service::files::write_private;

use crate::{Options, host::tools::Tools, tart::Tart};

pub struct Plan {
    target: Target,
    record_file: PathBuf,
    /// What each setting was before the first install that changed it.
    record: BTreeMap<Setting, State>,
    changes: Vec<Change>,
    purpose: Purpose,
}

#[derive(PartialEq)]
enum Purpose {
    /// Holds the command that the launchd agent is to run.
    Install(Vec<String>),
    Isolate,
    Uninstall,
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
        let formulas = crate::tart::releases::FORMULAS;
        let no_tart = format!("cannot find Tart; run `brew install {formulas}`, or give --tart");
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

        let mut plan = Self::open(options, data_dir, Purpose::Install(command.clone())).await?;
        let installed = plan.installed_agent().await?.unwrap_or_default();
        let login = installed.next_login(|name| std::env::var(name).ok());
        let agent = launchd::agent_plist(&command, &text(&log)?, login)?;
        plan.want(Setting::iter(), &agent, options).await?;
        Ok(plan)
    }

    /// Only the part of an install that isolates guests.
    async fn isolate(options: &Options, data_dir: &Path) -> anyhow::Result<Self> {
        let mut plan = Self::open(options, data_dir, Purpose::Isolate).await?;
        ensure!(plan.target.softnet.is_some(), "first run `brew install openai/tools/softnet`");
        plan.want([Setting::Softnet, Setting::PacketFilter], "", options).await?;
        Ok(plan)
    }

    pub async fn uninstall(options: &Options, data_dir: &Path) -> anyhow::Result<Self> {
        let mut plan = Self::open(options, data_dir, Purpose::Uninstall).await?;
        if plan.record.is_empty()
            && let Some(agent) = plan.installed_agent().await?
        {
            let (file, here) = (launchd::Job::agent(plan.target.uid)?.file, text(data_dir)?);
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
            match setting.write(&self.target, &to).await {
                // Jobs run without it, so it must not keep the agent from being installed.
                Err(error) if setting == Setting::CacheVolume && to.value.is_some() => {
                    writeln!(io::stderr(), "warning: jobs will get no cache, as {error:#}")?;
                }
                written => written.context(setting.subject())?,
            }
        }
        if self.purpose == Purpose::Uninstall && !self.record.is_empty() {
            fs::remove_file(&self.record_file)?;
        }
        Ok(())
    }

    async fn open(options: &Options, data_dir: &Path, purpose: Purpose) -> anyhow::Result<Self> {
        let tart = &Tart::new(options);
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
        let softnet = tart.helper("softnet").as_deref().map(text).transpose()?;
        let target = Target {
            tools,
            uid,
            softnet,
            tart_home: tart.home(),
            cache_quota: options.cache_quota,
        };
        Ok(Self { target, record_file, record, changes: Vec::new(), purpose })
    }

    async fn want(
        &mut self,
        settings: impl IntoIterator<Item = Setting>,
        agent_plist: &str,
        options: &Options,
    ) -> anyhow::Result<()> {
        let open_ports = options.allow_host_ports.iter().copied().collect();
        for setting in settings {
            // Without Softnet the rest still works, and the `isolation` check names what is missing.
            if setting != Setting::Softnet || self.target.softnet.is_some() {
                self.consider(setting, |now| setting.wanted(now, agent_plist, &open_ports)).await?;
            }
        }
        Ok(())
    }

    async fn installed_agent(&self) -> anyhow::Result<Option<InstalledAgent>> {
        let state = Setting::Agent.read(&self.target).await?;
        Ok(state.value.as_deref().map(InstalledAgent::parse))
    }

    async fn consider(
        &mut self,
        setting: Setting,
        wanted: impl FnOnce(&State) -> anyhow::Result<State>,
    ) -> anyhow::Result<()> {
        let from = setting.read(&self.target).await.context(setting.subject())?;
        let to = wanted(&from)?;
        self.changes.extend((from != to).then_some(Change { setting, from, to }));
        Ok(())
    }
}

/// A line for each change.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &Change { setting, .. } in &self.changes {
            let aim = match (&self.purpose, setting) {
                (Purpose::Install(_) | Purpose::Isolate, _) => setting.aim(),
                (_, Setting::Agent) => "as before the install; running VMs are left alone",
                (_, Setting::PacketFilter) => "as before the install, for running guests too",
                (_, Setting::CacheVolume) => "deleted, with every cache on it",
                _ => "as before the install",
            };
            writeln!(f, "  {}: {aim}", setting.subject())?;
            if let (Purpose::Install(command), Setting::Agent) = (&self.purpose, setting) {
                writeln!(f, "    {}", command.join(" "))?;
            }
        }
        Ok(())
    }
}

/// Asks the user whether to go on.
pub fn confirm() -> io::Result<bool> {
    write!(io::stdout(), "Go on? [y/N] ").and_then(|()| io::stdout().flush())?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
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
