//! File operations that stay correct while other processes use the same files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;
use serde::de::DeserializeOwned;

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The entries of a folder, sorted. A missing folder has none.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listing => listing?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}

/// A file name that no other call produces, starting with this process's id.
pub fn unique_name() -> String {
    format!("{}-{:016x}", std::process::id(), fastrand::u64(..))
}

/// Writes a script that can be executed as soon as this returns.
pub fn write_script(path: &Path, text: &str) -> io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o755).open(path)?;
    file.write_all(text.as_bytes())?;
    // A child that another thread forks now shares the open file until it execs, and Linux will
    // not execute a file that is open for writing. The lock lasts until the last copy is closed.
    file.lock()?;
    drop(file);
    File::open(path)?.lock_shared()
}

/// Waits for an exclusive `flock` on a folder, which lasts until the result is dropped.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    let handle = File::open(folder)?;
    handle.lock()?;
    Ok(handle)
}

/// An `fcntl` write lock, which names its holder and dies with it.
///
/// The holder must not open the file a second time: closing any descriptor releases the lock.
pub struct PidLock {
    _file: File,
}

impl PidLock {
    /// Takes the lock, or returns `None` if another process has it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        match fcntl(&file, FcntlArg::F_SETLK(&whole_file())) {
            Ok(_) => Ok(Some(Self { _file: file })),
            Err(nix::Error::EAGAIN | nix::Error::EACCES) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn holder(path: &Path) -> Option<Pid> {
        let mut lock = whole_file();
        fcntl(File::open(path).ok()?, FcntlArg::F_GETLK(&mut lock)).ok()?;
        let unlocked: libc::c_short = libc::F_UNLCK as _;
        // A holder in another PID namespace shows as 0, which `kill` would take for our own group.
        (lock.l_type != unlocked && lock.l_pid > 0).then(|| Pid::from_raw(lock.l_pid))
    }
}

fn whole_file() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}
