//! The wait for a guest's first answer.
//!
//! A good boot answers in about 20 s. One that stops in Setup Assistant never does, so this wait
//! has a deadline of its own, which is much shorter than that of the whole start.

use std::{collections::BTreeMap, path::Path, time::Duration};

use parking_lot::Mutex;
use tartfleet_model::base::{ImageRef, brief};
use tokio::time::{Instant, sleep};

use super::{Session, within};
use crate::{
    Options,
    agent::Agent,
    secrets::quote,
    tart::{self, OurVm, Tart},
};

/// Connections to a guest in quick succession can crash `tart run`.
pub const CONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// The wait between tries before `tart run` has locked the VM. Such a try makes no connection, so
/// it can be repeated soon.
const POWER_ON_INTERVAL: Duration = Duration::from_millis(100);
/// After `tart run` has said this, the VM goes on but no `tart exec` can reach it.
const SOCKET_FAILED: &str = "Failed to run control socket";
/// The history is cleared at this size. A node holds few images, so most entries would be of
/// deleted ones.
const MOST_IMAGES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error(
        "it did not answer within {}, as when macOS stops in Setup Assistant or the image has no \
         guest agent{}",
        brief(*limit),
        last_try.as_ref().map(|error| format!(": {error}")).unwrap_or_default()
    )]
    TimedOut { limit: Duration, last_try: Option<String> },
    #[error("Tart cannot reach it, and a newer Tart may cure that: {0}")]
    SocketFailed(String),
    #[error(transparent)]
    Tart(#[from] tart::Error),
}

/// One VM that has just been powered on.
pub struct Booting<'a, V> {
    pub tart: &'a Tart,
    pub vm: &'a V,
    pub image: &'a ImageRef,
    pub agent: Agent,
    /// The file with the output of its `tart run`.
    pub tart_log: &'a Path,
    /// How long the guest stays on after its runner has exited.
    pub linger: Duration,
}

/// How each image's boots have gone on this host, which sets the deadline for the next.
pub struct Boots {
    usual_limit: Duration,
    longest_limit: Duration,
    history: Mutex<BTreeMap<ImageRef, History>>,
}

#[derive(Clone, Copy, Default)]
struct History {
    last_good: Option<Duration>,
    timeouts_since: u32,
}

impl Boots {
    pub fn new(options: &Options) -> Self {
        let (usual_limit, longest_limit) = (options.boot_timeout, options.start_timeout);
        Self { usual_limit, longest_limit, history: Mutex::default() }
    }

    /// Returns a session in which the guest waits for its JIT config. The error of each failed try
    /// is passed to `record_error`.
    pub async fn first_answer(
        &self,
        booting: Booting<'_, impl OurVm>,
        is_ec2: bool,
        record_error: impl Fn(&tart::Error),
    ) -> Result<Session, BootError> {
        let Booting { tart, vm, image, agent, tart_log, linger } = booting;
        let before = self.history.lock().get(image).copied().unwrap_or_default();
        let (limit, began, mut last_try) = (self.limit(before, is_ec2), Instant::now(), None);
        let connect = async {
            loop {
                let mut session = Session::start(tart, vm, agent, linger)?;
                let Err(error) = within(tart.command_timeout(), session.ready()).await else {
                    return Ok::<_, tart::Error>(session);
                };
                drop(session);
                record_error(&error);
                last_try = Some(error.to_string());
                sleep(if error.is_not_running() { POWER_ON_INTERVAL } else { CONNECT_INTERVAL })
                    .await;
            }
        };
        let answer = tokio::select! {
            session = connect => Some(session?),
            line = socket_failure(tart_log) => return Err(BootError::SocketFailed(line)),
            () = sleep(limit) => None,
        };
        let after = match answer {
            Some(_) => History { last_good: Some(began.elapsed()), timeouts_since: 0 },
            None => History { timeouts_since: before.timeouts_since.saturating_add(1), ..before },
        };
        let mut history = self.history.lock();
        if history.len() >= MOST_IMAGES {
            history.clear();
        }
        history.insert(image.clone(), after);
        answer.ok_or(BootError::TimedOut { limit, last_try })
    }

    /// A host that is merely slow must still get its VMs. So the limit is at least three times the
    /// last good boot, and it doubles with each boot that runs out of time.
    fn limit(&self, history: History, is_ec2: bool) -> Duration {
        let base = match history.last_good {
            Some(took) => self.usual_limit.max(took.saturating_mul(3)),
            // An instance fetches each block of its disk from the AMI as it is first read.
            None if is_ec2 => self.longest_limit,
            None => self.usual_limit,
        };
        base.saturating_mul(2_u32.saturating_pow(history.timeouts_since))
    }
}

async fn socket_failure(tart_log: &Path) -> String {
    loop {
        sleep(CONNECT_INTERVAL).await;
        if let Some(line) = tart::output(tart_log).lines().find(|line| line.contains(SOCKET_FAILED))
        {
            return quote(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_short_unless_this_host_may_need_longer() {
        let boots = Boots::new(&Options::default());
        for (why, last_good, timeouts_since, is_ec2, seconds) in [
            ("a first boot", None, 0, false, 120),
            ("a first boot from an AMI", None, 0, true, 600),
            ("a later one there", Some(20), 0, true, 120),
            ("a slow host", Some(100), 0, false, 300),
            ("one that may be too slow for the limit", None, 2, false, 480),
        ] {
            let history = History { last_good: last_good.map(Duration::from_secs), timeouts_since };
            assert_eq!(boots.limit(history, is_ec2).as_secs(), seconds, "{why}");
        }
    }
}
