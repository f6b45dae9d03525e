//! A Mac's system time, and the clock that its `tarter` measures durations by.

use tartfleet_model::base::Time;

use crate::{Fault, clock::MachineClock, env::Env};

/// It has its own generator. A wrong clock on a Mac must change nothing, so it must not shift the
/// random numbers that other parts draw.
pub struct NodeClock {
    machine: MachineClock,
    luck: fastrand::Rng,
}

impl NodeClock {
    /// For a `tarter` that starts now.
    pub fn start(seed: u64, env: &mut Env) -> Self {
        let mut luck = fastrand::Rng::with_seed(seed);
        Self { machine: env.with_luck(&mut luck, MachineClock::start), luck }
    }

    pub fn step(&mut self, env: &mut Env) {
        env.with_luck(&mut self.luck, |env| {
            if env.strikes(Fault::ClockJumps, 200) {
                self.machine.change_system_time(env);
            }
        });
    }

    pub fn now(&self, env: &Env) -> Time {
        self.machine.now(env)
    }
}
