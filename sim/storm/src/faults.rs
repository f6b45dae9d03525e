//! Every kind of fault, and the ones that strike a whole part, such as a Mac or a leader. A fault
//! of one message, job or guest is in the file that models that thing.

use std::time::Duration;

use tartfleet_harness::Entry;
use tartfleet_model::base::Invalid;
use tartfleet_model::node::{Admission, CapacityType};
use tartfleet_model::rollout::RolloutAction;

use crate::{
    Broken,
    clock::MachineClock,
    mac::{Mac, PING, Sickness},
    world::World,
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    // The network.
    LateMessage,
    LostMessage,
    RepeatedMessage,
    RefusedCall,
    UnansweredCall,
    StreamBreaks,
    Outage,
    // The control plane.
    LeaderKilled,
    LeaderPaused,
    LeaderCutFromStore,
    SlowWrite,
    WrongClock,
    ClockFarOff,
    ClockJumps,
    ScalerRestarts,
    // The fleet.
    PoolPaused,
    PoolRenamed,
    PoolSelectsNoMac,
    ImageBroken,
    // A node.
    MacCutOff,
    AllMacsCutOff,
    MacLosesPower,
    MacCloned,
    TarterRestarts,
    BootFails,
    StopHangs,
    BootsHang,
    RunnersNeverListen,
    RunnersGetNoJobs,
    JobsFail,
    // A guest.
    JobKillsRunner,
    JobKillsListener,
    JobKillsWorker,
    JobSuspendsRunner,
    JobTidiesFiles,
    RunnerLingers,
    GuestFreezes,
    GuestReboots,
    AgentRestarts,
    AgentDies,
    GuestLags,
    GuestCannotList,
    GuestHidesJob,
    GuestFeignsJob,
    // GitHub.
    BusyRunnerLetGo,
    JobNeverArrives,
    JobCancelledOnItsWay,
    EarlyJobCompleted,
    LostJobCompleted,
    StaleCount,
    AssignmentWithheld,
    SpuriousNotFound,
    BarredRepository,
    MainBroken,
    // AWS. A seed has at most one of those that break the group's set-up, and has it from the start.
    SwapFails,
    HostsNeverReady,
    HostsFaulty,
    GroupingDenied,
    LaunchesFail,
    InstancesDieAtLaunch,
    InstancesDieYoung,
    NodesNeverJoin,
    NewMacsCannotBoot,
    NewMacsCannotRun,
    NewMacsFailJobs,
}

const SICKNESSES: [(Fault, Sickness); 4] = [
    (Fault::BootsHang, Sickness::BootsHang),
    (Fault::RunnersNeverListen, Sickness::RunnersNeverListen),
    (Fault::RunnersGetNoJobs, Sickness::RunnersGetNoJobs),
    (Fault::JobsFail, Sickness::JobsFail),
];

/// How a broken set-up shows on each new Mac, if it gets that far.
pub fn inborn_sickness(breakage: Fault) -> Option<Sickness> {
    match breakage {
        Fault::NewMacsCannotBoot => Some(Sickness::BootsHang),
        Fault::NewMacsCannotRun => Some(Sickness::RunnersNeverListen),
        Fault::NewMacsFailJobs => Some(Sickness::JobsFail),
        _ => None,
    }
}

pub fn strike(world: &mut World) -> Result<(), Broken> {
    people(world)?;
    controllers(world);
    macs(world);
    let World { env, github, aws, store, scheduler, scaler, image_broken_until, .. } = world;
    for away_until in [
        &mut github.away_until,
        &mut aws.away_until,
        &mut store.away_until,
        &mut scheduler.away_until,
    ] {
        if env.strikes(Fault::Outage, 600) {
            *away_until = env.after(5..=120);
        }
    }
    if env.strikes(Fault::ScalerRestarts, 300) {
        scaler.state = Default::default();
        scaler.clock = MachineClock::start(env);
        scaler.next_round = env.after(0..=120);
    } else if env.strikes(Fault::ClockJumps, 1000) {
        scaler.clock.change_system_time(env);
    }
    if env.strikes(Fault::MainBroken, 2000) {
        github.main_broken_until = env.after(120..=900);
    }
    if env.strikes(Fault::ImageBroken, 8000) {
        *image_broken_until = env.after(300..=1500);
    }
    for set in github.sets.values_mut() {
        if env.strikes(Fault::StaleCount, 4000) {
            set.add_phantoms(env.rng.u32(1..=4));
        }
    }
    Ok(())
}

fn macs(World { env, macs, github, image, .. }: &mut World) {
    let everyone = env.strikes(Fault::AllMacsCutOff, 900).then(|| env.after(30..=400));
    for mac in macs.iter_mut() {
        let name = mac.name.clone();
        let away = env.strikes(Fault::MacCutOff, 500).then(|| env.after(0..=300)).or(everyone);
        if let Some(until) = away {
            env.say(format_args!("{name} is cut off until {until}"));
            mac.disconnect(env.now + PING);
            mac.away_until = until;
        } else if env.strikes(Fault::MacLosesPower, 2000) {
            env.say(format_args!("{name} loses power"));
            mac.lose_power(github, env);
            mac.down_until = Some(env.after(30..=400));
        } else if env.strikes(Fault::TarterRestarts, 600) {
            env.say(format_args!("the tarter of {name} stops"));
            mac.disconnect(env.now);
            let longest = if env.rng.bool() { 5 } else { 300 };
            mac.down_until = mac.down_until.max(Some(env.after(1..=longest)));
        }
        for (fault, sickness) in SICKNESSES {
            if mac.illness.is_none() && env.strikes(fault, 6000) {
                let until = env.after(300..=1500);
                env.say(format_args!("{name} is sick until {until}: {sickness:?}"));
                mac.illness = Some((sickness, until));
            }
        }
    }
    if let Some(original) = macs.first().map(|mac| mac.name.clone())
        && macs.iter().all(|mac| mac.clone_until.is_none())
        && env.strikes(Fault::MacCloned, 3000)
    {
        env.cloned = Some(original.clone());
        let mut clone = Mac::new(original, image, CapacityType::Owned, env);
        clone.clone_until = Some(env.after(60..=600));
        macs.push(clone);
    }
}

/// People push commits, cancel jobs, drain nodes, hold VMs and change the fleet.
fn people(world: &mut World) -> Result<(), Broken> {
    let World { env, github, aws, leaders, .. } = world;
    if env.happens(35)
        && let Some(label) = env.rng.choice(Vec::from_iter(github.layout.labels()))
    {
        github.push(&label.parse().map_err(|error: Invalid| error.to_string())?, env);
    }
    if env.happens(github.layout.cancels_every) {
        github.cancel_queued(env);
    }
    // A new template would be a new set-up, with two hosts of its own to cost.
    if env.happens(500) && aws.breakage.is_none() {
        aws.change_ami(env.rng.u8(..4) > 0).map_err(|error| error.to_string())?;
    }
    let Some(leader) = leaders.last_mut().filter(|leader| leader.is_awake(env)) else {
        return Ok(());
    };
    let now = leader.now(env);
    if env.happens(80)
        && let Some(node) = env.rng.choice(leader.cluster.watched_nodes().keys()).cloned()
    {
        let admission = if env.rng.u8(..3) == 0 { Admission::Draining } else { Admission::Open };
        leader.cluster.set_admission(&node, admission, false, now).ok();
    }
    if env.happens(120) {
        let pool = env.rng.choice(&leader.cluster.fleet().pools).filter(|_| env.rng.bool());
        let (pool, repository) = (pool.map(|pool| pool.name.clone()), "acme/app".parse().ok());
        let repository = repository.filter(|_| pool.is_none() || env.rng.bool());
        let length = Duration::from_secs(env.rng.u64(30..600));
        let by = "operator".parse().map_err(|error: Invalid| error.to_string())?;
        leader.cluster.hold(&by, pool, repository, length, now).ok();
    }
    if env.happens(400)
        && let Some(id) =
            env.rng.choice(Vec::from_iter(leader.cluster.holds().map(|hold| hold.id.clone())))
    {
        leader.cluster.unhold(&id, "an operator ended it", now);
    }
    if env.happens(400) {
        leader.cluster.apply(github.layout.fleet(env)?, now);
    }
    Ok(())
}

fn controllers(world: &mut World) {
    let World { env, leaders, store, takeover, .. } = world;
    let Some(leader) = leaders.last_mut().filter(|_| takeover.is_none()) else { return };
    if env.strikes(Fault::LeaderKilled, 400) {
        env.say(format_args!("term {} is killed", leader.term));
        // A large change takes several transactions, so any first part may be all that is stored.
        if let Some(Entry { records, .. }) =
            leader.cluster.journal.front().filter(|_| env.now >= store.away_until)
        {
            store.commit(
                leader.term,
                records.get(..env.rng.usize(..=records.len())).unwrap_or_default(),
                env,
            );
        }
        leader.is_deposed = true;
    } else if env.strikes(Fault::LeaderPaused, 500) {
        leader.paused_until = env.after(10..=200);
        env.say(format_args!("term {} is paused until {}", leader.term, leader.paused_until));
    } else if env.strikes(Fault::LeaderCutFromStore, 500) {
        leader.cut_from_store_until = env.after(10..=100);
        env.say(format_args!(
            "term {} is cut from the store until {}",
            leader.term, leader.cut_from_store_until
        ));
    } else {
        if env.strikes(Fault::ClockJumps, 1000) {
            leader.clock.change_system_time(env);
        }
        return;
    }
    *takeover = Some(if env.happens(5) { env.after(60..=300) } else { env.after(1..=10) });
}

pub fn end(world: &mut World) {
    world.env.is_stormy = false;
    if world.aws.breakage.take().is_some() {
        let rented = world.macs.iter_mut().filter(|mac| mac.name.as_str().starts_with("i-"));
        rented.for_each(|mac| mac.illness = None);
    }
    world.env.say(format_args!("the faults end"));
}

/// What an operator would then do: open the nodes that they drained, and resume what has halted.
pub fn mend(World { leaders, env, .. }: &mut World) {
    let Some(leader) = leaders.last_mut() else { return };
    let now = leader.now(env);
    let nodes = leader.cluster.watched_nodes().values();
    let closed = nodes.filter(|node| node.admission != Admission::Open);
    for name in Vec::from_iter(closed.map(|node| node.name.clone())) {
        leader.cluster.set_admission(&name, Admission::Open, false, now).ok();
    }
    let stopped = leader.cluster.groups().filter(|group| group.is_halted());
    for name in Vec::from_iter(stopped.map(|group| group.settings.name.clone())) {
        leader.cluster.act_on_ami_rollout(&name, RolloutAction::Resume, now).ok();
    }
}
