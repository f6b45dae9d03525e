//! How long a node group's slow steps have really taken.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const KEPT: usize = 5;
/// A longer sample is dropped, as it has some other cause, such as a scaler that was down.
const LONGEST: Duration = Duration::from_hours(12);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    /// From an order to a node in service.
    pub ready: Samples,
    pub scrub: Samples,
    /// From the start of a root volume swap to a node in service.
    pub swap: Samples,
}

/// The last few durations, in whole minutes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Samples(pub Vec<u32>);

impl Samples {
    pub fn add(&mut self, took: Duration) {
        if took <= LONGEST {
            self.0.push((took.as_secs() / 60).max(1) as u32);
            self.0.drain(..self.0.len().saturating_sub(KEPT));
        }
    }

    /// With an even number of samples, the longer of the middle two. `None` if there are none.
    pub fn median(&self) -> Option<Duration> {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).map(|minutes| Duration::from_mins((*minutes).into()))
    }
}
