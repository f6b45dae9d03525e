//! The folder of one VM or cached image.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::Pid;
use semver::Version;
use serde::{Deserialize, Serialize};

use super::{DiskFormat, Image};
use crate::files::{self, PidLock};
use crate::guest::Boot;

pub const MIB: u64 = 1 << 20;

/// A VM's `config.json`: Tart's own sizes, and what a real disk would hold.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub cpu_count: u32,
    /// In bytes.
    pub memory_size: u64,
    pub display: String,
    pub disk_gb: u32,
    /// The image or base VM that it descends from.
    pub origin: String,
    /// `None` if it descends from no registry's image.
    pub digest: Option<String>,
    pub runner_version: Option<Version>,
    #[serde(default)]
    pub disk_format: DiskFormat,
    #[serde(default)]
    pub oldest_host: u32,
}

impl Config {
    pub fn new(origin: &str, digest: Option<String>, image: &Image) -> Self {
        Self {
            cpu_count: 4,
            memory_size: 8192 * MIB,
            display: "1024x768".to_owned(),
            disk_gb: image.disk_gb,
            origin: origin.to_owned(),
            digest,
            runner_version: image.runner_version.clone(),
            disk_format: image.disk_format,
            oldest_host: image.oldest_host,
        }
    }
}

/// A place in a store, which may be empty.
#[derive(Debug, Clone)]
pub struct Vm {
    pub name: String,
    pub dir: PathBuf,
}

impl Vm {
    const FILES: [&str; 3] = ["config.json", "disk.img", "nvram.bin"];

    pub fn create(&self, config: &Config) -> Result<()> {
        fs::create_dir(&self.dir)?;
        for file in Self::FILES {
            File::create(self.dir.join(file))?;
        }
        self.write_config(config)
    }

    pub fn is_whole(&self) -> bool {
        Self::FILES.iter().all(|file| self.dir.join(file).exists())
    }

    pub fn config(&self) -> Result<Config> {
        files::read_json(&self.config_file())
    }

    /// Overwrites the file in place, since a running VM's lock is on it. The padding covers what
    /// was there, so that no reader finds it truncated.
    pub fn write_config(&self, config: &Config) -> Result<()> {
        let mut file = File::options().write(true).open(self.config_file())?;
        let width = usize::try_from(file.metadata()?.len())?;
        Ok(file.write_all(format!("{:width$}", serde_json::to_string(config)?).as_bytes())?)
    }

    /// Marks the VM as running, unless it already is.
    pub fn lock(&self) -> io::Result<Option<PidLock>> {
        PidLock::take(&self.config_file())
    }

    pub fn tart_run(&self) -> Option<Pid> {
        PidLock::holder(&self.config_file())
    }

    pub fn is_running(&self) -> bool {
        self.tart_run().is_some()
    }

    pub fn guest_home(&self) -> PathBuf {
        self.dir.join("home")
    }

    /// The VM's latest boot, which may be over.
    pub fn boot(&self) -> Option<Boot> {
        fs::read_link(self.control_socket()).ok().map(Boot)
    }

    pub fn attach(&self, boot: &Boot) -> io::Result<()> {
        let _ = fs::remove_file(self.control_socket());
        symlink(&boot.0, self.control_socket())
    }

    fn config_file(&self) -> PathBuf {
        self.dir.join("config.json")
    }

    /// A link where Tart has a socket. Either way, `exec` reaches the guest through it.
    fn control_socket(&self) -> PathBuf {
        self.dir.join("control.sock")
    }
}
