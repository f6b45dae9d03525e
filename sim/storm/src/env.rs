//! The true time and the random generator, which every part shares, and messages that may be late.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    ops::RangeInclusive,
    time::Duration,
};

use strum::VariantArray;
use tartfleet_model::base::{NodeName, RunnerName, Time};

use crate::{Fault, Tally};

/// The longest that a message is held up.
pub const LATEST: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    Guest,
    GitHub,
}

pub struct Env {
    pub now: Time,
    pub rng: fastrand::Rng,
    /// Whether faults still happen.
    pub is_stormy: bool,

    pub tally: Tally,
    /// A node that two Macs have reported as. Each was given room that the other had filled.
    pub cloned: Option<NodeName>,
    log: Option<fn(Time, fmt::Arguments)>,
    /// The kinds of fault that this seed has. With all of them in every seed, the common ones would
    /// excuse every delay, and hide what the rare ones do.
    faults: BTreeSet<Fault>,
    /// Which witness has denied each runner's job.
    deniers: BTreeMap<RunnerName, Witness>,
}

impl Env {
    pub fn new(seed: u64, now: Time, log: Option<fn(Time, fmt::Arguments)>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let tenths = rng.u8(2..=10);
        let faults = Fault::VARIANTS.iter().copied().filter(|_| rng.u8(..10) < tenths).collect();
        Self {
            now,
            rng,
            is_stormy: false,
            tally: Tally::default(),
            cloned: None,
            log,
            faults,
            deniers: BTreeMap::new(),
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Returns true once in `one_in` calls while faults last, and never afterwards.
    pub fn happens(&mut self, one_in: u32) -> bool {
        self.is_stormy && self.rng.u32(..one_in) == 0
    }

    /// Like [`Self::happens`], for a fault that this seed may not have. Each strike is counted.
    pub fn strikes(&mut self, fault: Fault, one_in: u32) -> bool {
        let strikes = self.happens(one_in) && self.has(fault);
        if strikes {
            *self.tally.faults.entry(fault).or_default() += 1;
            self.say(format_args!("fault: {fault}"));
        }
        strikes
    }

    /// Like [`Self::strikes`], for a fault by which `witness` denies that a runner has a job. No
    /// rule can save a job that both witnesses deny, so only one of them ever does.
    pub fn denies(
        &mut self,
        witness: Witness,
        runner: &RunnerName,
        fault: Fault,
        one_in: u32,
    ) -> bool {
        let denies = self.deniers.get(runner).is_none_or(|other| *other == witness)
            && self.strikes(fault, one_in);
        if denies {
            self.deniers.insert(runner.clone(), witness);
        }
        denies
    }

    /// Runs `draw` on another generator, so that the rest of the seed goes as it would without it.
    pub fn with_luck<T>(
        &mut self,
        luck: &mut fastrand::Rng,
        draw: impl FnOnce(&mut Self) -> T,
    ) -> T {
        std::mem::swap(&mut self.rng, luck);
        let drawn = draw(self);
        std::mem::swap(&mut self.rng, luck);
        drawn
    }

    pub fn after(&mut self, seconds: RangeInclusive<u64>) -> Time {
        self.now + Duration::from_secs(self.rng.u64(seconds))
    }

    /// When a message that is sent now arrives.
    pub fn arrival(&mut self) -> Time {
        let is_late = self.strikes(Fault::LateMessage, 12);
        if is_late { self.after(1..=LATEST.as_secs()) } else { self.now }
    }

    /// How many times a message arrives, if one in so many is lost and as many are repeated.
    pub fn copies(&mut self, one_in: u32) -> u8 {
        if self.strikes(Fault::LostMessage, one_in) {
            return 0;
        }
        1 + u8::from(self.strikes(Fault::RepeatedMessage, one_in))
    }

    pub fn skewed(&self, skew: i64) -> Time {
        Time::from_unix_millis(self.now.unix_millis() + skew)
    }

    pub fn is_logged(&self) -> bool {
        self.log.is_some()
    }

    pub fn say(&self, what: fmt::Arguments) {
        self.log.inspect(|log| log(self.now, what));
    }
}

/// Messages on their way.
pub struct Post<T>(VecDeque<(Time, T)>);

impl<T> Default for Post<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Post<T> {
    pub fn send(&mut self, message: T, env: &mut Env) {
        self.0.push_back((env.arrival(), message));
    }

    /// Delivers as a stream does, where a late message holds up those behind it.
    pub fn next_in_order(&mut self, now: Time) -> Option<T> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, message)| message)
    }

    /// Delivers as separate requests do, which overtake each other.
    pub fn next(&mut self, now: Time) -> Option<T> {
        let place = self.0.iter().position(|(due, _)| *due <= now)?;
        self.0.remove(place).map(|(_, message)| message)
    }

    pub fn has_late(&self, now: Time) -> bool {
        self.0.iter().any(|(due, _)| *due > now)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
