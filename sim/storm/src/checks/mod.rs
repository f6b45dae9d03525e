//! The promises of progress and of truth, judged at every step against what really is so.
//!
//! A check has a case for each VM, job, pool or Mac that it applies to. A case may go unmet for
//! the check's limit. Seconds in which the fault of another part holds it up are excused, and a new
//! leader starts every clock again, as it has its predecessor's records but not its timers.
//!
//! - This file: the list of checks, their limits and their clocks.
//! - `scene`: what `status` says in one second, beside what really is so.
//! - `slots`, `waits` and `budgets`: progress, for VMs, for jobs and for retries.
//! - `counts` and `problems`: the truth of the figures and the problems in `status`.

mod budgets;
mod counts;
mod problems;
mod scene;
mod slots;
#[cfg(test)]
mod tests;
mod waits;

use std::{collections::BTreeMap, fmt, time::Duration};

use tartfleet_model::base::{NodeName, PoolName, RunnerName, Time, clock::TOLERANCE};

use self::{budgets::Budgets, problems::Records, scene::Scene};
use crate::{
    Broken, Tally,
    env::LATEST,
    fleet::{JOB_TIMEOUT, LONGEST_IDLE},
    world::World,
};

const SECOND: Duration = Duration::from_secs(1);
/// For a change to be noticed, planned for and reported.
const REACTION: Duration = Duration::from_secs(20);
/// The longest pause between two probes, or two tries of an image that has failed.
const SLOWEST_RETRY: Duration = Duration::from_mins(15);
/// How long witnesses may disagree before that is a problem.
const DISAGREEMENT: Duration = Duration::from_mins(5);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    EndedRunner,
    DeadJob,
    UnheardGuest,
    MuteRunner,
    IdleRunner,
    FeignedJob,
    Unconfigured,
    FreshJob,
    WaitingJob,
    FutileBoots,
    FailingBoots,
    Purchase,
    SickMac,

    QueueFloor,
    QueueCeiling,
    BusyFloor,
    BusyCeiling,
    FalseDemand,
    Stranded,
    Stuck,
    SilentMac,
    ClonedMac,
    Quarantine,
    UnusablePool,
    FalseAlarm,
    JobRecord,
}

impl Check {
    /// How long a case may go unmet, and what is wrong with its subject then.
    fn terms(self) -> (Duration, &'static str) {
        let minutes = Duration::from_mins;
        match self {
            Self::EndedRunner => (REACTION, "holds a slot with no runner in it"),
            Self::DeadJob => (minutes(2), "holds a slot, though both witnesses show no job"),
            Self::UnheardGuest => (minutes(10), "holds a slot with no job and an unheard guest"),
            Self::MuteRunner => (minutes(2), "holds a slot with a runner that never listens"),
            Self::IdleRunner => (LONGEST_IDLE + minutes(1), "idles past its idle_timeout"),
            Self::FeignedJob => (JOB_TIMEOUT + REACTION, "feigns a job past its job_timeout"),
            Self::Unconfigured => (minutes(5), "holds a slot and never gets its config"),
            Self::FreshJob => (minutes(3), "has no obstacle, and waits beside an idle Mac"),
            Self::WaitingJob => {
                (SLOWEST_RETRY + minutes(5), "waits beside an idle Mac that could run it")
            }
            Self::FutileBoots => (Duration::ZERO, "boots too many VMs that get no job"),
            Self::FailingBoots => (Duration::ZERO, "boots too many VMs of a broken image"),
            Self::Purchase => (Duration::ZERO, "buys a host that no job needs"),
            Self::SickMac => (Duration::ZERO, "has failed too many jobs"),

            Self::QueueFloor => (LATEST + REACTION, "shows fewer waiting jobs than there are"),
            Self::QueueCeiling => (LATEST + REACTION, "shows more waiting jobs than there are"),
            Self::BusyFloor => (LATEST + REACTION, "shows fewer running jobs than there are"),
            Self::BusyCeiling => (LATEST + REACTION, "shows more running jobs than there are"),
            Self::FalseDemand => (minutes(8), "does not report demand that no runner is given"),
            Self::Stranded => (minutes(5), "is stranded, and not reported"),
            Self::Stuck => (DISAGREEMENT + minutes(2), "is stuck, and not reported"),
            Self::SilentMac => (minutes(1), "is silent, and not reported"),
            Self::ClonedMac => (minutes(1), "has a clone that is not reported"),
            Self::Quarantine => (REACTION, "is quarantined, and not reported"),
            Self::UnusablePool => (REACTION, "cannot run its jobs, and is not reported"),
            Self::FalseAlarm => (minutes(21), "is well, and reports a problem"),
            Self::JobRecord => (minutes(5), "is shown as completed or as two jobs"),
        }
    }

    pub fn limit(self) -> Duration {
        self.terms().0
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Fleet,
    Pool(PoolName),
    Mac(NodeName),
    Vm(RunnerName),
    Job(usize),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => f.write_str("the fleet"),
            Self::Pool(name) => write!(f, "the pool {name}"),
            Self::Mac(name) => name.fmt(f),
            Self::Vm(name) => name.fmt(f),
            Self::Job(number) => write!(f, "job {number}"),
        }
    }
}

/// How a case stands in one second.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Met,
    Unmet,
    /// Its clock stands still.
    Excused,
}

impl Verdict {
    fn of(is_met: bool, is_fair: bool) -> Self {
        match (is_met, is_fair) {
            (true, _) => Self::Met,
            (false, true) => Self::Unmet,
            (false, false) => Self::Excused,
        }
    }
}

/// Every case of this second.
#[derive(Default)]
struct Cases(Vec<(Check, Subject, Verdict)>);

impl Cases {
    fn add(&mut self, check: Check, subject: Subject, verdict: Verdict) {
        self.0.push((check, subject, verdict));
    }
}

#[derive(Default)]
pub struct Checks {
    /// How long each case has gone unmet, and the last step that had it.
    clocks: BTreeMap<(Check, Subject), (Duration, u64)>,
    step: u64,
    /// The leader's term and its clock's error, when the clocks were started.
    epoch: (u64, i64),
    /// The furthest that any leader's clock has been ahead, in milliseconds.
    fastest: i64,
    /// Such a leader has stored times that are still to come for a slower clock. This is when the
    /// present leader's clock has passed them all.
    caught_up: Time,
    budgets: Budgets,
    records: Records,
    is_pending: bool,
    /// The last summary of `status` that was logged.
    said: String,
}

impl Checks {
    pub fn evaluate(&mut self, world: &World, tally: &mut Tally) -> Result<(), Broken> {
        let skew = world.leader().map_or(0, |leader| leader.clock.skew(&world.env));
        // The next leader brings back any time that is further ahead than this.
        self.fastest = self.fastest.max(skew.min(TOLERANCE.as_millis() as i64));
        // With a clock that is far off, a leader has only to do no harm.
        let Some(scene) =
            Scene::of(world).filter(|scene| !scene.leader.clock.is_far_off(&world.env))
        else {
            self.is_pending = true;
            return Ok(());
        };
        if self.epoch != (scene.leader.term, skew) || !scene.is_steady {
            self.epoch = (scene.leader.term, skew);
            self.restart();
            let behind = (self.fastest - skew).unsigned_abs();
            self.caught_up = scene.now + Duration::from_millis(behind);
        }
        if world.env.is_logged() && self.said != scene.to_string() {
            self.said = scene.to_string();
            world.env.say(format_args!("{scene}"));
        }
        let cases = self.cases(&scene, tally);
        self.step += 1;
        self.is_pending = self.budgets.is_pending();
        for (check, subject, verdict) in cases.0 {
            let counted = tally.checks.entry(check).or_default();
            let (unmet, step) = self.clocks.entry((check, subject.clone())).or_insert_with(|| {
                counted.count += 1;
                Default::default()
            });
            *step = self.step;
            match verdict {
                Verdict::Met => *unmet = Duration::ZERO,
                Verdict::Unmet if scene.now >= self.caught_up => *unmet += SECOND,
                Verdict::Unmet | Verdict::Excused => {}
            }
            self.is_pending |= verdict != Verdict::Met;
            counted.longest = counted.longest.max(*unmet);
            let (limit, wrong) = check.terms();
            if *unmet > limit {
                return Err(format!("{check}: {subject} {wrong}. {scene}"));
            }
        }
        self.clocks.retain(|_, (_, step)| *step == self.step);
        Ok(())
    }

    fn cases(&mut self, scene: &Scene, tally: &mut Tally) -> Cases {
        let mut cases = Cases::default();
        slots::evaluate(scene, &mut cases);
        waits::evaluate(scene, &mut cases);
        self.budgets.evaluate(scene, &mut cases, tally);
        counts::evaluate(scene, &mut cases);
        problems::evaluate(scene, &mut cases);
        self.records.evaluate(scene, &mut cases);
        cases
    }

    /// Whether some case has yet to be decided.
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub fn restart(&mut self) {
        self.clocks.values_mut().for_each(|(unmet, _)| *unmet = Duration::ZERO);
        self.budgets.restart();
    }
}
