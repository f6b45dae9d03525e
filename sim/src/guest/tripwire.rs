//! Clean-up that happens even if this process is killed with SIGKILL.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that waits on a pipe from this process, and acts if it closes without a word.
pub struct Tripwire(Child);

impl Tripwire {
    /// Runs a command, from a process group of its own so that it survives the killing of ours.
    pub fn running(argv: &[&OsStr]) -> io::Result<Self> {
        Self::arm(r#"exec "$@""#, argv, 0)
    }

    /// Kills the group that `leader` leads. The shell joins it, so its id cannot be reused.
    pub fn killing_group_of(leader: &Child) -> io::Result<Self> {
        Self::arm("kill -s KILL 0", &[], leader.id().cast_signed())
    }

    pub fn disarm(mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }

    fn arm(action: &str, argv: &[&OsStr], group: i32) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _ || {action}"), "tripwire"]).args(argv);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(group).spawn().map(Self)
    }
}
