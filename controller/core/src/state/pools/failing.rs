//! The back-off of a pool whose runners fail to start.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::base::{ImageRef, NodeName, Time};
use tartfleet_model::runner::{FailureCause, Outcome, Runner};

use crate::{
    backoff::{backoff, doubling},
    demand::Pace,
};

const MAX_START_BACKOFF: Duration = Duration::from_secs(30);
/// After so many rounds of failed starts that are no one node's fault, one runner starts at a time.
const ROUNDS_TO_PROBE: u32 = 3;
/// A pool that has failed for this many rounds is tried less often.
const ROUNDS_TO_SLOW: u32 = 12;
const SLOW_START_BACKOFF: Duration = Duration::from_mins(2);

/// The starts that have failed since the pool's last job began.
#[derive(Debug)]
pub struct Failing {
    /// Runners that set out together and fail together are one round.
    pub rounds: u32,
    /// When the last round failed.
    pub at: Time,
    pub outcome: Outcome,
    pub image: ImageRef,
    /// Up to two nodes where it has failed, which is enough to tell one node from several.
    pub nodes: BTreeSet<NodeName>,
}

impl Failing {
    /// Adds a failed start to those that came `before` it.
    pub(super) fn after(
        before: Option<Self>,
        runner: &Runner,
        outcome: Outcome,
        now: Time,
    ) -> Self {
        let (rounds, at, mut nodes) = match before {
            None => (1, now, BTreeSet::new()),
            Some(last) if runner.timeline.scheduled >= Some(last.at) => {
                (last.rounds.saturating_add(1), now, last.nodes)
            }
            Some(last) => (last.rounds, last.at, last.nodes),
        };
        if nodes.len() < 2 && outcome.blame.is_none() {
            nodes.extend(runner.node.clone());
        }
        Self { rounds, at, outcome, image: runner.spec.image.clone(), nodes }
    }

    pub fn pace(&self, now: Time) -> Pace {
        if now < self.retry_at() {
            Pace::Paused
        } else if self.is_general() {
            Pace::OneAtATime
        } else {
            Pace::Free
        }
    }

    /// Warm VMs back off for longer. No job waits on one, and a loop of boots would use up the
    /// Mac's DHCP addresses.
    pub fn warm_retry_at(&self) -> Time {
        self.at + backoff(self.rounds, Duration::from_mins(15))
    }

    /// Whether its jobs are better off in another pool for now. It then gets them again, as a test.
    pub fn is_resting(&self, now: Time) -> bool {
        let times = self.rounds.checked_sub(ROUNDS_TO_PROBE - 1).filter(|times| *times > 0);
        let rest = |times| doubling(Duration::from_mins(1), times, Duration::from_mins(15));
        times.is_some_and(|times| now < self.at + rest(times))
    }

    /// One failure is retried at once, as it is most likely its node's alone.
    fn retry_at(&self) -> Time {
        match self.rounds {
            ..=1 => self.at,
            ROUNDS_TO_SLOW.. if self.is_general() => self.at + SLOW_START_BACKOFF,
            rounds => self.at + backoff(rounds - 1, MAX_START_BACKOFF),
        }
    }

    /// Whether the pool's starts keep failing, and not on one node alone.
    fn is_general(&self) -> bool {
        self.rounds >= ROUNDS_TO_PROBE
            && (self.nodes.len() > 1
                || matches!(self.outcome.blame, Some(FailureCause::Image | FailureCause::Source)))
    }
}
