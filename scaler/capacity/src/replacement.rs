//! Replacing the instance of a host that stays: for repair, or for a new launch template.
//!
//! The instance is drained, and then gets a new root volume if only its AMI is out of date.
//! Otherwise it is terminated, and its successor waits hours for the same host to be scrubbed.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::base::{HostName, count};
use tartfleet_model::host::{DisruptionReason, Host, HostState, Intent};
use tartfleet_model::rollout::Stage;

use crate::{
    Decision, Lifecycle,
    group_state::{Availability, GroupState, Member},
};

/// Closer than this to a scheduled event, a host is drained however many others are.
const EVENT_IS_NEAR: Duration = Duration::from_hours(48);

/// Hosts that are `going` are left alone, unless AWS is already terminating their instance.
/// `forecast` is how many hosts are expected to stay all through the next day.
pub fn replace_instances(
    group: &GroupState,
    going: &BTreeSet<&HostName>,
    jobs_wait: bool,
    forecast: u32,
    decision: &mut Decision,
) {
    let is_out = |member: &&Member| match member.availability {
        Availability::Coming(_) => member.host.state != HostState::Buying,
        Availability::Spent => is_replaced_by_purchase(member, group),
        availability => matches!(availability, Availability::Ailing | Availability::Late),
    };
    let budget = group.settings.max_unavailable.unwrap_or((count(&group.members) / 10).max(1));
    let mut allowed = budget.saturating_sub(count(group.members.iter().filter(is_out)));
    let mut untouched = Vec::new();
    for member @ Member { host, .. } in &group.members {
        let (name, title) = (host.name.clone(), host.title());
        let is_going = going.contains(&host.name);
        let for_repair =
            host.departure.filter(|departure| *departure != DisruptionReason::Unneeded);
        match (
            host.state,
            for_repair,
            ailment(member, group, allowed > 0 && group.group.may_launch(group.now)),
        ) {
            (HostState::Swapping | HostState::Terminating | HostState::Releasing, ..) => {}
            (HostState::Drained, ..) if is_going => {}
            (_, _, Some(departure))
                if supersedes(departure, host)
                    && (!is_going || departure == DisruptionReason::Evicted) =>
            {
                allowed = allowed.saturating_sub(1);
                drain(host, departure, decision);
            }
            _ if is_going => {}
            (HostState::Draining | HostState::Drained, Some(departure), _)
                if has_passed(departure, member, group) =>
            {
                decision.intend(
                    Intent::Keep { host: name },
                    format!("take back {title}: it need not go after all"),
                );
            }
            (HostState::Drained, ..)
                if let Some(ami) =
                    group.survey.and_then(|survey| survey.swap_for(host, group.group)) =>
            {
                let step = format!("give the instance on {title} a root volume from {ami}");
                decision.intend(Intent::Swap { host: name, ami: ami.clone() }, step);
            }
            (HostState::Drained, Some(departure), _) => {
                let step = format!("terminate the instance on {title}: {departure}");
                decision.intend(Intent::Terminate { host: name }, step);
            }
            _ => untouched.push(member),
        }
    }
    // The youngest first, as the oldest are the likeliest to go by themselves.
    let outdated = untouched
        .iter()
        .rev()
        .filter(|member| member.availability == Availability::Serving && member.host.is_outdated());
    // A host that can take no new instance must be released. It first works through its paid day,
    // and waits until the last such host has a replacement in service.
    let serving =
        count(group.members.iter().filter(|member| member.availability == Availability::Serving));
    let is_whole = serving == group.rented() && serving >= group.bounds.lasting.max(forecast);
    let outdated = outdated.filter(|Member { host, .. }| {
        group.survey.is_none_or(|survey| !survey.rules_out(host))
            || (is_whole && host.is_releasable(group.now))
    });
    for Member { host, .. } in
        outdated.take(allowed.min(to_replace(group, jobs_wait, forecast)) as usize)
    {
        drain(host, DisruptionReason::Outdated, decision);
    }
}

/// Whether a host is leaving for good although it is wanted, so that another has to be bought.
fn is_replaced_by_purchase(Member { host, .. }: &Member, group: &GroupState) -> bool {
    match host.departure {
        Some(DisruptionReason::Maintenance | DisruptionReason::Retired) => true,
        Some(DisruptionReason::Outdated) => {
            group.survey.is_some_and(|survey| survey.rules_out(host))
        }
        _ => false,
    }
}

fn drain(host: &Host, departure: DisruptionReason, decision: &mut Decision) {
    let step = format!("drain {}: {departure}", host.title());
    decision.intend(Intent::Drain { host: host.name.clone(), departure }, step);
}

/// Whether this reason to drain should replace the one that the host already has, if any.
fn supersedes(departure: DisruptionReason, host: &Host) -> bool {
    match host.departure {
        Some(DisruptionReason::Evicted) => false,
        Some(DisruptionReason::Unneeded) | None => true,
        Some(_) => departure == DisruptionReason::Evicted,
    }
}

/// Why a host's instance has to go, if it does. Some reasons wait until there is `budget`.
fn ailment(member: &Member, group: &GroupState, budget: bool) -> Option<DisruptionReason> {
    let (host, survey, now) = (member.host, group.survey?, group.now);
    let instance = survey.instance(&host.instance.as_ref()?.id);
    let is_faulty = survey.shows_faulty(host);
    let event = instance.and_then(|instance| instance.event);
    let is_overdue = member.availability == Availability::Ailing
        && host.is_overdue(group.settings.ready_timeout, now);
    // Its day is paid for, and whoever sets the group up can log in to see what went wrong.
    let is_kept_to_look_at = !group.group.evidence.has_had_node
        && group.group.has_on_trial(host)
        && !host.is_releasable(now);
    if instance.is_some_and(|instance| {
        matches!(instance.lifecycle, Lifecycle::Hooked | Lifecycle::Terminating)
    }) {
        Some(DisruptionReason::Evicted)
    } else if is_faulty || event.is_some_and(|at| budget || at.since(now) < EVENT_IS_NEAR) {
        let is_retiring = instance.is_some_and(|instance| instance.is_retiring);
        Some(if is_retiring { DisruptionReason::Retired } else { DisruptionReason::Maintenance })
    } else if group.group.rollout.condemns(host) {
        Some(DisruptionReason::FailingJobs)
    } else if is_overdue && !is_kept_to_look_at && (!group.many_ailing || member.is_past_hope(now))
    {
        Some(DisruptionReason::Unfit)
    } else {
        None
    }
}

/// Whether the reason for a drain no longer holds.
fn has_passed(departure: DisruptionReason, member: &Member, group: &GroupState) -> bool {
    match departure {
        DisruptionReason::Outdated => !member.host.is_outdated() || !may_roll(group),
        DisruptionReason::Unfit => member.host.unfit_since.is_none(),
        DisruptionReason::FailingJobs => {
            !member.host.is_outdated() && !group.group.rollout.is_halted()
        }
        DisruptionReason::Maintenance | DisruptionReason::Retired => {
            ailment(member, group, true).is_none()
        }
        DisruptionReason::Unneeded | DisruptionReason::Evicted => false,
    }
}

/// Whether an instance that is terminated now would get a successor.
fn may_roll(GroupState { group, survey, faults, now, .. }: &GroupState) -> bool {
    group.rollout.brake.is_none()
        && group.may_launch(*now)
        && faults.is_empty()
        && survey.is_some_and(|survey| survey.desired > survey.min_size)
}

/// How many outdated instances should be replaced now, budget aside.
fn to_replace(group: &GroupState, jobs_wait: bool, forecast: u32) -> u32 {
    let rollout = &group.group.rollout;
    let is_late = group.now.since(rollout.began) >= group.settings.replace_after;
    let is_new = |member: &&Member| match member.availability {
        Availability::Spent => member.host.departure == Some(DisruptionReason::Outdated),
        _ => {
            !member.host.is_outdated() || member.host.departure == Some(DisruptionReason::Outdated)
        }
    };
    let new = count(group.members.iter().filter(is_new));
    match rollout.stage {
        _ if !may_roll(group) || (jobs_wait && !is_late) => 0,
        Stage::Canary => u32::from(new == 0),
        Stage::Finishing if is_late => u32::MAX,
        // Any above that number will be released within the day, and come back new.
        Stage::Finishing => group.bounds.lasting.max(forecast).saturating_sub(new),
        Stage::Fetching | Stage::Testing | Stage::Staged | Stage::Half | Stage::Done => 0,
    }
}
