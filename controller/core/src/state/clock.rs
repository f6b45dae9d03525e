//! What this leader knows about time.
//!
//! The clock does not jump within a term, but the process may have started at a wrong time. So
//! nothing is forgotten for its age until the job source's clock has agreed with ours, and no host
//! is bought or given up unless the scaler's clock agrees too.

use std::{mem, time::Duration};

use tartfleet_model::base::{
    Time,
    clock::{ClockStatus, TOLERANCE},
};
use tartfleet_model::runner::{Runner, Timeline};

/// The cluster is reconciled every few seconds. A longer gap means that this process was stalled.
const STALL: Duration = Duration::from_secs(10);
/// If the job source has not given its time after this long, the scaler's agreement is enough.
const WITNESS_WAIT: Duration = Duration::from_mins(1);
/// No quarantine, back-off or pause before a retry is longer than this.
pub const LONGEST_PAUSE: Duration = Duration::from_hours(8);

#[derive(Debug)]
pub struct Clock {
    standing: ClockStatus,
    scaler_skew: Duration,
    led_since: Time,
    listening_since: Time,
    last_reconciled: Time,
}

impl Clock {
    pub fn new(standing: ClockStatus, now: Time) -> Self {
        Self {
            standing,
            scaler_skew: Duration::ZERO,
            led_since: now,
            listening_since: now,
            last_reconciled: now,
        }
    }

    /// Returns whether that is a change.
    pub fn set_standing(&mut self, standing: ClockStatus) -> bool {
        mem::replace(&mut self.standing, standing) != standing
    }

    pub fn observe_scaler(&mut self, theirs: Time, now: Time) {
        self.scaler_skew = theirs.distance(now);
    }

    /// Starts a reconcile pass. Returns the time since the last one, or zero after a stall.
    pub fn begin_pass(&mut self, now: Time) -> Duration {
        if now.distance(self.last_reconciled) > STALL {
            self.listening_since = now;
        }
        let last = mem::replace(&mut self.last_reconciled, now);
        now.since(last.max(self.listening_since))
    }

    pub fn has_stalled(&self, now: Time) -> bool {
        now.since(self.last_reconciled) > STALL
    }

    /// Since when this leader has run without a stall. No node's silence counts from before then.
    pub fn listening_since(&self) -> Time {
        self.listening_since
    }

    /// Stands in for the present in calls that are not given the time.
    pub fn last_reconciled(&self) -> Time {
        self.last_reconciled
    }

    /// How far the scaler's clock was from ours when it last called.
    pub fn scaler_skew(&self) -> Duration {
        self.scaler_skew
    }

    pub fn is_confirmed(&self) -> bool {
        self.standing == ClockStatus::Confirmed
    }

    pub fn is_disputed(&self) -> bool {
        self.standing == ClockStatus::Disputed
    }

    /// Tokens and holds must expire even with no job source to confirm the time. In that case a
    /// deadline has passed only if it did so while this controller led.
    pub fn has_passed(&self, deadline: Time, now: Time) -> bool {
        now >= deadline && (self.is_confirmed() || deadline >= self.led_since)
    }

    pub fn may_scale(&self, now: Time) -> bool {
        self.scaler_skew <= TOLERANCE
            && match self.standing {
                ClockStatus::Confirmed => true,
                ClockStatus::Unconfirmed => now.since(self.led_since) >= WITNESS_WAIT,
                ClockStatus::Disputed => false,
            }
    }
}

/// Makes a function that resets a time to `now` if it is more than `most` in the future. A clock
/// that ran ahead leaves such times, and they would put off a deadline for as long as it was wrong.
pub fn at_most_ahead(most: Duration, now: Time) -> impl Fn(&mut Time) + Copy {
    move |time| *time = if *time > now + most + TOLERANCE { now } else { *time }
}

/// The same, for the time of something that has already happened.
pub fn not_ahead(now: Time) -> impl Fn(&mut Time) + Copy {
    at_most_ahead(Duration::ZERO, now)
}

/// Resets a time that is more than `limit` in the past. A clock that was behind leaves such times,
/// and they would make a fresh record look old enough to be given up.
pub fn restart_if_older(time: &mut Time, limit: Duration, now: Time) {
    if now.since(*time) > limit {
        *time = now;
    }
}

/// Resets the times that a clock which ran ahead has left in a runner.
pub fn mend_runner(runner: &mut Runner, now: Time) {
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
    let start = [scheduled, warm, taken, claimed, running, listening];
    let rest = [job_queued, job_started, job_ended, withdrawn, stopped, ended, held];
    let times = start.into_iter().chain(rest).chain([&mut runner.jobless_since]).flatten();
    times.chain([wanted]).for_each(not_ahead(now));
}
