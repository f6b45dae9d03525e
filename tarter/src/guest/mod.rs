//! The one connection to a guest: a `tart exec` of the scripts in `guest/`, heard as events.

pub mod line;

use std::{io, time::Duration};

use line::Event;
use tartfleet_model::{JitConfig, RunnerName};
use tokio::time::{Instant, sleep_until};

use crate::tart::{self, Output, Process, Tart};

const START: &str = include_str!("../../guest/start.sh");
const SUPERVISE: &str = include_str!("../../guest/supervise.sh");
const FOLLOW: &str = include_str!("../../guest/follow.sh");

/// A runner prints a dozen lines in its life. A guest that floods us is read no faster than this.
const LINES_PER_SECOND: u32 = 2000;

pub struct Session {
    process: Process,
    /// What the guest's own lines in the log start with. `None` until the log begins.
    mark: Option<String>,
    lines_left: u32,
    next_allowance: Instant,
}

impl Session {
    /// Nothing happens in the guest until the hand-over, so this can be tried again and again.
    pub fn start(tart: &Tart, vm: &RunnerName, linger: Duration) -> Result<Self, tart::Error> {
        let linger = linger.as_secs().to_string();
        tart.exec(vm, START, &[vm.as_str(), &linger, SUPERVISE, FOLLOW]).map(Self::new)
    }

    /// Replays the log of a runner that was started earlier, and goes on with it.
    pub fn follow(tart: &Tart, vm: &RunnerName) -> Result<Self, tart::Error> {
        let mut process = tart.exec(vm, FOLLOW, &[vm.as_str()])?;
        process.close_input();
        Ok(Self::new(process))
    }

    fn new(process: Process) -> Self {
        Self { process, mark: None, lines_left: 0, next_allowance: Instant::now() }
    }

    /// Waits until the guest asks for its JIT config.
    pub async fn ready(&mut self) -> Result<(), tart::Error> {
        while self.next().await? != Event::Ready {}
        Ok(())
    }

    /// Starts the runner. The session then goes on as one made by [`Session::follow`].
    pub async fn hand_over(&mut self, config: &JitConfig) -> io::Result<()> {
        self.process.send(config.expose().trim()).await
    }

    /// An error means that the session is over. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, tart::Error> {
        loop {
            if self.lines_left == 0 {
                sleep_until(self.next_allowance).await;
                self.lines_left = LINES_PER_SECOND;
                self.next_allowance = Instant::now() + Duration::from_secs(1);
            }
            let Some(output) = self.process.next().await else {
                self.process.finish().await?;
                let complaint = "the guest's script ended".into();
                return Err(tart::Error::Failed { verb: "exec", complaint });
            };
            self.lines_left -= 1;
            let event = match output {
                Output::Line(line) => line::read(&line, self.mark.as_deref()),
                Output::Complaint(line) => Some(Event::Said(line::quote(&line))),
            };
            if let Some(Event::Following { mark }) = &event {
                self.mark = Some(mark.clone());
            }
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }
}
