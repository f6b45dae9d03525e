//! What the controller does and leaves while its clock may be wrong.
//!
//! The clock does not jump within a term, but the process may have started at a wrong time. So
//! nothing is forgotten for its age until GitHub's clock has agreed, and no host is bought or given
//! up unless the scaler's agrees too.

use std::time::Duration;

use tartfleet_model::{
    Hold, Problem, Runner, Time, Timeline,
    clock::{Standing, TOLERANCE},
    time::brief,
};

use crate::{Cluster, Token, recreation::Drain, registrations, scale_sets};

/// If GitHub has not given its time after this, the scaler's clock is witness enough.
const WITNESS_WAIT: Duration = Duration::from_mins(1);
/// No quarantine, setback or pause before a retry is longer.
const LONGEST_PAUSE: Duration = Duration::from_hours(8);

impl Cluster {
    pub fn set_clock(&mut self, standing: Standing, now: Time) {
        if std::mem::replace(&mut self.settings.clock, standing) != standing {
            self.mend_times(now);
        }
    }

    pub fn hear_scaler_clock(&mut self, theirs: Time, now: Time) {
        self.scaler_skew = theirs.distance(now);
    }

    pub(crate) fn is_sure_of_time(&self) -> bool {
        self.settings.clock == Standing::Confirmed
    }

    /// For what must also expire with no GitHub to ask. Then this leader has to have seen it happen.
    pub(crate) fn has_passed(&self, deadline: Time, now: Time) -> bool {
        now >= deadline && (self.is_sure_of_time() || deadline >= self.led_since)
    }

    pub(crate) fn may_scale(&self, now: Time) -> bool {
        self.scaler_skew <= TOLERANCE
            && match self.settings.clock {
                Standing::Confirmed => true,
                Standing::Unconfirmed => now.since(self.led_since) >= WITNESS_WAIT,
                Standing::Disputed => false,
            }
    }

    /// `system_error` is how far the machine's clock has moved from the one that we keep.
    pub(crate) fn clock_problems(&self, system_error: Duration) -> Vec<Problem> {
        let problems = [
            (self.settings.clock == Standing::Disputed).then(|| {
                "this controller's clock and GitHub's disagree, so no host is bought or released".into()
            }),
            (system_error > TOLERANCE).then(|| {
                let moved = brief(system_error);
                format!("this controller's system time has moved by {moved}, and is not followed")
            }),
            (self.rented.has_scaler && self.scaler_skew > TOLERANCE).then(|| {
                let skew = brief(self.scaler_skew);
                format!("the scaler's clock is {skew} from the controller's, so no host is bought or released")
            }),
        ];
        let cure = "correct the wrong clock, as by turning on network time; running jobs go on";
        problems
            .into_iter()
            .flatten()
            .map(|what| Problem { what, cure: Some(cure.into()) })
            .collect()
    }

    /// Mends the times that an earlier, wrong clock may have left in the records.
    pub(crate) fn mend_times(&mut self, now: Time) {
        if self.is_sure_of_time() {
            self.mend_early_times(now);
            self.mend_late_times(now);
        }
    }

    /// A clock that was behind makes a fresh record look old enough to be given up.
    fn mend_early_times(&mut self, now: Time) {
        let start_again =
            |time: &mut Time, limit| *time = if now.since(*time) > limit { now } else { *time };
        self.registrations.edit_all(|it| start_again(&mut it.requested, registrations::GIVE_UP));
        self.scale_sets.edit_all(|it| {
            it.wanted
                .unwanted_since
                .iter_mut()
                .for_each(|since| start_again(since, scale_sets::GIVE_UP))
        });
        // The job's own time is GitHub's, and we cannot have heard of it before then.
        self.jobs.edit_all(|it| {
            it.heard = if it.heard + TOLERANCE < it.job.queued_at { now } else { it.heard }
        });
    }

    /// A clock that ran ahead would put off each deadline for as long as it was wrong.
    fn mend_late_times(&mut self, now: Time) {
        let within = |most| bring_back(most, now);
        let (past, pause) = (within(Duration::ZERO), within(LONGEST_PAUSE));
        self.runners.edit_all(|runner| mend_runner(runner, now));
        // One that has ended may still have a registration, and may even turn out to be alive.
        let mended = self.history.runners().filter_map(|past| {
            let mut runner = past.clone();
            mend_runner(&mut runner, now);
            (runner.timeline != past.timeline).then_some(runner)
        });
        for runner in Vec::from_iter(mended) {
            self.history.take_runner(&runner.name);
            self.history.push_runner(runner);
        }
        self.jobs.edit_all(|it| it.approved.iter_mut().chain([&mut it.heard]).for_each(past));
        self.registrations.edit_all(|it| past(&mut it.requested));
        self.rollouts.edit_all(|it| {
            let periods = it.failures.0.iter_mut().chain(&mut it.slow_jobs.0);
            periods.map(|it| &mut it.began).chain([&mut it.stage_began]).for_each(past);
        });
        self.scale_sets.edit_all(|set| {
            let counted = set.running.iter_mut().map(|(_, at)| at);
            counted.chain(&mut set.wanted.unwanted_since).chain(&mut set.gave_back).for_each(past);
            set.recreation.failure.iter_mut().for_each(|it| pause(&mut it.retry_at));
            if let Some(Drain::Idle(since) | Drain::Closing(since)) = &mut set.recreation.drain {
                past(since);
            }
        });
        self.nodes.edit_all(|node| {
            node.joined.iter_mut().for_each(past);
            node.quarantine.iter_mut().for_each(|it| pause(&mut it.test_from));
        });
        self.holds.edit_all(|it| within(Hold::PATIENCE)(&mut it.expires));
        self.tokens.edit_all(|it| within(Token::LONGEST_TTL)(&mut it.expires));
        self.lockouts.edit_all(|it| past(&mut it.before));
        self.rented.hosts.edit_all(|host| {
            let waits = host.unfit_since.iter_mut().chain(&mut host.unheard_since);
            let steps = host.launched.iter_mut().chain(&mut host.served);
            waits.chain(steps).chain([&mut host.since, &mut host.ordered]).for_each(past);
            host.rates.0.iter_mut().for_each(|it| past(&mut it.since));
        });
        self.rented.groups.edit_all(|group| {
            [&mut group.last_failed_node, &mut group.rollout.began].into_iter().for_each(past);
            group.rollout.failures.0.iter_mut().for_each(|it| past(&mut it.began));
            group.evidence.failure.iter_mut().for_each(|it| past(&mut it.launched));
            group.mishap.iter_mut().for_each(|it| past(&mut it.at));
            group.setback.iter_mut().for_each(|it| pause(&mut it.until));
        });
    }
}

/// Brings back the times that a clock which ran ahead has left in a runner.
fn mend_runner(runner: &mut Runner, now: Time) {
    let Timeline {
        wanted,
        scheduled,
        warm,
        taken,
        claimed,
        running,
        listening,
        job_queued,
        job_started,
        job_ended,
        withdrawn,
        stopped,
        ended,
        held,
    } = &mut runner.timeline;
    let times = [
        scheduled,
        warm,
        taken,
        claimed,
        running,
        listening,
        job_queued,
        job_started,
        job_ended,
        withdrawn,
        stopped,
        ended,
        held,
    ];
    times
        .into_iter()
        .flatten()
        .chain([wanted])
        .chain(&mut runner.jobless_since)
        .for_each(bring_back(Duration::ZERO, now));
}

/// Resets a time that is further ahead than the `most` that it can be.
fn bring_back(most: Duration, now: Time) -> impl Fn(&mut Time) + Copy {
    move |time| *time = if *time > now + most + TOLERANCE { now } else { *time }
}
