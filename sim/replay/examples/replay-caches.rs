//! `replay-caches FLEET TRACE MASTER ROOM bucket|none [LEAST_PERCENT]` replays a trace with
//! `cache: {}` on every pool, and prints how many jobs were warm. MASTER is the size of every master,
//! and ROOM is how much a Mac has for masters. It fails if under LEAST_PERCENT of the jobs were warm.

use std::{env, error::Error, fs, time::Duration};

use tartfleet_model::base::{ByteSize, brief};
use tartfleet_model::cache::{CacheBucket, CacheSettings};
use tartfleet_model::fleet::Fleet;
use tartfleet_replay::{CacheAssumptions, Replay, Scenario};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [fleet, trace, master, room, bucket, least @ ..] = arguments.as_slice() else {
        return Err("give a fleet.yaml, a trace, two sizes, and bucket or none".into());
    };
    let fleet = Fleet::parse(&fs::read_to_string(fleet)?)?;
    let scenario = Scenario::new(&fleet, &tartfleet_trace::read(fs::File::open(trace)?)?, &[])?;
    let mut fleet = scenario.fleet.clone();
    fleet.pools.iter_mut().for_each(|pool| pool.cache = Some(CacheSettings::default()));
    fleet.cache_bucket = match bucket.as_str() {
        "bucket" => Some(CacheBucket::new("caches".parse()?, "us-east-1".parse()?)),
        "none" => None,
        other => return Err(format!("{other} is neither bucket nor none").into()),
    };
    let assumed =
        CacheAssumptions { master: master.parse()?, room: room.parse()?, writers_one_in: 5 };
    let history = Replay::new(&scenario, &fleet)?.with_caches(assumed).finish()?;

    let mut score = history.caches.ok_or("the replay had no caches")?;
    score.ages.sort();
    let age =
        |percent| score.ages.get(score.ages.len() * percent / 100).copied().unwrap_or_default();
    let days = (scenario.scored.length().as_secs() / Duration::from_hours(24).as_secs()).max(1);
    let daily = |total: ByteSize| ByteSize(total.0 / days);
    let percent = 100.0 * score.warm_share();
    println!(
        "{percent:.1}% of {} jobs were warm. Their masters were {} old at the median and {} at p90. \
         Each day, {} was uploaded and {} downloaded.",
        score.ages.len() + score.cold_jobs as usize,
        brief(age(50)),
        brief(age(90)),
        daily(score.uploaded),
        daily(score.downloaded),
    );
    match least.first() {
        Some(least) if percent < least.parse()? => Err(format!("that is under {least}%").into()),
        _ => Ok(()),
    }
}
