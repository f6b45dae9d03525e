//! The pools, and the jobs that they are given. Every fifth job is hostile, and every tenth fails.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tartfleet_sim::{
    JobSpec,
    github::{Conclusion, FalseEnd},
};
use tartfleet_tests::SELF_DESTRUCTIVE;

/// Until so many are queued, nothing happens that takes a minute or more to recover from.
pub const QUICK_JOBS: usize = 40;
pub const FAILING_REPOSITORY: &str = "acme/flaky";
const POOLS: [&str; 3] = ["ios", "lint", "release"];
/// Long enough for a node to stop a job, if it wrongly takes it for dead.
const SURVIVAL: Duration = Duration::from_secs(7);

#[derive(Clone, Copy)]
enum Hostile {
    /// By its name in `hostile.sh`.
    Survives(&'static str),
    Dies(&'static str),
    NeverArrives(FalseEnd),
}

/// They take turns. The first eight, which come among the quick jobs, are over in seconds.
const HOSTILE: [Hostile; 13] = [
    Hostile::Survives("tidies-home"),
    Hostile::Survives("kills-follower"),
    Hostile::Survives("kills-supervisor"),
    Hostile::Survives("floods-log"),
    Hostile::Dies("kills-group"),
    Hostile::Dies("kills-listener"),
    Hostile::Dies("signals-group"),
    Hostile::Dies("signals-group"),
    Hostile::Survives("stops-supervisor"),
    Hostile::NeverArrives(FalseEnd::Cancelled),
    Hostile::Dies("reboots"),
    Hostile::NeverArrives(FalseEnd::Untold),
    Hostile::NeverArrives(FalseEnd::Late),
];

/// `wind_down` leaves no reason for any VM to stay.
pub fn pools(webhooks: bool, wind_down: bool) -> String {
    let pools = POOLS.map(|name| {
        let image = format!("registry.example.com/ci/{name}:26");
        let mut pool =
            json!({"name": name, "image": image, "before_job": include_str!("hostile.sh")});
        if webhooks && name == "lint" {
            pool["demand"] = json!("webhook");
        }
        if wind_down {
            (pool["warm"], pool["idle_timeout"]) = (json!(0), json!("5s"));
        }
        pool
    });
    json!(pools).to_string()
}

pub fn job(number: usize, random: &mut Rng) -> JobSpec {
    let lasting = Duration::from_millis(random.u64(..3000));
    let job = JobSpec::new([POOLS[random.usize(..POOLS.len())]]).lasting(lasting);
    match (number % 10, HOSTILE[number / 5 % HOSTILE.len()]) {
        (0 | 5, Hostile::Survives(how)) => job.repository(format!("acme/{how}")).lasting(SURVIVAL),
        (0 | 5, Hostile::Dies(how)) => {
            JobSpec { name: SELF_DESTRUCTIVE.into(), ..job.repository(format!("acme/{how}")) }
        }
        (0 | 5, Hostile::NeverArrives(end)) => job.starting_falsely(end, random.bool()),
        (7, _) => job.repository(FAILING_REPOSITORY).ending_in(Conclusion::Failure),
        _ => job,
    }
}
