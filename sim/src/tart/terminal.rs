//! `exec -t`: the guest's command gets a terminal, and the caller's passes every byte on to it.

use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use crossterm::terminal;
use nix::sys::signal::Signal::SIGWINCH;
use pty_process::Size;
use pty_process::blocking::{self, Pty};

use super::exec::relay;
use crate::signals;

struct Shared(Arc<Pty>);

impl io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl io::Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the command, and the thread that ends with its output.
pub fn spawn(command: Command, interactive: bool) -> Result<(Child, JoinHandle<io::Result<()>>)> {
    let (ours, theirs) = blocking::open()?;
    let ours = Arc::new(ours);
    resize(&ours)?;
    terminal::enable_raw_mode()?;
    let child = blocking::Command::from(command).spawn(theirs)?;
    // Only now, or the guest would inherit the mask. The size may have changed meanwhile.
    let resized = ours.clone();
    signals::divert(&[SIGWINCH], move |_| drop(resize(&resized)))?;
    resize(&ours)?;
    if interactive {
        relay(io::stdin(), Shared(ours.clone()));
    }
    Ok((child, relay(Shared(ours), io::stdout())))
}

fn resize(pty: &Pty) -> Result<()> {
    let size = terminal::window_size()?;
    Ok(pty.resize(Size::new(size.rows, size.columns))?)
}
