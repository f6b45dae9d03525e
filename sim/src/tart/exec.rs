//! `exec`: runs a command in a guest and relays its streams.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle, sleep};

use anyhow::Context;

use super::args::ExecArgs;
use super::failure::{Failure, Outcome};
use super::{POLL, Tart, terminal};
use crate::guest::{self, Tripwire};
use crate::mac::FaultKind;

/// How many bytes a command can print in a guest whose `exec` stalls.
const STALLS_AFTER: u64 = 200_000;

impl Tart {
    pub(super) fn exec(&self, args: &ExecArgs) -> Outcome<ExitCode> {
        let vm = self.local(&args.name)?;
        if !vm.is_running() {
            return Err(Failure::NotRunning(vm.name));
        }
        if args.tty && !io::stdout().is_terminal() {
            return Err(anyhow::anyhow!("failed to get terminal size").into());
        }
        let is_deaf = |boot: &guest::Boot| boot.suffers(FaultKind::AgentSilent);
        let Some(boot) = vm.boot().filter(|boot| boot.agent_answers() && !is_deaf(boot)) else {
            sleep(self.behaviour.delays.agent_timeout);
            return Err(Failure::NoAgent);
        };

        let session = boot.session();
        let output_limit =
            if boot.suffers(FaultKind::ExecStalls) { STALLS_AFTER } else { u64::MAX };
        let (program, arguments) = args.command.split_first().context("no command")?;
        let mut command =
            guest::command(&self.mac, &self.behaviour, &boot, &vm.guest_home(), program)
                .ok_or_else(|| Failure::NoProgram(program.clone()))?;
        command.args(arguments);
        let (mut child, output) = if args.tty {
            terminal::spawn(command, args.interactive)
                .map(|(child, screen)| (child, vec![screen]))?
        } else {
            spawn_on_pipes(command, args.interactive, output_limit)?
        };
        // There is no group to join if the command has already ended. A terminal hangs up by itself.
        let mut tripwire = Tripwire::killing_group_of(&child).ok();

        let (sender, finished) = mpsc::channel();
        thread::spawn(move || {
            // This ends only once the output is closed, so a background child that keeps it hangs it.
            output.into_iter().for_each(|stream| drop(stream.join()));
            sender.send(child.wait())
        });
        let mut hung_up = false;
        let status = loop {
            let outcome = finished.recv_timeout(POLL);
            hung_up |= boot.session() != session || is_deaf(&boot);
            match outcome {
                // Tart does not pass a guest's hang-up on, so the client hears nothing more.
                _ if hung_up && boot.tart_run().is_some() => {
                    drop(tripwire.take());
                    sleep(POLL);
                }
                _ if !boot.agent_answers() => return Err(Failure::TransportLost),
                Ok(status) => break status?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::TransportLost),
            }
        };
        if let Some(tripwire) = tripwire {
            tripwire.disarm();
        }
        Ok(ExitCode::from(status.code().and_then(|code| code.try_into().ok()).unwrap_or(255)))
    }
}

/// Returns the command, and the threads that end with its output.
fn spawn_on_pipes(
    mut command: Command,
    interactive: bool,
    output_limit: u64,
) -> io::Result<(Child, Vec<JoinHandle<io::Result<()>>>)> {
    command.stdin(if interactive { Stdio::piped() } else { Stdio::null() });
    let mut child =
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    if let Some(stdin) = child.stdin.take() {
        relay(io::stdin(), stdin);
    }
    let stdout =
        child.stdout.take().map(|pipe| relay(Stalling(pipe.take(output_limit)), io::stdout()));
    let stderr = child.stderr.take().map(|pipe| relay(pipe, io::stderr()));
    Ok((child, stdout.into_iter().chain(stderr).collect()))
}

/// Blocks for ever once its limit has been read.
struct Stalling<R>(io::Take<R>);

impl<R: Read> Read for Stalling<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.limit() == 0 {
            thread::park();
        }
        self.0.read(buffer)
    }
}

/// Unlike `io::copy`, passes on an unfinished line at once.
pub(super) fn relay(
    mut from: impl Read + Send + 'static,
    mut to: impl Write + Send + 'static,
) -> JoinHandle<io::Result<()>> {
    thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let length @ 1.. = from.read(&mut buffer)? {
            to.write_all(buffer.get(..length).unwrap_or_default())?;
            to.flush()?;
        }
        Ok(())
    })
}
