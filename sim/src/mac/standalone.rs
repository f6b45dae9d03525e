//! The `mac` subcommand: a simulated Mac made from the shell.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use semver::Version;

use super::{Behaviour, Delays, Fault, FaultKind, Host, Mac, TART_2_41};
use crate::Launcher;
use crate::console::say;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder for the Mac. Edit behaviour.json in it to change the Mac later
    dir: PathBuf,
    /// The Tart release to act as
    #[arg(long, default_value_t = TART_2_41)]
    tart_version: Version,
    /// How long a guest takes to boot
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    boot_time: Duration,
    /// How long an image takes to download
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    pull_time: Duration,
    /// Leave it as it comes out of the box, so that it sleeps and isolates nothing
    #[arg(long)]
    unprepared: bool,
    /// A lasting fault; may be repeated
    #[arg(long = "fault")]
    faults: Vec<FaultKind>,
    /// A local VM to create, for use as a base; may be repeated
    #[arg(long = "vm", value_name = "NAME")]
    vms: Vec<String>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let behaviour = Behaviour {
            version: self.tart_version,
            host: if self.unprepared { Host::unprepared() } else { Host::default() },
            delays: Delays { boot: self.boot_time, pull: self.pull_time, ..Delays::default() },
            faults: self.faults.into_iter().map(Fault::from).collect(),
            ..Behaviour::default()
        };
        // Whatever led to this subcommand leads to the other stand-ins too.
        let leading = std::env::args_os().skip(1).take_while(|word| word != "mac");
        let launcher = leading.fold(Launcher::current()?, |l, word| l.arg(word.to_string_lossy()));
        let mac = Mac::create(&self.dir, &launcher, behaviour)?;
        for name in &self.vms {
            mac.create_vm(name)?;
        }
        say!("{}", mac.tart().display());
        Ok(())
    }
}
