//! The evidence against nodes whose VMs fail to start a job. Each such failure is a strike.
//!
//! A hung boot looks the same from a sick node as from a broken image. So such a failure counts
//! against its node only once the same image has gone on to start a job elsewhere. Likewise, a
//! runner that is given no job counts only once a job that it idled beside has started elsewhere.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use tartfleet_model::base::{ImageRef, NodeName, PoolName, Time, count};
use tartfleet_model::runner::Runner;

use crate::backoff::doubling;

const STRIKES_TO_QUARANTINE: usize = 3;
const MAX_STRIKES: usize = 10;
const STRIKE_LASTS: Duration = Duration::from_hours(1);
/// For this long a strike sends work to other nodes, even if this one has a warm VM.
const STRIKE_REPELS: Duration = Duration::from_mins(10);
/// A job that starts elsewhere later than this may only show that its source has recovered.
const SERVED_SOON: Duration = Duration::from_mins(3);

/// What has to happen for a strike to count.
#[derive(Debug, PartialEq, Eq)]
pub enum Proof {
    /// Nothing has to, as the node is certainly at fault.
    Given,
    ImageWorks(ImageRef),
    JobsStart(PoolName),
}

#[derive(Debug)]
struct Strike {
    at: Time,
    proof: Proof,
    evidence: String,
}

/// One node's failures since its last job began.
#[derive(Debug, Default)]
struct Failures {
    strikes: Vec<Strike>,
    /// How many strikes are recent enough to send work elsewhere.
    recent: u32,
    quarantines: u32,
}

/// What a look at one node's strikes has found.
pub enum Finding {
    /// Only its count of recent strikes has changed.
    Recounted,
    Quarantine {
        evidence: String,
        test_from: Time,
    },
}

#[derive(Debug, Default)]
pub struct Strikes {
    by_node: BTreeMap<NodeName, Failures>,
    /// The nodes that have strikes against them.
    suspects: BTreeSet<NodeName>,
    /// When each image last started a job.
    image_worked: BTreeMap<ImageRef, Time>,
}

impl Strikes {
    /// Adds a strike against the node that a runner has failed on.
    pub fn add(&mut self, runner: &Runner, proof: Proof, evidence: String, now: Time) {
        let Some(node) = &runner.node else { return };
        let Failures { strikes, recent, .. } = self.by_node.entry(node.clone()).or_default();
        strikes.push(Strike { at: now, proof, evidence });
        strikes.drain(..strikes.len().saturating_sub(MAX_STRIKES));
        *recent += 1;
        self.suspects.insert(node.clone());
    }

    /// `runner` has taken a job that joined the queue at the time `queued`. Other nodes' runners
    /// that gave up idling since then could have taken it too, so their strikes now count.
    pub fn prove(&mut self, runner: &Runner, queued: Time, now: Time) {
        for node in self.suspects.iter().filter(|node| runner.node.as_ref() != Some(node)) {
            for strike in self.by_node.get_mut(node).into_iter().flat_map(|node| &mut node.strikes)
            {
                if queued < strike.at
                    && now.since(strike.at) < SERVED_SOON
                    && matches!(&strike.proof, Proof::JobsStart(pool) if *pool == runner.pool)
                {
                    strike.proof = Proof::Given;
                }
            }
        }
    }

    /// A job has started, which shows that both its node and its image work. `is_in_use` says which
    /// other images are still worth remembering.
    pub fn clear(&mut self, runner: &Runner, is_in_use: impl Fn(&ImageRef) -> bool, now: Time) {
        runner.node.iter().for_each(|node| self.forget_node(node));
        if self.image_worked.insert(runner.spec.image.clone(), now).is_none() {
            self.image_worked.retain(|image, _| is_in_use(image));
        }
    }

    pub fn forget_node(&mut self, node: &NodeName) {
        self.by_node.remove(node);
    }

    pub fn recent_on(&self, node: &NodeName) -> u32 {
        self.by_node.get(node).map_or(0, |failures| failures.recent)
    }

    /// Forgets old strikes, and finds the nodes that have enough proven ones for a quarantine.
    pub fn evaluate(&mut self, now: Time) -> Vec<(NodeName, Finding)> {
        let mut findings = Vec::new();
        for name in mem::take(&mut self.suspects) {
            let Some(failures) = self.by_node.get_mut(&name) else { continue };
            let strikes = &mut failures.strikes;
            strikes.retain(|strike| now.since(strike.at) < STRIKE_LASTS);
            let recent =
                count(strikes.iter().filter(|strike| now.since(strike.at) < STRIKE_REPELS));
            if mem::replace(&mut failures.recent, recent) != recent {
                findings.push((name.clone(), Finding::Recounted));
            }
            let proven = Vec::from_iter(strikes.iter().filter(|strike| match &strike.proof {
                Proof::Given => true,
                Proof::ImageWorks(image) => {
                    self.image_worked.get(image).is_some_and(|&at| at >= strike.at)
                }
                Proof::JobsStart(_) => false,
            }));
            if let Some(last) = proven.last().filter(|_| proven.len() >= STRIKES_TO_QUARANTINE) {
                let evidence =
                    format!("{} starts in a row failed; the last: {}", proven.len(), last.evidence);
                // A test VM cannot show every fault, so a node that keeps coming back waits longer.
                let wait = match failures.quarantines {
                    0 => Duration::ZERO,
                    times => doubling(Duration::from_mins(1), times, Duration::from_hours(1)),
                };
                let quarantines = failures.quarantines.saturating_add(1);
                *failures = Failures { quarantines, ..Failures::default() };
                findings.push((name, Finding::Quarantine { evidence, test_from: now + wait }));
            } else if !strikes.is_empty() {
                self.suspects.insert(name);
            }
        }
        findings
    }
}
