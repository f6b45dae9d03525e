//! A machine's system time, which goes wrong, and the real clock that a process keeps beside it.

use std::time::Duration;

use tartfleet_model::base::{
    Time,
    clock::{Clock, ClockStatus, TOLERANCE},
};

use crate::{Fault, env::Env};

/// From just past the tolerance to just past a year.
const FAR_MINUTES: [i64; 5] = [12, 90, 26 * 60, 45 * 24 * 60, 400 * 24 * 60];

#[derive(Clone, Copy)]
pub struct MachineClock {
    kept: Clock,
    system: SystemTime,
}

/// How the system's time is off, in milliseconds.
#[derive(Clone, Copy)]
struct SystemTime {
    drift: i64,
    /// This lasts until `far_until`, or else as long as the storm does.
    far: i64,
    far_until: Time,
}

impl SystemTime {
    fn pick(env: &mut Env) -> Self {
        let drift =
            if env.strikes(Fault::WrongClock, 2) { env.rng.i64(-90_000..=90_000) } else { 0 };
        if !env.strikes(Fault::ClockFarOff, 4) {
            return Self { drift, far: 0, far_until: env.now };
        }
        let far = 60_000 * env.rng.choice(FAR_MINUTES).unwrap_or_default();
        let far = if env.rng.bool() { far } else { -far };
        env.say(format_args!("a system's time is {far} ms off"));
        let far_until = if env.rng.bool() { env.after(2..=120) } else { Time::MAX };
        Self { drift, far, far_until }
    }

    fn read(self, env: &Env) -> Time {
        let is_far = env.is_stormy && env.now < self.far_until;
        env.skewed(self.drift + if is_far { self.far } else { 0 })
    }
}

/// Every machine has been up since 2020.
fn uptime(env: &Env) -> Duration {
    env.now.since(Time::from_unix_millis(1_600_000_000_000))
}

impl MachineClock {
    /// For a process that starts now.
    pub fn start(env: &mut Env) -> Self {
        let system = SystemTime::pick(env);
        Self { kept: Clock::new(system.read(env), uptime(env)), system }
    }

    pub fn change_system_time(&mut self, env: &mut Env) {
        self.system = SystemTime::pick(env);
    }

    /// Compares it with another machine's time. Returns whether that corrects it by more than a few
    /// seconds.
    pub fn witness(&mut self, theirs: Time, env: &Env) -> bool {
        let steps = self.kept.steps;
        self.kept.witness(theirs, self.system.read(env), uptime(env));
        self.kept.steps != steps
    }

    pub fn now(&self, env: &Env) -> Time {
        self.kept.read(uptime(env))
    }

    pub fn standing(&self) -> ClockStatus {
        self.kept.standing
    }

    /// How far it is ahead, in milliseconds.
    pub fn skew(&self, env: &Env) -> i64 {
        self.now(env).unix_millis() - env.now.unix_millis()
    }

    pub fn is_far_off(&self, env: &Env) -> bool {
        self.now(env).distance(env.now) > TOLERANCE
    }
}
