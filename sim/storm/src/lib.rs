//! A seeded simulation of everything going wrong at once.
//!
//! The controller's logic, both planners and a node's table of orders are the real ones. The
//! network, the store, the Macs, GitHub and AWS are models, which misbehave by one seeded generator
//! on one virtual clock, so a seed replays exactly. The promises are checked at every step. Then
//! the faults end, and every job has to run and nothing may be left.

mod aws;
mod env;
mod faults;
mod github;
mod leader;
mod mac;
mod planners;
mod store;
mod world;

use std::{fmt, time::Duration};

use tartfleet_model::Time;

use crate::world::World;

const STORM: Duration = Duration::from_mins(15);
/// What the work is given to be done in once the faults end, and the hosts to go once they can.
const CALM: Duration = Duration::from_mins(90);

/// A safeguard to take out, to show that the simulation would miss it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Sabotage {
    /// The store takes a deposed leader's writes.
    Fence,
    /// A runner is retired while GitHub still has its registration.
    Withdrawal,
    /// A retired runner is stopped at once, without waiting for a job to show.
    RetireGrace,
    /// A new leader counts a node's silence from before it led.
    LeaderGrace,
    /// A new leader starts without the holds.
    StoredHolds,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub jobs: usize,
    pub leaders: u64,
    pub hosts: usize,
    /// VMs that a hold has had.
    pub held: usize,
    /// Of all that was stored, in order. Two runs that differ at all differ here.
    pub digest: u64,
}

#[derive(Debug)]
pub struct Failure {
    pub at: Time,
    pub what: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}, {}", self.at, self.what)
    }
}

/// What broke a promise.
type Broken = String;

/// `log` is told all that happens.
pub fn run(
    seed: u64,
    sabotage: Option<Sabotage>,
    log: Option<fn(Time, fmt::Arguments)>,
) -> Result<Summary, Failure> {
    let mut world =
        World::new(seed, sabotage, log).map_err(|what| Failure { at: Time::default(), what })?;
    weather(&mut world).map_err(|what| Failure { at: world.env.now, what })?;
    Ok(world.summary())
}

fn weather(world: &mut World) -> Result<(), Broken> {
    for _ in 0..STORM.as_secs() {
        faults::strike(world)?;
        world.step()?;
    }
    faults::end(world);
    settle(world, World::unfinished_work)?;
    world.unfinished_work().map_or(Ok(()), Err)?;
    let hosts = world.summary().hosts;
    pass_a_day(world)?;
    // News of a job that was held up for all that time can buy a host, which has its own day.
    if world.summary().hosts > hosts {
        pass_a_day(world)?;
    }
    world.leftovers().map_or(Ok(()), Err)
}

/// By then every host can be released.
fn pass_a_day(world: &mut World) -> Result<(), Broken> {
    world.env.now = world.env.now + Duration::from_hours(25);
    settle(world, World::leftovers)
}

/// Runs until nothing is outstanding, or the time for that is up.
fn settle(world: &mut World, outstanding: fn(&World) -> Option<Broken>) -> Result<(), Broken> {
    for second in 0..CALM.as_secs() {
        world.step()?;
        if second % 30 == 29 {
            faults::mend(world);
            if outstanding(world).is_none() {
                break;
            }
        }
    }
    Ok(())
}
