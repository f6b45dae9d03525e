//! Who took a node out of service, when and why.

use serde::{Deserialize, Serialize};

use crate::base::{NodeName, Time, brief};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    /// The person's name. `None` if an older release took the order.
    pub by: Option<NodeName>,
    pub at: Time,
    pub reason: Option<String>,
    /// Whether the node is meant to stay out, so that it never counts as forgotten.
    pub indefinitely: bool,
}

/// What a person says along with an order, such as to drain a node or to cancel a job.
#[derive(Clone, Debug, Default)]
pub struct OrderNote {
    pub by: Option<NodeName>,
    pub reason: Option<String>,
    pub indefinitely: bool,
}

impl Cordon {
    /// Words that follow "cordoned" or "drained", as in "by ada 2h ago: a new disk".
    pub fn describe(&self, now: Time) -> String {
        let by = self.by.as_ref().map(|name| format!("by {name} ")).unwrap_or_default();
        let term = if self.indefinitely { ", indefinitely" } else { "" };
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("{by}{} ago{term}{reason}", brief(now.since(self.at)))
    }
}

impl OrderNote {
    /// Words that follow the verb in an event, as in "by ada: a new disk".
    pub fn describe(&self) -> String {
        let by = self.by.as_ref().map_or("an operator", NodeName::as_str);
        let term = if self.indefinitely { ", indefinitely" } else { "" };
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("by {by}{term}{reason}")
    }

    /// A note with no reason keeps what an `earlier` one said, as when a drain follows a cordon.
    pub fn into_cordon(self, earlier: Option<Cordon>, at: Time) -> Cordon {
        let Self { by, reason, indefinitely } = self;
        match earlier.filter(|_| reason.is_none()) {
            Some(earlier) => {
                Cordon { by, at, indefinitely: indefinitely || earlier.indefinitely, ..earlier }
            }
            None => Cordon { by, at, reason, indefinitely },
        }
    }
}
