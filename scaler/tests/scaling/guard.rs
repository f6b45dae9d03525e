//! Money is spent only against evidence that a group's set-up works.

use std::time::Duration;

use tartfleet_model::host::{HostState::*, Intent};
use tartfleet_model::rollout::RolloutAction;
use tartfleet_sim::aws::Ending;

use crate::world::*;

const KMS: &str =
    "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state";

fn doom(world: &World, after: Duration, reason: Option<&str>) {
    world.aws.end_instances(EAST, "macs", Some(Ending { after, reason: reason.map(Into::into) }));
}

/// Breaks a set-up, with all that `status` then has to say.
async fn costs_two_hosts_at_most(break_it: impl Fn(&mut World), words: &[&str]) {
    for (settings, jobs) in [("max_hosts: 40", 60), ("max_hosts: 40, min_hosts: 10", 0)] {
        let mut world = World::untried(settings).await;
        break_it(&mut world);
        world.ci.queue_jobs("small", jobs, hours(3));
        world.pass(hours(7)).await;
        let problems = world.problems();
        assert!(words.iter().all(|word| problems.contains(word)), "{settings}: {problems}");
        world.pass(hours(48)).await;
        assert!(world.bought(EAST) <= 2, "{settings}: bought {}", world.bought(EAST));
        assert_eq!(world.rented(), 0, "{settings}");
        assert!(world.problems().contains("It has no host"), "{settings}: {}", world.problems());
    }
}

#[tokio::test]
async fn instances_that_ec2_terminates_before_they_are_seen() {
    let words = ["times in a row", KMS, "Its 2 hosts cost 72.00 a day"];
    costs_two_hosts_at_most(|world| doom(world, Duration::ZERO, Some(KMS)), &words).await;
}

#[tokio::test]
async fn instances_that_fail_their_health_check_while_they_boot() {
    let words = ["AWS has ended its instance", "in response to an EC2 health check"];
    costs_two_hosts_at_most(|world| doom(world, minutes(5), None), &words).await;
}

#[tokio::test]
async fn nodes_that_never_join() {
    let words = ["2 times in a row", "its node has not joined", "firmware boots macOS up to 26.1"];
    costs_two_hosts_at_most(|world| world.aws.set_ami(EAST, "macs", MUTE_AMI), &words).await;
}

#[tokio::test]
async fn nodes_whose_pull_stalls() {
    let words = ["2 times in a row", "its node is pulling xcode: 3% of 60.0 GB"];
    costs_two_hosts_at_most(|world| world.pull = (hours(1), 3), &words).await;
}

#[tokio::test]
async fn launches_that_fail() {
    let fail = |world: &mut World| {
        world.aws.fail_launches(EAST, "macs", Some("The image id does not exist"))
    };
    costs_two_hosts_at_most(fail, &["AWS says: The image id does not exist"]).await;
}

#[tokio::test]
async fn hosts_that_cannot_be_grouped() {
    let words = ["2 times in a row", "allow resource-groups:GroupResources"];
    costs_two_hosts_at_most(|world| world.aws.deny(EAST, &["GroupResources"]), &words).await;
}

#[tokio::test]
async fn nodes_that_fail_every_job_are_not_bought_day_after_day() {
    let mut world = World::untried("max_hosts: 40").await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    for _ in 0..3 {
        world.ci.queue_jobs("small", 30, minutes(5));
        world.pass(hours(30)).await;
    }
    assert_eq!((world.bought(EAST), world.rented()), (2, 0));
    assert!(world.problems().contains("no job passed on it"), "{}", world.problems());
}

#[tokio::test]
async fn a_failure_is_shown_at_once_in_awss_words() {
    let mut world = World::untried("min_hosts: 1").await;
    doom(&world, Duration::ZERO, Some(KMS));
    world.until(minutes(6), |world| world.problems().contains(KMS)).await;
}

#[tokio::test]
async fn a_set_up_that_worked_stops_too_when_its_instances_begin_to_die_young() {
    for lifetime in [2, 20, 90] {
        let mut world = World::new("max_hosts: 40").await;
        doom(&world, minutes(lifetime), None);
        for _ in 0..12 {
            world.keep_busy(1);
            world.pass(hours(1)).await;
        }
        assert!(world.bought(EAST) <= 2, "{lifetime}: bought {}", world.bought(EAST));
    }
}

#[tokio::test]
async fn an_untried_group_buys_one_at_a_time_until_a_job_passes() {
    let mut world = World::untried("").await;
    world.ci.queue_jobs("small", 16, minutes(40));
    world.pass(minutes(10)).await;
    assert_eq!((world.bought(EAST), world.problems()), (1, String::new()));
    assert!(world.blockers().contains("its set-up is untried"), "{}", world.blockers());
    world.until(hours(1), |world| world.count(Working) == 2).await;
    world.pass(minutes(10)).await;
    let buy = Intent::Buy { group: world.hosts()[0].group.clone(), why: "demand".into() };
    assert_eq!((world.ci.cluster.submit_intents(&[buy], world.ci.now), world.bought(EAST)), (1, 2));
    world.until(minutes(20), |world| !world.ci.github.finished.is_empty()).await;
    world.until(minutes(2), |world| world.bought(EAST) > 3).await;
}

#[tokio::test]
async fn a_minimum_waits_for_a_job_or_an_operators_word() {
    let mut world = World::untried("min_hosts: 6").await;
    world.pass(hours(5)).await;
    assert_eq!((world.bought(EAST), world.count(Working)), (2, 2));
    assert!(world.plan().contains("until a job passes"));
    world.steer(RolloutAction::Promote);
    world.until(minutes(30), |world| world.count(Working) == 6).await;
}

#[tokio::test]
async fn a_stopped_group_heals_by_itself_on_the_hosts_that_it_has_paid_for() {
    let mut world = World::untried("").await;
    doom(&world, Duration::ZERO, Some(KMS));
    world.ci.queue_jobs("small", 40, minutes(30));
    world.until(hours(2), |world| world.problems().contains("2 times in a row")).await;
    world.aws.end_instances(EAST, "macs", None);
    world.until(hours(7), |world| world.bought(EAST) > 2).await;
    world.until(hours(1), |world| world.problems().is_empty()).await;
}

#[tokio::test]
async fn one_bad_host_among_good_ones_holds_a_group_back_only_until_a_job_passes() {
    let mut world = World::new("min_hosts: 4").await;
    world.until(minutes(10), |world| world.count(Booting) == 4).await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    world.until(minutes(30), |world| world.count(Working) == 3).await;
    world.set("min_hosts: 9");
    world.pass(minutes(2)).await;
    assert_eq!(world.bought(EAST), 5);
    world.ci.queue_jobs("small", 1, minutes(1));
    world.until(minutes(4), |world| world.bought(EAST) == 9).await;
}

#[tokio::test]
async fn old_nodes_that_die_never_stop_a_group() {
    let mut world = World::with_hosts(3, "").await;
    world.pass(hours(3)).await;
    (0..3).for_each(|host| world.aws.replace_unhealthy(world.node(host).as_str()));
    world.until(minutes(30), |world| world.count(Scrubbing) == 3).await;
    world.ci.queue_jobs("small", 1, minutes(5));
    world.until(hours(1), |world| world.ci.github.finished.len() == 1).await;
}

#[tokio::test]
async fn a_first_instance_that_fails_is_left_to_be_looked_at_until_a_resume() {
    let mut world = World::untried("min_hosts: 1").await;
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.pass(minutes(30)).await;
    let views = world.ci.cluster.host_views(false, world.ci.now);
    assert_eq!(views[0].startup.as_deref(), Some("its node has not joined"));
    world.pass(hours(12)).await;
    assert_eq!((world.terminated(), world.bought(EAST)), (0, 1));
    world.steer(RolloutAction::Resume);
    world.until(minutes(5), |world| world.terminated() == 1).await;
}

#[tokio::test]
async fn a_mended_ami_gets_the_failed_hosts_working_in_minutes() {
    let mut world = World::untried("min_hosts: 2").await;
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.until(hours(4), |world| world.problems().contains("2 times in a row")).await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.until(minutes(30), |world| world.count(Working) == 2).await;
    assert_eq!((world.bought(EAST), world.terminated(), world.problems()), (2, 0, String::new()));
}

#[tokio::test]
async fn a_fleet_that_is_cut_off_for_long_is_not_bought_again() {
    let mut world = World::with_hosts(5, "max_hosts: 40").await;
    world.pass(hours(3)).await;
    world.ci.queue_jobs("small", 40, hours(1));
    let end = world.ci.now + hours(20);
    let cut_off = |world: &mut World| {
        world.ci.macs.values_mut().for_each(|mac| mac.stream = None);
        world.ci.now >= end
    };
    world.until(hours(21), cut_off).await;
    assert!(world.bought(EAST) <= 7, "bought {}", world.bought(EAST));
}

#[tokio::test]
async fn a_halted_group_keeps_what_recent_demand_needs_and_sheds_the_rest() {
    let mut world = World::with_hosts(9, "").await;
    world.ci.queue_jobs("small", 6, hours(1));
    world.pass(hours(2)).await;
    world.change_template(MUTE_AMI);
    world.until(hours(8), |world| world.rollout().rollout.is_halted()).await;
    world.set("");
    world.pass(hours(30)).await;
    world.restart_scaler();
    world.pass(hours(2)).await;
    assert_eq!((world.rented(), world.count(Working)), (3, 3));
    assert!(world.problems().contains("Its 3 hosts cost 116.48 a day"), "{}", world.problems());
    world.until(hours(4 * 24), |world| world.rented() == 0).await;
}

#[tokio::test]
async fn a_job_on_a_swapped_node_does_not_show_that_a_launch_would_work() {
    let mut world = World::with_hosts(1, "").await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    doom(&world, Duration::ZERO, Some(KMS));
    world.until(minutes(30), |world| world.rollout().up_to_date == 1).await;
    world.work(2, minutes(20)).await;
    world.set("min_hosts: 10");
    world.work(2, hours(3)).await;
    assert_eq!(world.bought(EAST), 3);
}

#[tokio::test]
async fn nodes_that_turn_out_too_small_for_the_waiting_job_are_bought_once() {
    let mut world = World::new("").await;
    world.most_cpu = 8;
    world.ci.queue_jobs("large", 1, hours(1));
    world.pass(hours(27)).await;
    assert_eq!((world.bought(EAST), world.rented()), (1, 0));
    assert!(world.problems().contains("large"), "{}", world.problems());
}

#[tokio::test]
async fn a_halt_ends_when_the_node_that_caused_it_comes_into_service() {
    let mut world = World::with_hosts(1, "").await;
    world.change_template(NEW_AMI);
    world.until(minutes(30), |world| world.count(Scrubbing) == 1).await;
    world.pull = (hours(1), 0);
    world.until(hours(7), |world| world.rollout().rollout.is_halted()).await;
    world.pull = (minutes(1), 100);
    world.until(minutes(5), |world| world.problems().is_empty()).await;
}

#[tokio::test]
async fn a_red_job_now_and_then_stops_no_new_group() {
    let mut world = World::untried("").await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    for day in 1..=3 {
        world.ci.queue_jobs("small", 1, minutes(5));
        world
            .until(hours(26), |world| world.ci.github.finished.len() == day && world.rented() == 0)
            .await;
    }
}

#[tokio::test]
async fn a_fix_that_does_not_work_is_tried_on_the_paid_hosts_and_left_to_be_looked_at() {
    let mut world = World::untried("").await;
    world.pull = (hours(1), 0);
    world.ci.queue_jobs("small", 30, hours(1));
    world.until(hours(4), |world| world.problems().contains("2 times in a row")).await;
    assert!(world.blockers().contains("2 times in a row"), "{}", world.blockers());
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.pass(hours(4)).await;
    assert_eq!((world.bought(EAST), world.swapped(), world.terminated()), (2, 2, 0));
}

#[tokio::test]
async fn no_job_is_promised_a_host_of_a_group_that_has_stopped() {
    let mut world = World::untried("").await;
    doom(&world, Duration::ZERO, Some(KMS));
    world.ci.queue_jobs("small", 1, hours(1));
    world.until(hours(2), |world| world.problems().contains("2 times in a row")).await;
    assert!(world.blockers().contains(KMS), "{}", world.blockers());
    assert_eq!(world.why().estimated_start, None);
    world.until(hours(1), |world| world.plan().contains("jobs wait, but it may buy none")).await;
}
