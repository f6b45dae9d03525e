//! Counts the rounds in which a pool's runners have idled beside waiting jobs.
//!
//! `flows::unservable` explains what rounds are for.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::runner::{Phase, Runner};

use crate::{
    backoff::doubling,
    demand::{Snapshot, is_supply},
};

/// The pause between probes doubles up to this.
pub const LONGEST_PROBE_PAUSE: Duration = Duration::from_mins(15);
/// The scheduler may put a probe on the same node again, so only this many skip their pause.
const HURRIED_PROBES: u32 = 3;
/// Demand that comes back within this carries on with the pauses that it had reached.
const MEMORY: Duration = Duration::from_hours(1);
/// The runners for a second round are listening within this.
const BETWEEN_ROUNDS: Duration = Duration::from_mins(5);
/// A probe gets the room that was found for it within this, even if a warm VM has to go first.
const PLACING: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
pub struct Rounds {
    current: Option<Round>,
    /// When the last round ended, and how many of its jobs were unnamed.
    last: Option<(Time, u32)>,
    /// How many rounds have ended while the pool had a probe.
    probes: u32,
    /// Up to two nodes where runners idled, which is enough to tell one node from several.
    nodes: BTreeSet<NodeName>,
    /// Whether the pool is to have a probe just now.
    pub is_probing: bool,
    /// Whether the jobs that still count may be about to turn out unservable.
    pub is_in_doubt: bool,
}

#[derive(Clone, Debug)]
struct Round {
    since: Time,
    idled: Duration,
    /// The fewest unnamed jobs that the pool had at any time in the round.
    unnamed: u32,
}

pub struct EndedRound {
    pub since: Time,
    /// How many unnamed jobs have lasted through both this round and the one before.
    pub stale: u32,
}

impl Rounds {
    /// Whether runners have been passed over for the demand that the pool has now.
    pub fn has_begun(&self) -> bool {
        self.last.is_some() && !self.nodes.is_empty()
    }

    pub fn last_ended(&self) -> Option<Time> {
        self.last.map(|(at, _)| at)
    }

    /// Counts the time that has `passed`, and decides whether the pool is to have a probe.
    /// `has_room` says whether there is room for a new one.
    pub fn advance(
        &mut self,
        snapshot: &Snapshot,
        has_room: impl FnOnce(&Self) -> bool,
        passed: Duration,
        now: Time,
    ) -> Option<EndedRound> {
        let ended = self.count_idling(snapshot, passed, now).map(|round| {
            let stale = self.last.map_or(0, |(_, before)| before.min(round.unnamed));
            self.last = Some((now, round.unnamed));
            self.probes = self.probes.saturating_add(u32::from(self.is_probing));
            EndedRound { since: round.since, stale }
        });
        let is_under_way = |runner: &&Runner| {
            runner.is_probe
                && is_supply(runner)
                && (runner.phase > Phase::Pending || now.since(runner.timeline.wanted) < PLACING)
        };
        let goes_on =
            self.is_probing && ended.is_none() && snapshot.runners.iter().any(is_under_way);
        self.is_probing = snapshot.queue.needs_probes() && (goes_on || has_room(self));
        ended
    }

    /// When the pause before the next probe is over.
    pub fn next_probe(&self, patience: Duration) -> Time {
        let pause = doubling(patience, self.probes.saturating_add(1), LONGEST_PROBE_PAUSE);
        self.last_ended().map_or(Time::default(), |at| at + pause)
    }

    /// The node on which alone runners have idled. It may be at fault, so another is tried at once.
    pub fn suspected_node(&self) -> Option<&NodeName> {
        self.nodes.first().filter(|_| self.nodes.len() == 1 && self.probes < HURRIED_PROBES)
    }

    /// Returns a round that has now ended.
    fn count_idling(&mut self, snapshot: &Snapshot, passed: Duration, now: Time) -> Option<Round> {
        let Snapshot { queue, patience, .. } = *snapshot;
        let is_between_rounds = self.last_ended().is_some_and(|at| now.since(at) < BETWEEN_ROUNDS);
        self.is_in_doubt = is_between_rounds && self.has_begun() && queue.unservable == 0;
        if queue.waiting == 0 && !queue.needs_probes() {
            self.current = None;
            self.nodes.clear();
            self.last = self.last_ended().filter(|at| now.since(*at) < MEMORY).map(|at| (at, 0));
            if self.last.is_none() {
                self.probes = 0;
            }
            return None;
        }
        // Every runner idles for a moment, and in a busy pool those moments would add up.
        let idle = snapshot.runners.iter().filter(|runner| {
            is_supply(runner)
                && runner.timeline.listening.is_some_and(|at| now.since(at) >= patience / 8)
        });
        let nodes: Vec<_> = idle.filter_map(|runner| runner.node.as_ref()).take(2).collect();
        if let Some(round) = &mut self.current {
            round.unnamed = round.unnamed.min(queue.unnamed);
        }
        if nodes.is_empty() {
            return None;
        }
        self.is_in_doubt = true;
        self.current.iter_mut().for_each(|round| round.idled += passed);
        let fresh = Round { since: now, idled: Duration::ZERO, unnamed: queue.unnamed };
        self.current.get_or_insert(fresh);
        // A round ends a little before its runners' patience does, when they are retired. A probe
        // is timed by itself, or with a short patience it would be gone first, and another be
        // needed.
        let length = patience * 3 / 4;
        let probes = snapshot.runners.iter().filter(|runner| runner.is_probe && is_supply(runner));
        let has_probed = (probes.filter_map(|probe| probe.timeline.listening))
            .any(|at| now.since(at) >= length && self.last_ended().is_none_or(|ended| at >= ended));
        let round = self.current.take_if(|round| has_probed || round.idled >= length)?;
        let untold = 2_usize.saturating_sub(self.nodes.len());
        self.nodes.extend(nodes.into_iter().take(untold).cloned());
        Some(round)
    }
}
