//! The layout of a simulated Mac's folder, and shared access to its behaviour and record.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::vm::Config;
use super::{Behaviour, Event, FaultKind, Record};
use crate::files::{self, write_script};
use crate::launcher::{Launcher, quote};
use crate::tools;

/// A Mac's folder, by its canonical path.
#[derive(Debug, Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn create(dir: &Path, launcher: &Launcher) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let folder = Self(dir.canonicalize()?);
        fs::create_dir_all(folder.boots())?;
        fs::create_dir_all(folder.stores())?;
        File::options().append(true).create(true).open(folder.record())?;
        File::create(folder.awake())?;

        let launch = format!("#!/bin/sh\nexec {}", launcher.shell_words()?);
        write_script(&folder.launcher(), &format!("{launch} \"$@\"\n"))?;
        let tool = format!("{launch} tool {} -- \"$0\" \"$@\"\n", quote(&folder.0));
        write_script(&folder.tool(), &tool)?;
        let tart = tools::link(&folder, &folder.system_path("/"))?;
        write_script(&tart, &format!("{launch} tart {} -- \"$@\"\n", quote(&folder.0)))?;
        for path in ["/Library/LaunchDaemons", "/etc/sudoers.d", "/var/run"] {
            fs::create_dir_all(folder.system_path(path))?;
        }
        Ok(folder)
    }

    /// Holds the host tools.
    pub fn bin(&self) -> PathBuf {
        self.system_path(tools::SYSTEM_FOLDER)
    }

    /// A script that acts as the host tool by whose name it is called.
    pub fn tool(&self) -> PathBuf {
        self.0.join("tool")
    }

    /// Where the host tools keep what the Mac has at `path`.
    pub fn system_path(&self, path: &str) -> PathBuf {
        self.0.join("root").join(path.trim_start_matches('/'))
    }

    pub fn tart(&self) -> PathBuf {
        self.system_path(tools::HOMEBREW_FOLDER).join("tart")
    }

    /// A script that starts the stand-in named by its first argument.
    pub fn launcher(&self) -> PathBuf {
        self.0.join("stand-in")
    }

    /// Holds a folder for each running VM.
    pub fn boots(&self) -> PathBuf {
        self.0.join("boots")
    }

    /// Holds the Mac's own Tart store, and a link to each `TART_HOME` that it has used.
    pub fn stores(&self) -> PathBuf {
        self.0.join("stores")
    }

    /// Holds the programs that all guests share.
    pub fn guest(&self) -> PathBuf {
        self.0.join("guest")
    }

    /// Each `caffeinate` holds a shared lock on this file.
    pub fn awake(&self) -> PathBuf {
        self.0.join("awake")
    }

    /// Holds the process id of a launchd agent, for as long as the agent is to go on running.
    pub fn agent_pid(&self, job: &str) -> PathBuf {
        self.0.join(format!("{}.pid", job.replace('/', "-")))
    }

    pub fn record(&self) -> PathBuf {
        self.0.join("record.jsonl")
    }

    pub fn note(&self, event: Event) -> Result<()> {
        Record::append(&self.record(), event)
    }

    pub fn behaviour(&self) -> Result<Behaviour> {
        files::read_json(&self.behaviour_file())
    }

    pub fn write_behaviour(&self, behaviour: &Behaviour) -> Result<()> {
        let draft = self.0.join(files::unique_name());
        fs::write(&draft, serde_json::to_vec_pretty(behaviour)?)?;
        Ok(fs::rename(draft, self.behaviour_file())?)
    }

    pub fn change_behaviour<T>(&self, change: impl FnOnce(&mut Behaviour) -> T) -> Result<T> {
        let _lock = files::lock_folder(&self.0)?;
        let mut behaviour = self.behaviour()?;
        let outcome = change(&mut behaviour);
        self.write_behaviour(&behaviour)?;
        Ok(outcome)
    }

    /// Uses up one strike of a fault. False if other calls have just taken the last.
    pub fn spend(&self, kind: FaultKind, subject: Option<&Config>) -> Result<bool> {
        self.change_behaviour(|behaviour| {
            let due = behaviour.due(kind, subject).and_then(|at| behaviour.faults.get_mut(at));
            let Some(fault) = due else { return false };
            fault.times = fault.times.map(|left| left.saturating_sub(1));
            true
        })
    }

    fn behaviour_file(&self) -> PathBuf {
        self.0.join("behaviour.json")
    }
}
