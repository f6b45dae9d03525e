//! Bringing a group to the size that it should have.
//!
//! Only a release saves money, so only hosts that can be released are given up. The rest work on.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::base::{HostName, PoolName, brief, count};
use tartfleet_model::host::{DisruptionReason, Forecast, HostState, Intent};

use crate::{
    Decision, ScalerState, Snapshot,
    group_state::{Availability, GroupState, Member, staying},
    need::Need,
    prediction::Share,
};

/// A host that is to go is given little work for this long before it can be released.
pub const WIND_DOWN: Duration = Duration::from_mins(15);

pub struct Target {
    /// How many hosts to hold on to, and why.
    pub hosts: u32,
    pub why: String,
    /// How many to buy, and why.
    pub to_buy: u32,
    pub cause: String,
}

pub fn target(
    group: &GroupState,
    need: &Need,
    share: &Share,
    forecast: Option<&Forecast>,
    snapshot: &Snapshot,
    state: &mut ScalerState,
) -> Target {
    let scaling = &snapshot.inventory.scaling;
    let GroupState { bounds, now, .. } = group;
    let (peak, is_known) = state.peak(&group.id, need.hosts, scaling.shrink_after, *now);
    let lately = brief(scaling.shrink_after);
    let min = bounds.min.max(group.survey.map_or(0, |survey| survey.min_size));
    let when = |holds: bool| if holds { group.rented() } else { 0 };
    // If two reasons call for the same number of hosts, the later one is shown.
    let reasons = [
        (when(!is_known), format!("demand has not yet been watched for {lately}")),
        (
            kept_while_halted(group, forecast, snapshot, state),
            "it could not buy them again, and recent or coming demand needs them".into(),
        ),
        (bounds.worth_keeping, "its schedule wants them back too soon for a release to pay".into()),
        (peak, format!("they were needed within the last {lately}")),
        (share.keep, "the forecast says that they are worth their rent".into()),
        (min, "that is its minimum".into()),
        (need.hosts, "runners, warm targets and reserves need that many".into()),
    ];
    let (mut hosts, mut why) =
        reasons.into_iter().max_by_key(|(hosts, _)| *hosts).unwrap_or_default();
    if hosts == 0 {
        why = match need.jobs_wait && group.closed.is_some() {
            true => "jobs wait, but it may buy none".into(),
            false => "nothing needs one".into(),
        };
    } else if hosts > bounds.max {
        let why_not_more = match group {
            GroupState { group, .. } if group.removed => "it has been removed",
            GroupState { is_over_budget: true, .. } => "monthly_budget is spent",
            _ => "that is its maximum",
        };
        hosts = bounds.max;
        why = why_not_more.into();
    }
    // An ailing host is still paid for, and is repaired and not replaced by a purchase.
    let lacking = min.saturating_sub(staying(&group.members));
    let causes = [
        (share.to_buy, "the forecast expects work for it".into()),
        (lacking, format!("it is to have {min} at least")),
        (need.to_buy, need.cause.clone()),
    ];
    let (to_buy, cause) = causes.into_iter().max_by_key(|(hosts, _)| *hosts).unwrap_or_default();
    let to_buy = to_buy.min(group.room).min(group.batch());
    Target { hosts, why, to_buy, cause }
}

/// A halted group cannot buy when demand rises again, so it keeps the hosts that its peak needs.
fn kept_while_halted(
    group: &GroupState,
    forecast: Option<&Forecast>,
    snapshot: &Snapshot,
    state: &ScalerState,
) -> u32 {
    if !group.group.is_halted() {
        return 0;
    }
    let share = |name: &PoolName| {
        let pool =
            snapshot.pools.iter().find(|policy| policy.name == *name && group.suits(&policy.spec));
        let size = pool.map(|policy| policy.spec.resources());
        size.map_or(0.0, |size| if group.capacity().covers(size + size) { 0.5 } else { 1.0 })
    };
    let coming = forecast.into_iter().flat_map(|forecast| &forecast.hours).map(|hour| hour.hosts);
    coming.fold(state.recent.peak(share), u32::max).min(group.rented())
}

/// Returns the hosts that are on their way to being released.
pub fn resize<'a>(
    group: &GroupState<'a>,
    target: &Target,
    decision: &mut Decision,
) -> BTreeSet<&'a HostName> {
    let going = choose_going(group, target.hosts);
    for member @ Member { host, availability, .. } in &group.members {
        let (name, title) = (host.name.clone(), host.title());
        if going.contains(&host.name) {
            give_up(member, group, decision);
        } else if *availability == Availability::Spare {
            decision
                .intend(Intent::Keep { host: name }, format!("take back {title}: it is needed"));
        }
    }
    if target.to_buy > 0 {
        let Target { to_buy, cause, .. } = target;
        let buy = Intent::Buy { group: group.id.clone(), why: cause.clone() };
        decision.intents.extend((0..*to_buy).map(|_| buy.clone()));
        decision.plan.steps.push(format!("buy {to_buy} for {}: {cause}", group.settings.name));
    }
    going
}

fn choose_going<'a>(group: &GroupState<'a>, wanted: u32) -> BTreeSet<&'a HostName> {
    let GroupState { members, bounds, now, .. } = group;
    let is_due = |member: &&Member| member.host.is_releasable(*now + WIND_DOWN);
    let is_counted = |member: &&Member| member.availability.is_usable();
    let (mut counted, mut others): (Vec<_>, Vec<_>) =
        members.iter().filter(is_due).partition(is_counted);

    // Prefer a host with no job, which can go at once. The sort is stable, so the oldest wins a tie.
    counted.sort_by_key(|member| {
        (
            member.availability != Availability::Spare,
            member.availability == Availability::Serving,
            !member.host.is_outdated(),
            member.has_jobs,
        )
    });
    counted.truncate((group.rented() + group.spare()).saturating_sub(wanted) as usize);
    let mut going: BTreeSet<_> = counted.iter().map(|member| &member.host.name).collect();

    // A useless host goes as soon as it is empty. But it is kept if the group would fall below its
    // minimum, as AWS may have no other to give.
    let mut left = count(members.iter().filter(|member| member.host.state != HostState::Releasing))
        - count(&going);
    others.sort_by_key(|member| member.availability != Availability::Spent);
    for Member { host, availability, .. } in
        others.into_iter().filter(|member| member.host.state != HostState::Releasing)
    {
        let is_ruled_out = group.survey.is_some_and(|survey| {
            survey.shows_faulty(host)
                || (*availability == Availability::Spent && survey.rules_out(host))
        });
        let has_never_served = *availability == Availability::Ailing && host.served.is_none();
        let is_useless =
            matches!(availability, Availability::Spent | Availability::Late) || has_never_served;
        // Not even the minimum is a reason to go on paying for a host that nothing will mend.
        let is_lost_cause = host.departure == Some(DisruptionReason::Unneeded)
            || is_ruled_out
            || (has_never_served && host.instance.is_none())
            || (is_useless && group.group.is_halted());
        if is_lost_cause || left > bounds.max || (is_useless && left > bounds.min) {
            going.insert(&host.name);
            left -= 1;
        }
    }
    going
}

/// The next step towards a host's release.
fn give_up(
    Member { host, availability, .. }: &Member,
    group: &GroupState,
    decision: &mut Decision,
) {
    use HostState::*;
    let (name, title) = (host.name.clone(), host.title());
    let (intent, step) = match host.state {
        Working if !host.is_releasable(group.now) => (Intent::Shed { host: name }, "wind down"),
        _ if !host.is_releasable(group.now) => return,
        // Wait for its node, which will soon be able to confirm that it is empty.
        Booting if matches!(availability, Availability::Coming(_)) && host.served.is_none() => {
            return;
        }
        Booting | Working | Surplus => {
            (Intent::Drain { host: name, departure: DisruptionReason::Unneeded }, "drain")
        }
        Drained => (Intent::Terminate { host: name }, "terminate the instance on"),
        Buying | Scrubbing | Launching => (Intent::Release { host: name }, "release"),
        Draining | Swapping | Terminating | Releasing | Released => return,
    };
    let why = host.departure.unwrap_or(DisruptionReason::Unneeded);
    decision.intend(intent, format!("{step} {title}: {why}"));
}
