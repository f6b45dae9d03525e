//! A `tart exec` for a person's shell. Its input and output are passed on without being parsed.

use std::{io, process::Stdio};

use pty_process::OwnedWritePty;
pub use pty_process::Size as TerminalSize;
use tokio::{
    io::{AsyncRead, AsyncWriteExt, empty},
    process::{Child, ChildStdin, Command},
};

/// Dropping `child` kills it.
pub struct Attached {
    pub child: Child,
    pub keyboard: Keyboard,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
}

pub enum Keyboard {
    Terminal(OwnedWritePty),
    /// `None` once it is closed.
    Pipe(Option<ChildStdin>),
}

impl Attached {
    pub(super) fn on_pipes(mut command: Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let keyboard = Keyboard::Pipe(child.stdin.take());
        Ok(Self { child, keyboard, stdout: Box::new(stdout), stderr: Box::new(stderr) })
    }

    /// `tart exec -t` needs a terminal of its own, whose size it passes on to the guest's.
    pub(super) fn on_terminal(command: Command, size: TerminalSize) -> pty_process::Result<Self> {
        let (ours, theirs) = pty_process::open()?;
        ours.resize(size)?;
        let child = pty_process::Command::from(command).kill_on_drop(true).spawn(theirs)?;
        let (screen, keys) = ours.into_split();
        let keyboard = Keyboard::Terminal(keys);
        Ok(Self { child, keyboard, stdout: Box::new(screen), stderr: Box::new(empty()) })
    }
}

/// A command need not read its input, so none of these can fail.
impl Keyboard {
    pub async fn send(&mut self, bytes: &[u8]) {
        match self {
            Self::Terminal(terminal) => drop(terminal.write_all(bytes).await),
            Self::Pipe(Some(pipe)) => drop(pipe.write_all(bytes).await),
            Self::Pipe(None) => {}
        }
    }

    pub fn close(&mut self) {
        if let Self::Pipe(pipe) = self {
            *pipe = None;
        }
    }

    pub fn resize(&self, size: TerminalSize) {
        if let Self::Terminal(terminal) = self {
            terminal.resize(size).ok();
        }
    }
}
