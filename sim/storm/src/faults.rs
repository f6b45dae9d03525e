//! What befalls the world, from each second to the next. Lost and late messages are elsewhere.

use std::time::Duration;

use tartfleet_model::{Admission, Fleet, Invalid, Steer};

use crate::{Broken, world::World};

pub fn strike(world: &mut World) -> Result<(), Broken> {
    people(world)?;
    controllers(world);
    let World { env, macs, github, aws, store, scheduler, scaler, .. } = world;
    let everyone = env.fails(900).then(|| env.after(30..=400));
    for (name, mac) in macs {
        let away = env.fails(500).then(|| env.after(0..=300)).or(everyone);
        if let Some(until) = away {
            env.say(format_args!("{name} is cut off until {until}"));
            (mac.link, mac.away_until) = (None, until);
        } else if env.fails(2000) {
            env.say(format_args!("{name} loses power"));
            mac.lose_power(github, env);
            mac.away_until = env.after(30..=400);
        }
    }
    for away_until in [
        &mut github.away_until,
        &mut aws.away_until,
        &mut store.away_until,
        &mut scheduler.away_until,
    ] {
        if env.fails(600) {
            *away_until = env.after(5..=120);
        }
    }
    if env.fails(300) {
        (scaler.memory, scaler.skew, scaler.next_round) =
            (Default::default(), env.skew(), env.after(0..=120));
    }
    Ok(())
}

/// They push, cancel, drain, debug and change things.
fn people(world: &mut World) -> Result<(), Broken> {
    let World { env, github, aws, leaders, fleet, .. } = world;
    if env.fails(35)
        && let Some(pool) = env.rng.choice(&fleet.pools)
    {
        (0..env.rng.u8(1..=4)).for_each(|_| github.queue(&pool.name, env));
    }
    if env.fails(100) {
        github.cancel_queued(env);
    }
    if env.fails(1000) {
        aws.change_ami();
    }
    let Some(leader) = leaders.last_mut().filter(|it| it.is_awake(env)) else { return Ok(()) };
    let now = leader.now(env);
    if env.fails(80)
        && let Some(node) = env.rng.choice(leader.nodes.keys())
    {
        let admission = if env.rng.u8(..3) == 0 { Admission::Draining } else { Admission::Open };
        leader.cluster.set_admission(node, admission, false, now).ok();
    }
    if env.fails(120) {
        let pool = env.rng.choice(&fleet.pools).filter(|_| env.rng.bool());
        let (pool, repository) = (pool.map(|it| it.name.clone()), "acme/app".parse().ok());
        let repository = repository.filter(|_| pool.is_none() || env.rng.bool());
        let length = Duration::from_secs(env.rng.u64(30..600));
        let by = "operator".parse().map_err(|it: Invalid| it.to_string())?;
        leader.cluster.hold(&by, pool, repository, length, now).ok();
    }
    if env.fails(400)
        && let Some(id) =
            env.rng.choice(Vec::from_iter(leader.cluster.holds().map(|it| it.id.clone())))
    {
        leader.cluster.unhold(&id, "an operator ended it", now);
    }
    if env.fails(300) {
        *fleet = Fleet::parse(&crate::world::fleet(github.has_scale_sets, env))
            .map_err(|it| it.to_string())?;
        leader.cluster.apply(fleet.clone(), now);
    }
    Ok(())
}

fn controllers(world: &mut World) {
    let World { env, leaders, store, takeover, .. } = world;
    let Some(leader) = leaders.last_mut().filter(|_| takeover.is_none()) else { return };
    if env.fails(400) {
        env.say(format_args!("term {} is killed", leader.term));
        // A large change takes several transactions, so any first part may be all that is stored.
        if let Some((records, _)) = leader.journal.front().filter(|_| env.now >= store.away_until) {
            store.commit(
                leader.term,
                records.get(..env.rng.usize(..=records.len())).unwrap_or_default(),
                env,
            );
        }
        leader.is_deposed = true;
    } else if env.fails(500) {
        leader.paused_until = env.after(10..=200);
        env.say(format_args!("term {} is paused until {}", leader.term, leader.paused_until));
    } else if env.fails(500) {
        leader.cut_from_store_until = env.after(10..=100);
        env.say(format_args!(
            "term {} is cut from the store until {}",
            leader.term, leader.cut_from_store_until
        ));
    } else {
        if env.fails(1000) {
            leader.skew = env.skew();
        }
        return;
    }
    *takeover = Some(if env.fails(5) { env.after(60..=300) } else { env.after(1..=10) });
}

pub fn end(world: &mut World) {
    world.env.is_stormy = false;
    world.env.say(format_args!("the faults end"));
}

/// What an operator would then do: open the nodes that they drained, and resume what has halted.
pub fn mend(World { leaders, env, .. }: &mut World) {
    let Some(leader) = leaders.last_mut() else { return };
    let now = leader.now(env);
    for node in leader.nodes.values().filter(|node| node.admission != Admission::Open) {
        leader.cluster.set_admission(&node.name, Admission::Open, false, now).ok();
    }
    let stopped = leader.cluster.groups().filter(|group| !group.may_launch(now));
    for name in Vec::from_iter(stopped.map(|group| group.settings.name.clone())) {
        leader.cluster.steer_ami_rollout(&name, Steer::Resume, now).ok();
    }
}
