//! The `tart` executable of a simulated Mac. Each call is one short, synchronous process.
//!
//! `args` parses the command line. The commands are in `run`, `exec`, `terminal`, `images`, `download`,
//! `inspect` and `manage`. `disk`, `failure` and `releases` have the ways in which they go wrong.

mod args;
mod disk;
mod download;
mod exec;
mod failure;
mod images;
mod inspect;
mod manage;
mod releases;
mod run;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use self::args::Command;
pub use self::disk::df;
use self::failure::{Failure, Outcome};
pub use self::run::reap;
use crate::console::{complain, say};
use crate::mac::folder::Folder;
use crate::mac::store::Store;
use crate::mac::vm::{Config, Vm};
use crate::mac::{Behaviour, Event, FaultKind};

/// How often a call that waits for another process looks again.
const POLL: Duration = Duration::from_millis(20);

pub fn main(mac: PathBuf, argv: Vec<String>) -> ExitCode {
    match call(Folder(mac), argv) {
        Ok(code) => code,
        Err(failure) => {
            complain!("{failure}");
            failure.exit_code()
        }
    }
}

fn call(mac: Folder, argv: Vec<String>) -> Outcome<ExitCode> {
    let behaviour = mac.behaviour()?;
    mac.note(Event::Called { argv: argv.clone() })?;
    let Some(command) = args::parse(argv)? else { return Ok(ExitCode::SUCCESS) };
    let home = std::env::var_os("TART_HOME").map(PathBuf::from);
    let tart = Tart { store: Store::open(&mac, home.as_deref())?, mac, behaviour };
    tart.check_launch()?;
    if !matches!(command, Command::Pull { .. } | Command::Clone(_)) {
        tart.store.collect_garbage()?;
    }
    if let Command::Exec(args) = &command {
        tart.crash_on_second_exec(&args.name)?;
    }
    match command {
        Command::Exec(args) => return tart.exec(&args),
        Command::Run(args) => return tart.run(&args),
        Command::Version => say!("{}", tart.behaviour.version),
        Command::Clone(args) => tart.clone_vm(&args)?,
        Command::Pull { name, .. } => tart.pull(&name)?,
        Command::Fqn { name } => tart.fqn(&name)?,
        Command::Set(args) => tart.set(args)?,
        Command::Stop { name, timeout } => tart.stop(&name, Duration::from_secs(timeout))?,
        Command::Delete { names } => names.iter().try_for_each(|name| tart.delete(name))?,
        Command::List { format, source, quiet } => tart.list(format, source, quiet)?,
        Command::Get { name, format } => tart.get(&name, format)?,
        Command::Ip { name, wait, .. } => tart.ip(&name, Duration::from_secs(wait))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// One call's view of its Mac.
struct Tart {
    mac: Folder,
    store: Store,
    behaviour: Behaviour,
}

impl Tart {
    /// The local VM of this name, which must exist and be whole.
    fn local(&self, name: &str) -> Outcome<Vm> {
        match self.store.vm(name) {
            Ok(vm) if vm.is_whole() => Ok(vm),
            Ok(vm) if vm.dir.exists() && self.behaviour.has_old_quirks() => Err(Failure::Damaged),
            Ok(vm) if vm.dir.exists() => Err(Failure::UnsupportedLayout),
            _ => Err(Failure::Missing(name.to_owned())),
        }
    }

    /// Whether a fault strikes this call, which then counts against the fault's limit.
    fn struck(&self, kind: FaultKind, subject: Option<&Config>) -> Outcome<bool> {
        Ok(self.behaviour.due(kind, subject).is_some() && self.mac.spend(kind, subject)?)
    }

    fn needs_gb(&self, gb: u32, subject: &Config) -> Outcome {
        self.fail_on(FaultKind::DiskFull, Some(subject), Failure::DiskFull)?;
        if disk::free_gb(&self.mac)? < gb { Err(Failure::DiskFull) } else { Ok(()) }
    }

    /// Fails with `failure` if the fault strikes.
    fn fail_on(&self, kind: FaultKind, subject: Option<&Config>, failure: Failure) -> Outcome {
        if self.struck(kind, subject)? { Err(failure) } else { Ok(()) }
    }
}
