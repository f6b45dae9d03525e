//! A scaler that is paused with calls pending, and makes them long after another has taken over.
//!
//! Its clock stands still meanwhile, so its own check for a stale survey holds back no call.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tartfleet_model::host::{HostInventory, HostState::*, Intent, ScalingPlan};
use tartfleet_model::job::PastJob;
use tartfleet_model::view::EventKind;
use tartfleet_proto::{Error, Mirrored};
use tartfleet_scaler::Controller;
use tartfleet_sim::aws::Gate;

use crate::{session::Session, world::*};

/// The controller, as a scaler has it that sleeps between storing its plan and calling AWS.
struct Sleeper<'a, F> {
    world: &'a mut World,
    /// What happens while it sleeps. `None` once it has woken.
    meanwhile: Option<F>,
    has_planned: bool,
    mirrored: Mirrored,
}

impl<F: AsyncFnOnce(&mut World)> Controller for Sleeper<'_, F> {
    async fn intend(
        &mut self,
        intents: &[Intent],
        plan: Option<&ScalingPlan>,
    ) -> Result<HostInventory, Error> {
        if self.meanwhile.is_none() {
            return Err(Error::Unreachable("its term has ended".into()));
        }
        self.has_planned |= plan.is_some();
        let mut session = Session::new(&mut self.world.ci);
        let inventory = session.intend(intents, plan).await;
        self.mirrored = session.mirrored;
        inventory
    }

    async fn past_jobs(&mut self, cursor: u64) -> Result<(Vec<PastJob>, u64), Error> {
        Session::new(&mut self.world.ci).past_jobs(cursor).await
    }

    fn mirrored(&self) -> &Mirrored {
        &self.mirrored
    }

    async fn while_active<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        if let Some(meanwhile) = self.meanwhile.take_if(|_| self.has_planned) {
            meanwhile(self.world).await;
        }
        Ok(work.await)
    }
}

/// Runs until the scaler asks for `action`, which does not reach AWS.
async fn run_up_to(world: &mut World, action: &'static str) {
    let asked = Arc::new(AtomicBool::new(false));
    let seen = asked.clone();
    world.aws.on_call(move |call, _| {
        seen.fetch_or(call.action == action, Ordering::SeqCst);
        if call.action == action { Gate::Drop } else { Gate::Go }
    });
    world.until(hours(30), |_| asked.load(Ordering::SeqCst)).await;
    world.aws.on_call(|_, _| Gate::Go);
}

/// Pauses the scaler just before `action`, while another lives through `meanwhile`. Returns what
/// it asks of AWS on waking.
async fn pause_before(
    world: &mut World,
    action: &'static str,
    meanwhile: impl AsyncFnOnce(&mut World),
) -> Vec<String> {
    run_up_to(world, action).await;
    let (mut old, then, mut earlier) = (world.restart_scaler(), world.ci.now, 0);
    let meanwhile = Some(async |world: &mut World| {
        meanwhile(world).await;
        earlier = world.aws.records().calls.len();
    });
    old.round(
        &mut Sleeper { world, meanwhile, has_planned: false, mirrored: Mirrored::default() },
        || then,
    )
    .await
    .ok();
    world.aws.records().calls[earlier..].iter().map(|call| call.action.clone()).collect()
}

async fn start_job(world: &mut World) {
    world.ci.queue_jobs("small", 1, hours(6));
    world.until(hours(4), |world| world.ci.github.running.len() == 1).await;
}

/// With no more demand the job ends in peace, and nothing is left at AWS or in the store.
async fn assert_winds_down(mut world: World) {
    world.set("");
    world.until(hours(30), |world| world.rented() == 0 && world.hosts().is_empty()).await;
    assert_eq!((world.ci.github.running.len(), world.ci.github.queued.len()), (0, 0));
    assert_eq!(world.aws.records().desired(EAST, "macs"), Some(0));
}

#[tokio::test]
async fn a_purchase_that_its_successor_has_made_buys_nothing() {
    let mut world = World::new("min_hosts: 1").await;
    assert_eq!(pause_before(&mut world, "AllocateHosts", start_job).await, ["AllocateHosts"]);
    assert_eq!(world.bought(EAST), 1);
    assert_winds_down(world).await;
}

#[tokio::test]
async fn a_purchase_that_its_successor_has_withdrawn_is_adopted_and_released() {
    let mut world = World::new("min_hosts: 1").await;
    let meanwhile = async |world: &mut World| {
        world.aws.set_stock(EAST, 0);
        world.until(minutes(5), |world| world.events(EventKind::Withdrawn) == 1).await;
        world.aws.set_stock(EAST, None);
        start_job(world).await;
    };
    pause_before(&mut world, "AllocateHosts", meanwhile).await;
    world.until(minutes(5), |world| world.events(EventKind::Adopted) == 1).await;
    assert_eq!(world.bought(EAST), 2);
    assert_winds_down(world).await;
}

#[tokio::test]
async fn an_old_desired_capacity_costs_no_instance() {
    let mut world = World::new("min_hosts: 1").await;
    let meanwhile = async |world: &mut World| {
        world.set("min_hosts: 3");
        world.ci.queue_jobs("large", 3, hours(6));
        world.until(hours(2), |world| world.ci.github.running.len() == 3).await;
    };
    pause_before(&mut world, "SetDesiredCapacity", meanwhile).await;
    assert_eq!(world.aws.records().desired(EAST, "macs"), Some(1));
    world.pass(minutes(5)).await;
    assert_eq!((world.aws.records().desired(EAST, "macs"), world.terminated()), (Some(3), 0));
    assert_winds_down(world).await;
}

#[tokio::test]
async fn a_termination_spares_the_next_instance_on_that_host() {
    let mut world = World::with_hosts(1, "").await;
    world.aws.schedule_event(world.node(0).as_str());
    let meanwhile = async |world: &mut World| {
        world.until(hours(6), |world| world.terminated() == 1 && world.count(Working) == 1).await;
        start_job(world).await;
    };
    let asked = pause_before(&mut world, "TerminateInstanceInAutoScalingGroup", meanwhile).await;
    assert_eq!(asked, ["DescribeAutoScalingGroups"]);
    assert_eq!((world.bought(EAST), world.terminated()), (1, 1));
    assert_winds_down(world).await;
}

#[tokio::test]
async fn letting_the_hook_go_spares_the_next_instance_that_it_holds() {
    let mut world = World::with_hosts(1, "").await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    let meanwhile = async |world: &mut World| {
        world.until(hours(6), |world| world.terminated() == 1 && world.count(Working) == 1).await;
        start_job(world).await;
        world.aws.replace_unhealthy(world.node(0).as_str());
    };
    let asked = pause_before(&mut world, "CompleteLifecycleAction", meanwhile).await;
    assert_eq!((asked, world.terminated()), (vec!["CompleteLifecycleAction".into()], 1));
    assert_winds_down(world).await;
}

#[tokio::test]
async fn a_release_takes_no_host_that_is_wanted_by_then() {
    for action in ["UngroupResources", "ReleaseHosts"] {
        let mut world = World::with_hosts(1, "").await;
        world.set("");
        assert_eq!(pause_before(&mut world, action, start_job).await, [action]);
        assert_eq!((world.bought(EAST), world.rented(), world.count(Working)), (2, 1, 1));
        assert_winds_down(world).await;
    }
}

#[tokio::test]
async fn a_host_that_is_put_back_in_its_group_is_still_released() {
    let mut world = World::new("min_hosts: 1").await;
    let meanwhile = async |world: &mut World| {
        start_job(world).await;
        world.set("");
        run_up_to(world, "ReleaseHosts").await;
        world.idle(minutes(10));
        assert_eq!(world.aws.records().hosts[0].group, None);
    };
    pause_before(&mut world, "GroupResources", meanwhile).await;
    assert!(world.aws.records().hosts[0].group.is_some());
    assert_winds_down(world).await;
}
