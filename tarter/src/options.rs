//! How a node runs: where Tart is, what VMs may take, and how long each step may last.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tartfleet_model::base::{ByteSize, HostPath, Memory, parse_duration};

use crate::{
    host::{folders, labels::Label},
    tart::Tart,
};

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
#[group(id = "node")]
pub struct Options {
    /// The tart program [default: the one on PATH, or Homebrew's]
    #[arg(long, env = "TARTFLEET_TART", value_name = "PATH")]
    pub tart: Option<PathBuf>,

    /// Where Tart keeps its VMs and images [default: $TART_HOME, or ~/.tart]
    #[arg(long, env = "TARTFLEET_TART_HOME", value_name = "DIR")]
    pub tart_home: Option<PathBuf>,

    /// The cores that VMs may take together [default: all]
    #[arg(long, env = "TARTFLEET_CPU", value_name = "CORES")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub cpu: Option<u32>,

    /// The memory that VMs may take together, as in 24GiB [default: all but 4GiB]
    #[arg(long, env = "TARTFLEET_MEMORY", value_name = "SIZE")]
    pub memory: Option<Memory>,

    /// A label for pools to select this node by. May be repeated, and overrides `chip` or `macos`
    #[arg(long = "label", env = "TARTFLEET_LABEL", value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',')]
    pub labels: Vec<Label>,

    /// This Mac is rented, so owned ones are filled first [default: only on EC2]
    #[arg(long, env = "TARTFLEET_RENTED")]
    pub rented: bool,

    /// A folder that pools may give their guests to read, with all that is in it. May be repeated
    #[arg(long = "share-folder", env = "TARTFLEET_SHARE_FOLDER", value_name = "PATH")]
    #[arg(value_delimiter = ':')]
    pub share_folders: Vec<HostPath>,

    /// Run two VMs at a time even if this Mac cannot isolate them, so that a job can attack the other
    #[arg(long, env = "TARTFLEET_ALLOW_UNISOLATED_VMS")]
    pub allow_unisolated_vms: bool,

    /// A port of this Mac that isolation leaves open to guests, as for a cache. May be repeated
    #[arg(long = "allow-host-port", env = "TARTFLEET_ALLOW_HOST_PORT", value_name = "PORT")]
    #[arg(value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    pub allow_host_ports: Vec<u16>,

    /// The node takes no new work while Tart's disk has less than this free
    #[arg(long, env = "TARTFLEET_MIN_FREE_DISK_GB", value_name = "GB", default_value = "10")]
    pub min_free_disk_gb: u64,

    /// The room on Tart's disk that is reserved for what each VM writes, on top of that minimum
    #[arg(long, env = "TARTFLEET_DISK_PER_VM_GB", value_name = "GB", default_value = "25")]
    pub disk_per_vm_gb: u64,

    /// The quota of the volume for build caches, when that is made [default: a third of the disk, from 20GiB to 512GiB]
    #[arg(long, env = "TARTFLEET_CACHE_QUOTA", value_name = "SIZE", value_parser = parse_quota)]
    pub cache_quota: Option<ByteSize>,

    /// How many images that tarter pulled, and no pool needs any more, are kept while there is room
    #[arg(long, env = "TARTFLEET_KEEP_UNUSED_IMAGES", value_name = "COUNT", default_value = "2")]
    pub keep_unused_images: usize,

    /// A registry to pull from over plain HTTP, as in 10.0.0.5:5000. May be repeated
    #[arg(long = "insecure-registry", env = "TARTFLEET_INSECURE_REGISTRY", value_name = "HOST")]
    #[arg(value_delimiter = ',')]
    pub insecure_registries: Vec<String>,

    /// How long a runner's log is kept
    #[arg(long, env = "TARTFLEET_KEEP_LOGS", default_value = "7d")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub keep_logs: Duration,

    /// How much all runners' logs may take together
    #[arg(long, env = "TARTFLEET_MAX_LOGS_MB", value_name = "MB", default_value = "200")]
    pub max_logs_mb: u64,

    /// How long a VM may take to be cloned, to boot and to get its JIT config
    #[arg(long, env = "TARTFLEET_START_TIMEOUT", default_value = "10m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub start_timeout: Duration,

    /// How long a guest may take to answer after it is powered on. It grows on a Mac that proves slow
    #[arg(long, env = "TARTFLEET_BOOT_TIMEOUT", default_value = "2m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub boot_timeout: Duration,

    /// How long a guest that has booted may take over each step of its set-up, such as getting an address
    #[arg(long, env = "TARTFLEET_GUEST_TIMEOUT", default_value = "1m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub guest_timeout: Duration,

    /// How long a VM waits for a newer runner program to download, before it uses an older one
    #[arg(long, env = "TARTFLEET_RUNNER_PROGRAM_WAIT", default_value = "1m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub runner_program_wait: Duration,

    /// How long a retired runner is watched for a last job before its VM is stopped
    #[arg(long, env = "TARTFLEET_RETIRE_GRACE", default_value = "10s")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub retire_grace: Duration,

    /// How long one tart command may take, other than a pull
    #[arg(long, env = "TARTFLEET_TART_TIMEOUT", default_value = "1m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub tart_timeout: Duration,

    /// How long the pull of an image may go without progress, before it is stopped and resumed
    #[arg(long, env = "TARTFLEET_PULL_TIMEOUT", default_value = "30m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub pull_timeout: Duration,

    /// How long warm VMs are kept while no controller answers. Running jobs always go on
    #[arg(long, env = "TARTFLEET_DISCONNECT_TIMEOUT", default_value = "15m")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub disconnect_timeout: Duration,

    /// How long after its runner exits a guest shuts itself down, if nothing has stopped it. After a failed job, which may be held, it is 4h15m more
    #[arg(long, env = "TARTFLEET_GUEST_LINGER", default_value = "1h")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    pub guest_linger: Duration,
}

/// To macOS, a quota of 0 means none.
fn parse_quota(text: &str) -> anyhow::Result<ByteSize> {
    let quota = text.parse()?;
    anyhow::ensure!(quota >= ByteSize::mib(256), "give 256MiB or more");
    Ok(quota)
}

impl Options {
    /// Fails if a shared folder would show guests `private`, Tart's home or the user's credentials.
    pub fn keep_from_guests(&self, private: &Path) -> anyhow::Result<()> {
        let mut all = folders::credentials().chain([private.into(), Tart::new(self).home()]);
        all.try_for_each(|private| folders::keep_from_guests(&private, &self.share_folders))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tart: None,
            tart_home: None,
            cpu: None,
            memory: None,
            labels: Vec::new(),
            rented: false,
            share_folders: Vec::new(),
            allow_unisolated_vms: false,
            allow_host_ports: Vec::new(),
            min_free_disk_gb: 10,
            disk_per_vm_gb: 25,
            cache_quota: None,
            keep_unused_images: 2,
            insecure_registries: Vec::new(),
            keep_logs: Duration::from_hours(7 * 24),
            max_logs_mb: 200,
            start_timeout: Duration::from_mins(10),
            boot_timeout: Duration::from_mins(2),
            guest_timeout: Duration::from_mins(1),
            runner_program_wait: Duration::from_mins(1),
            retire_grace: Duration::from_secs(10),
            tart_timeout: Duration::from_mins(1),
            pull_timeout: Duration::from_mins(30),
            disconnect_timeout: Duration::from_mins(15),
            guest_linger: Duration::from_hours(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_default_is_what_no_flags_give() {
        let command = Options::augment_args(Command::new("run")).mut_args(|flag| flag.env(None));
        let parsed = Options::from_arg_matches(&command.get_matches_from(["run"]));
        assert_eq!(parsed.unwrap(), Options::default());
    }
}
