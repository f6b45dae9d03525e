//! One run of the operator's command, which is treated as a shell treats a job.
//!
//! It has a process group of its own. So Ctrl-C does not cut an update short, and killing the command
//! kills all that it started.

use std::{
    fs::File,
    io,
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{SigSet, SigmaskHow, Signal, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp},
};

/// Dropping it kills the command, unless that has ended.
pub struct RunningCommand {
    group: Pid,
    began: Instant,
    has_ended: bool,
    /// Whether it has been stopped for trying to prompt, and waits for the terminal.
    wants_terminal: bool,
    /// The terminal, while the command has it.
    terminal: Option<File>,
}

impl RunningCommand {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let group = Pid::from_raw(command.process_group(0).spawn()?.id().cast_signed());
        Ok(Self {
            group,
            began: Instant::now(),
            has_ended: false,
            wants_terminal: false,
            terminal: None,
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// `None` while it runs. An error says how it failed, to follow "its command".
    pub fn poll(&mut self) -> Option<Result<(), String>> {
        let flags = WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED;
        let end = match waitpid(self.group, Some(flags)) {
            Ok(WaitStatus::Exited(_, 0)) => Ok(()),
            Ok(WaitStatus::Exited(_, code)) => Err(format!("ended with exit status: {code}")),
            Ok(WaitStatus::Signaled(_, signal, _)) => Err(format!("was ended by {signal}")),
            Err(error) => Err(format!("was lost: {error}")),
            Ok(status) => {
                self.wants_terminal |= matches!(status, WaitStatus::Stopped(..));
                self.offer_terminal();
                return None;
            }
        };
        self.has_ended = true;
        Some(end)
    }

    /// Lets a command that prompts have the terminal, once no other command has it.
    fn offer_terminal(&mut self) {
        if !self.wants_terminal {
            return;
        }
        let free =
            File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
        if let Some(terminal) = free.filter(|terminal| tcsetpgrp(terminal, self.group).is_ok()) {
            self.terminal = Some(terminal);
        }
        if self.terminal.is_some() {
            self.wants_terminal = killpg(self.group, Signal::SIGCONT).is_err();
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if !self.has_ended && killpg(self.group, Signal::SIGKILL).is_ok() {
            waitpid(self.group, None).ok();
        }
        // A process that takes the terminal from the background is stopped, unless it blocks SIGTTOU.
        if let Some(terminal) = &self.terminal
            && let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)
        {
            tcsetpgrp(terminal, getpgrp()).ok();
            mask.thread_set_mask().ok();
        }
    }
}
