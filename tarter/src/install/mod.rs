//! `tarter install` and `uninstall`: a plan of changes to the host, and a record of what was there.
//! `tartfleet up --install` and `--uninstall` use it too.
//!
//! Each setting is recorded before it is first changed, so a run that was cut short can be both
//! repeated and undone.
//!
//! - `setting`: each thing that an install changes, and how to read and write it.
//! - `launchd`, `installed_agent`: the launchd jobs, and what an earlier install left.
//! - `flags`: the flags that an agent is given.
//! - `filter`: the packet filter's rules.
//! - `offer`: only the isolating part, for `tartfleet up`.
//! - `log`: trims the file that launchd appends tarter's output to.

mod filter;
mod flags;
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
pub use flags::Flags;
use installed_agent::InstalledAgent;
pub use launchd::Service;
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

enum Purpose {
    /// Holds the command that the launchd agent is to run.
    Install(Vec<String>),
    Isolate,
    /// Holds the settings that are put back.
    Uninstall(Vec<Setting>),
}

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,

    /// Only say what would change
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

struct Change {
    setting: Setting,
    from: State,
    to: State,
}

impl Plan {
    /// Has launchd run this program as `service`, with `flags`. If the service `runs_vms`, this also
    /// prepares the host for them.
    pub async fn install(
        service: Service,
        options: &Options,
        runs_vms: bool,
        data_dir: &Path,
        flags: &Flags,
    ) -> anyhow::Result<Self> {
        let (subcommand, log) = match service {
            Service::Tarter => ("run", data_dir.join("tarter.log")),
            Service::Up => ("up", data_dir.join("up.log")),
        };
        let tart = Tart::new(options);
        let mut paths = vec![("data-dir", data_dir.to_owned())];
        if runs_vms {
            options.keep_from_guests(data_dir)?;
            let other = service.other();
            ensure!(
                !InstalledAgent::of(other)?.is_some_and(|agent| agent.runs_vms()),
                "the agent {} already runs this Mac's VMs; first run `{}`, or install `tartfleet up` \
                 with --no-node",
                other.file()?,
                other.uninstall_command()
            );
            let formulas = crate::tart::releases::FORMULAS;
            let no_tart =
                format!("cannot find Tart; run `brew install {formulas}`, or give --tart");
            paths.extend([("tart", tart.program().context(no_tart)?), ("tart-home", tart.home())]);
        }
        paths.push(("trim-log", log.clone()));
        let mut command = vec![text(&std::env::current_exe()?)?, subcommand.into()];
        for (flag, path) in paths {
            command.push(format!("--{flag}={}", text(&path)?));
        }
        command.extend(flags.without_tart_paths());

        let mut plan = Self::open(options, data_dir, Purpose::Install(command.clone())).await?;
        let installed = InstalledAgent::of(service)?.unwrap_or_default();
        let login = installed.next_login(|name| std::env::var(name).ok());
        let agent = launchd::agent_plist(service, &command, &text(&log)?, login)?;
        let host = Setting::iter().filter(|setting| runs_vms && !setting.is_agent());
        plan.want(host.chain([service.setting()]), &agent, options).await?;
        Ok(plan)
    }

    /// Only the part of an install that isolates guests.
    async fn isolate(options: &Options, data_dir: &Path) -> anyhow::Result<Self> {
        let mut plan = Self::open(options, data_dir, Purpose::Isolate).await?;
        ensure!(plan.target.softnet.is_some(), "first run `brew install openai/tools/softnet`");
        plan.want([Setting::Softnet, Setting::PacketFilter], "", options).await?;
        Ok(plan)
    }

    /// Leaves the other service alone, and with it the host's settings if that one runs the VMs.
    pub async fn uninstall(
        service: Service,
        options: &Options,
        data_dir: &Path,
    ) -> anyhow::Result<Self> {
        let mut plan = Self::open(options, data_dir, Purpose::Uninstall(Vec::new())).await?;
        if plan.record.is_empty()
            && let Some(agent) = InstalledAgent::of(service)?
        {
            let (file, here) = (service.file()?, text(data_dir)?);
            match agent.data_dir().filter(|there| Path::new(there) != Path::new(&here)) {
                Some(there) => bail!(
                    "the agent {file} is installed with another data folder; run \
                     `{} --data-dir '{there}'`",
                    service.uninstall_command()
                ),
                None => bail!(
                    "the agent {file} is installed, but {here} has no record of what was there \
                     before; unload it with `launchctl bootout`, and delete it"
                ),
            }
        }
        let other = service.other();
        let is_host_in_use = InstalledAgent::of(other)?.is_some_and(|agent| agent.runs_vms());
        let mut undone = plan.record.clone();
        undone.retain(|setting, _| {
            *setting == service.setting() || !(setting.is_agent() || is_host_in_use)
        });
        ensure!(
            !(undone.is_empty() && is_host_in_use),
            "only {} is installed; `{}` removes that",
            other.file()?,
            other.uninstall_command()
        );
        plan.purpose = Purpose::Uninstall(undone.keys().copied().collect());
        for (setting, before) in undone.into_iter().rev() {
            plan.consider(setting, |_| Ok(before)).await?;
        }
        Ok(plan)
    }

    /// Shows the changes, and makes them once the user agrees. It prints `done` if there were any.
    pub async fn carry_out(self, consent: Consent, done: &str) -> anyhow::Result<()> {
        let (mut out, idle) = (io::stdout(), self.is_empty());
        match idle {
            true => writeln!(out, "There is nothing to change.")?,
            false => write!(out, "This changes:\n{self}")?,
        }
        if consent.dry_run {
            return Ok(());
        }
        if !idle && !consent.yes {
            ensure!(confirm()?, "nothing was changed; answer y, or give --yes");
        }
        self.apply().await?;
        if !idle {
            writeln!(out, "{done}")?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    async fn apply(mut self) -> anyhow::Result<()> {
        for Change { setting, from, to } in std::mem::take(&mut self.changes) {
            self.record.entry(setting).or_insert(from);
            self.save_record()?;
            // Jobs run without these two, so they must not keep the agent from being installed.
            let loss = match setting {
                Setting::CacheVolume => Some("jobs will get no cache"),
                Setting::Reboots => Some("`tartfleet reboot` will refuse this Mac"),
                _ => None,
            };
            match (setting.write(&self.target, &to).await, loss) {
                (Err(error), Some(loss)) if to.value.is_some() => {
                    writeln!(io::stderr(), "warning: {loss}, as {error:#}")?;
                }
                (written, _) => written.context(setting.subject())?,
            }
        }
        if let Purpose::Uninstall(undone) = &self.purpose
            && !undone.is_empty()
        {
            self.record.retain(|setting, _| !undone.contains(setting));
            match self.record.is_empty() {
                true => fs::remove_file(&self.record_file)?,
                false => self.save_record()?,
            }
        }
        Ok(())
    }

    fn save_record(&self) -> anyhow::Result<()> {
        write_private(&self.record_file, serde_json::to_vec_pretty(&self.record)?)
            .with_context(|| format!("cannot write {}", self.record_file.display()))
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
            user: tools.user_name().await?,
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
        let user = self.target.user.clone();
        for setting in settings {
            // Without Softnet the rest still works, and the `isolation` check names what is missing.
            if setting != Setting::Softnet || self.target.softnet.is_some() {
                self.consider(setting, |now| setting.wanted(now, &user, agent_plist, &open_ports))
                    .await?;
            }
        }
        Ok(())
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
                (_, Setting::Agent | Setting::UpAgent) => {
                    "as before the install; running VMs are left alone"
                }
                (_, Setting::PacketFilter) => "as before the install, for running guests too",
                (_, Setting::CacheVolume) => "deleted, with every cache on it",
                _ => "as before the install",
            };
            writeln!(f, "  {}: {aim}", setting.subject())?;
            if let Purpose::Install(command) = &self.purpose
                && setting.is_agent()
            {
                writeln!(f, "    {}", command.join(" "))?;
            }
        }
        Ok(())
    }
}

/// Asks the user whether to go on.
fn confirm() -> io::Result<bool> {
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
