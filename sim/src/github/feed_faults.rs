//! The ways in which a scale set's feed of messages can be wrong.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::WebhookFaults;
use super::faults::strikes;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FeedFaults {
    /// The fates of job items. A repeat comes after `lateness`.
    pub items: WebhookFaults,
    /// The share of dropped items that take their message with them, statistics and all.
    pub drop_takes_message: f64,
    pub flaws: Vec<FeedFault>,
    /// No poll that is open while this is set is ever answered.
    pub hangs: bool,
    /// Jobs queued at a capacity of 0 are not assigned when it rises, until another job arrives.
    pub rise_goes_unnoticed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    /// A message with a `JobAssigned` in it has 0 for every statistic.
    ZeroStatistics,
    /// A message has no statistics.
    NoStatistics,
    /// A message's `body` breaks off. It comes back like any other until it is acknowledged.
    Unparseable,
    /// A message is of an unknown type, with no statistics. The real one follows it.
    UnknownMessage,
    /// A poll is answered at once with 200 and no bytes.
    EmptyAnswer,
    /// A job's start is followed at once by a `JobCompleted`, though it runs on and still counts.
    EarlyCompletion,
    /// A session is opened, but its `messageQueueUrl` is empty.
    NoQueueUrl,
    /// A job's second assignment is cancelled and no third comes. It stays queued for good.
    NoThirdAssignment,
    /// The same, until a runner that suits the job connects.
    ThirdAssignmentNeedsRunner,
}

/// A flaw, and how often it shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeedFault {
    pub flaw: Flaw,
    /// How many more times. `None` means no limit.
    pub times: Option<u32>,
    /// The chance, from 0 to 1, at each opportunity. `None` means 1.
    pub share: Option<f64>,
}

impl Flaw {
    pub fn times(self, times: u32) -> FeedFault {
        FeedFault { flaw: self, times: Some(times), share: None }
    }

    pub fn share(self, share: f64) -> FeedFault {
        FeedFault { flaw: self, times: None, share: Some(share) }
    }
}

impl FeedFaults {
    /// Whether `flaw` shows at this opportunity, which then counts against its limit.
    pub(super) fn shows(&mut self, flaw: Flaw, rng: &mut Rng) -> bool {
        self.flaws
            .iter_mut()
            .any(|fault| fault.flaw == flaw && strikes(&mut fault.times, fault.share, rng))
    }
}
