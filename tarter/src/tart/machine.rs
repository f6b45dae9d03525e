//! A `tart run` process. The VM runs for as long as it does, and it outlives this daemon.

use std::{fs, fs::File, io, path::Path};

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
    unistd::Pid,
};
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use tartfleet_model::base::printable;
use tokio::process::Command;

/// Dropping it leaves the VM running.
pub struct Machine(Box<dyn ChildWrapper>);

impl Machine {
    /// Starts it in a session of its own and with no pipe to us, so that nothing which ends this
    /// process reaches it.
    pub(super) fn spawn(mut command: Command, log: &Path) -> io::Result<Self> {
        let log = File::create(log)?;
        command.stdout(log.try_clone()?).stderr(log);
        Ok(Self(CommandWrap::from(command).wrap(ProcessSession).spawn()?.into_inner()))
    }

    /// Waits until the VM is off. The exit code says nothing: it is 0 for a crash too.
    pub async fn ended(&mut self) {
        self.0.wait().await.ok();
    }

    /// Does nothing if it has already ended.
    pub fn kill(&mut self) {
        self.0.start_kill().ok();
    }
}

/// The `tart run` of the VM in `folder`, whoever started it, found by its lock on `config.json`.
pub(super) fn holder(folder: &Path) -> Option<Pid> {
    let lock = lock_on(folder).ok()?;
    // `kill` takes a lower number to mean a whole group of processes.
    (lock.l_pid > 1).then(|| Pid::from_raw(lock.l_pid))
}

/// Whether the VM in `folder` is running, by the same test as Tart's own.
pub(super) fn is_locked(folder: &Path) -> io::Result<bool> {
    let unlocked: libc::c_short = libc::F_UNLCK as _;
    Ok(lock_on(folder)?.l_type != unlocked)
}

fn lock_on(folder: &Path) -> io::Result<libc::flock> {
    let config = File::open(folder.join("config.json"))?;
    // `F_GETLK` replaces the lock that we describe with whichever lock would block it.
    let (l_type, l_whence) = (libc::F_RDLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(config, FcntlArg::F_GETLK(&mut lock))?;
    Ok(lock)
}

/// What `tart run` has written to `log`.
pub fn output(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into()
}

/// The last line that `tart run` wrote to `log`, which says why the VM is off.
pub fn last_words(log: &Path) -> Option<String> {
    let output = output(log);
    // Tart follows some refusals, such as that of a disk format, with a text on its usage.
    let before_usage = output.lines().take_while(|line| !line.starts_with("Usage: "));
    before_usage.filter(|line| !line.trim().is_empty()).last().map(|line| printable(line, 500))
}
