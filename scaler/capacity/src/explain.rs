//! What a group is waiting for and what is wrong with it, in words for `tartfleet plan`.

use std::time::Duration;

use tartfleet_model::base::brief;
use tartfleet_model::host::{Group, GroupPlan, HostState, Samples, ScalingPlan, Timings};
use tartfleet_model::rollout::Stage;
use tartfleet_model::view::Problem;

use crate::{
    Condition, Membership,
    availability::SCRUB_TIMEOUT,
    closed::aws_says,
    count,
    group_state::{Availability, GroupState, Member},
    need::Need,
    resize::Target,
};

/// A host is stuck if AWS takes this long over one step of its release.
const STUCK: Duration = Duration::from_hours(1);
/// The most lines of each kind, so that a large fleet's plan stays small.
const MAX_LINES: usize = 10;

pub fn add_to_plan(group: &GroupState, need: &Need, target: Target, plan: &mut ScalingPlan) {
    let (name, now) = (&group.settings.name, group.now);
    plan.steps.extend(waits(group, need, &target));
    if let Some(closed) = &group.closed {
        let what = format!("node group {name} buys nothing: {}", closed.why);
        match &closed.cure {
            Some(_) if !closed.is_brief => {
                plan.problems.push(Problem { what, cure: closed.cure.clone() })
            }
            _ => plan.steps.push(what),
        }
    }
    let troubles = group.members.iter().filter_map(|member| trouble(member, group));
    let troubles = troubles.take(MAX_LINES).chain(strays(group)).chain(set_up(group));
    plan.problems.extend(troubles.map(|(what, cure)| Problem {
        what: format!("node group {name}: {what}"),
        cure: Some(cure.into()),
    }));
    let draining = group.members.iter().filter(|member| member.host.state == HostState::Draining);
    plan.steps.extend(draining.take(MAX_LINES).map(|Member { host, .. }| {
        let why = host.departure.map(|reason| format!(": {reason}")).unwrap_or_default();
        format!(
            "wait for {} to be empty, for {} now{why}",
            host.title(),
            brief(now.since(host.since))
        )
    }));
    plan.groups.push(GroupPlan {
        name: name.clone(),
        hosts: count(&group.members),
        wanted: target.hosts,
        why: target.why,
        min_hosts: group.bounds.min,
        max_hosts: group.bounds.max,
        times: times(group.group),
    });
}

fn times(group: &Group) -> String {
    let Timings { ready, scrub, swap } = &group.timings;
    let tell = |step, samples: &Samples, time| match samples.0.len() {
        0 => format!("{step} is assumed to take {}", brief(time)),
        1 => format!("{step} took {} the one time", brief(time)),
        many => format!("{step} takes {}, going by the last {many}", brief(time)),
    };
    let times = [
        Some(tell("a new host", ready, group.ready_after())),
        Some(tell("a scrub", scrub, group.scrub_time())),
        swap.median().map(|time| tell("a root volume swap", swap, time)),
    ];
    Vec::from_iter(times.into_iter().flatten()).join("; ")
}

fn waits(group: &GroupState, need: &Need, target: &Target) -> Vec<String> {
    let GroupState { members, settings, now, .. } = group;
    let (name, mut waits) = (&settings.name, Vec::new());
    let coming = members.iter().filter_map(|member| {
        if let Availability::Coming(at) = member.availability { Some(at) } else { None }
    });
    if let Some(first) = coming.clone().min() {
        let when = brief(first.since(*now));
        waits.push(format!(
            "wait for {} of {name} on their way; the first is due in {when}",
            count(coming)
        ));
    }
    if group.is_held_by_doubt && group.closed.is_none() && group.rented() < target.hosts {
        waits.push(format!("buy few for {name}: {}", group.binding_limit()));
    }
    let launching =
        count(members.iter().filter(|member| member.host.state == HostState::Launching));
    if let Some(most) =
        group.survey.and_then(|survey| survey.launches_at_once).filter(|most| launching > *most)
    {
        waits.push(format!(
            "launch {most} of {name} at a time, as AWS loads a region's new volumes at 5,000 MiB/s in all"
        ));
    }
    let young =
        members.iter().filter_map(|member| member.host.releasable_from().filter(|from| from > now));
    let unneeded = count(members).saturating_sub(target.hosts).min(count(young.clone()));
    if let Some(first) = young.min().filter(|_| unneeded > 0) {
        let when = brief(first.since(*now));
        waits.push(format!(
            "keep {unneeded} of {name} that are paid for; the first can be released in {when}"
        ));
    }
    let (rollout, outdated) =
        (&group.group.rollout, count(members.iter().filter(|member| member.host.is_outdated())));
    let left = (rollout.began + settings.replace_after).since(*now);
    match rollout.stage {
        _ if rollout.brake.is_some() || outdated == 0 => {}
        _ if need.jobs_wait && !left.is_zero() => {
            waits.push(format!(
                "replace none of {name} while runners wait, for up to {} more",
                brief(left)
            ));
        }
        Stage::Canary => waits
            .push(format!("keep {outdated} of {name} outdated until a canary has proved itself")),
        _ if left.is_zero() => {}
        _ => waits.push(format!(
            "give {outdated} outdated of {name} {} more to be released by themselves",
            brief(left)
        )),
    }
    waits
}

/// Returns what is wrong with a host, and how to cure it.
fn trouble(
    Member { host, node, availability, .. }: &Member,
    group: &GroupState,
) -> Option<(String, &'static str)> {
    use HostState::*;
    let (title, lasted) = (host.title(), group.now.since(host.since));
    let is_foreign = host.allocation.as_ref().is_some_and(|allocation| !allocation.ours);
    let is_new = host.served.is_none() || group.group.has_on_trial(host);
    let has_recovered = node.is_some() && host.unfit_since.is_none();
    let stuck =
        || (format!("{title} has been {} for {}", host.state, brief(lasted)), "look at it in EC2");
    Some(match host.state {
        _ if is_foreign => (
            format!("{title} was not bought by this cluster, so it is used and never released"),
            "to hand it over, give it the tags of a host that was; if AWS allocates, set ec2.auto_allocate",
        ),
        _ if *availability == Availability::Cordoned && host.is_releasable(group.now) => (
            format!("{title} is paid for and kept, as its node is cordoned"),
            "run `tartfleet uncordon NODE`",
        ),
        Draining if host.unheard_since.is_some() => (
            format!(
                "{title} was adopted and its node has not reported, so it is kept in case it has a job"
            ),
            "reconnect its node, or terminate the instance in EC2; otherwise it goes after 5 days",
        ),
        Draining if node.is_none() && lasted >= STUCK => (
            format!(
                "{title} has no node, but one that joined by token may be running on it, or a job that GitHub still shows"
            ),
            "remove that node, and have instances join as instances; or terminate the instance in EC2",
        ),
        _ if let Some(why) = host.failure.as_ref().filter(|_| is_new && !has_recovered) => {
            let aws_says = aws_says(group.group, host.launched.unwrap_or(host.since));
            let seen = host.id().zip(group.survey).and_then(|(id, survey)| survey.host(id));
            let boots = seen
                .filter(|seen| node.is_none() && host.instance.is_some() && !seen.boots.is_empty());
            let boots = boots
                .map(|host| format!(". Its firmware boots macOS up to {}", host.boots.join(", ")));
            (
                format!(
                    "{title} has failed to serve: {why}{aws_says}{}",
                    boots.unwrap_or_default()
                ),
                match host.launched {
                    Some(_) => {
                        "run `tartfleet-scaler doctor`, and read the first boot's log as deploy/aws/README.md says"
                    }
                    None => {
                        "run `tartfleet-scaler doctor`, and see the Auto Scaling group's activity"
                    }
                },
            )
        }
        Terminating | Releasing if lasted >= STUCK => stuck(),
        Buying | Launching if *availability == Availability::Ailing => stuck(),
        Scrubbing
            if *availability == Availability::Spent
                && lasted >= SCRUB_TIMEOUT
                && !host.rates.is_billed() =>
        {
            stuck()
        }
        _ => return None,
    })
}

/// Empty hosts that would take the group's instances, and that we may not release.
fn strays(group: &GroupState) -> impl Iterator<Item = (String, &'static str)> {
    let hosts = group.survey.into_iter().flat_map(|survey| &survey.hosts);
    let idle = hosts.filter(|host| {
        host.membership == Membership::Member
            && host.instances.is_empty()
            && host.condition == Condition::Available
    });
    let unknown =
        idle.filter(|seen| group.members.iter().all(|member| member.host.id() != Some(&seen.id)));
    unknown.take(MAX_LINES).map(|seen| {
        let what = format!("{} is empty and billed, and is not provably this cluster's", seen.id);
        (
            what,
            "release it, or hand it over by giving it the tags of a host that this cluster bought",
        )
    })
}

fn set_up(group: &GroupState) -> impl Iterator<Item = (String, &'static str)> {
    let survey = group.survey.filter(|survey| survey.faults.is_empty());
    let min_size = survey.map(|survey| survey.min_size).filter(|size| *size > 0).map(|min_size| {
        let what = format!(
            "its Auto Scaling group's minimum of {min_size} keeps instances from being replaced"
        );
        (what, "set that to 0, and use min_hosts")
    });
    let hook = survey.filter(|survey| !survey.has_hook).map(|_| {
        let what = "it has no terminate hook, so a failed health check would kill jobs";
        (what.into(), "give its Auto Scaling group one named tartfleet")
    });
    min_size.into_iter().chain(hook)
}
