//! One group during a round: what each of its hosts is good for, and whether it can buy more.

use std::time::Duration;

use tartfleet_model::{
    Admission, Departure, Group, GroupId, Health, Host, HostState, Node, Resources, RunnerSpec,
    Stage, Time, count, fleet::NodeGroup, time::brief,
};

use crate::{
    Memory, Snapshot, Survey,
    budget::{self, Affordable},
    call::desired_capacity,
    limits::Bounds,
    notice::ORDER_LASTS,
};

/// What AWS gives as the longest on Apple silicon, and the most that has been heard of.
const SCRUB: Duration = Duration::from_mins(110);
const SCRUB_TIMEOUT: Duration = Duration::from_hours(5);
/// A group that is stalled for longer than this is passed over.
const OUTAGE: Duration = Duration::from_mins(2);
/// A shorter silence is no reason to buy a day.
const SILENCE: Duration = Duration::from_mins(3);
/// Nodes that failed together are left alone for this long, as the cause is seldom theirs.
const HANDS_OFF: Duration = Duration::from_hours(6);

pub struct Standing<'a> {
    pub id: GroupId,
    pub group: &'a Group,
    pub settings: &'a NodeGroup,
    /// `None` if AWS could not be read.
    pub survey: Option<&'a Survey>,
    pub bounds: Bounds,
    /// Oldest first.
    pub members: Vec<Member<'a>>,
    /// Why it buys nothing just now; `None` if it may.
    pub closed: Option<Closed>,
    /// How many more hosts its limits allow.
    pub room: u32,
    pub room_for_a_queue: u32,
    /// Whether it is the budget that leaves it no more room, and whether that is all spent.
    is_out_of_money: bool,
    pub is_over_budget: bool,
    pub many_ailing: bool,
    pub now: Time,
}

pub struct Member<'a> {
    pub host: &'a Host,
    pub node: Option<&'a Node>,
    pub worth: Worth,
    pub has_jobs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    Serving,
    /// On its way into service, which is expected then.
    Coming(Time),
    /// On its way out as unneeded, and in service again if it is taken back.
    Spare,
    /// Out of service, or late to come into it.
    Ailing,
    /// An operator has taken its node out of service.
    Cordoned,
    /// It will not serve again.
    Spent,
}

impl Worth {
    /// Whether its host takes jobs, or can be counted on to.
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Serving | Self::Coming(_) | Self::Spare)
    }
}

pub struct Closed {
    pub why: String,
    pub cure: Option<String>,
    /// Whether it is likely to pass in a moment, so that demand should wait for it.
    pub is_brief: bool,
}

impl<'a> Standing<'a> {
    pub fn of(group: &'a Group, snapshot: &Snapshot<'a>, memory: &mut Memory) -> Self {
        let (settings, id, now) = (&group.settings, group.settings.id(), snapshot.now);
        let surveyed = snapshot.surveys.get(&id);
        let survey = surveyed.and_then(|it| it.as_ref().ok());
        let mut hosts: Vec<_> = snapshot.estate.hosts.iter().filter(|it| it.group == id).collect();
        hosts.sort_by_key(|host| host.began());
        // A failed launch that is left in place could buy a host hours after its demand has moved on.
        let withdrawing = |it: &Survey| {
            group.setback.is_some() && it.desired > desired_capacity(group, &hosts, it, now)
        };
        let stalled = memory.stalled(&id, survey.is_none_or(withdrawing), now);
        let is_beyond_reach = survey.is_none() && stalled >= Some(OUTAGE);
        let jobs = snapshot.runners.iter().filter(|runner| runner.is_demand());
        let busy: Vec<_> = jobs.filter_map(|runner| runner.node.as_ref()).collect();
        let members = hosts.iter().map(|&host| {
            let node = host.node().and_then(|name| snapshot.nodes.get(&name));
            let worth = match worth(host, node, group, survey, now) {
                // Each of these waits on a step that cannot be taken.
                Worth::Coming(_) | Worth::Spare if is_beyond_reach && !host.is_open() => {
                    Worth::Spent
                }
                worth => worth,
            };
            Member { host, node, worth, has_jobs: node.is_some_and(|it| busy.contains(&&it.name)) }
        });
        let members: Vec<_> = members.collect();

        let failed_lately = |it: &&Member| match it.worth {
            Worth::Ailing => !it.host.is_overdue(HANDS_OFF, now),
            Worth::Serving => it.node.is_some_and(|node| node.health != Health::Ready),
            _ => it.host.departure == Some(Departure::Unfit),
        };
        let many_ailing =
            count(members.iter().filter(failed_lately)) > (count(&members) / 5).max(1);

        let mut bounds = Bounds::of(group, now);
        // No budget takes away the last host, or jobs would be stuck until the month was over.
        let (least, is_over_budget) = (bounds.min.max(1), budget::is_spent(snapshot.estate));
        if is_over_budget {
            bounds.max = bounds.max.min(least);
        }
        let most = survey.map_or(0, |it| it.max_size).min(bounds.max);
        let staying = staying(&members);
        let room = settings.may_buy(hosts.iter().copied(), now).min(most.saturating_sub(staying));
        let Affordable { in_all, for_a_queue } = Affordable::of(settings, snapshot.estate, now);
        let within = |affordable: u32| room.min(affordable.max(least.saturating_sub(staying)));
        let is_out_of_money = is_over_budget || within(for_a_queue) < room;
        let (room, room_for_a_queue) = (within(in_all), within(for_a_queue));

        let mut it = Self {
            id,
            group,
            settings,
            survey,
            bounds,
            members,
            closed: None,
            room,
            room_for_a_queue,
            is_out_of_money,
            is_over_budget,
            many_ailing,
            now,
        };
        let unseen = surveyed.and_then(|it| it.as_ref().err()).map_or("it is new", String::as_str);
        it.closed = it.why_closed(unseen).map(|(why, cure)| Closed {
            why,
            cure,
            is_brief: stalled.is_some_and(|stalled| stalled < OUTAGE),
        });
        it
    }

    /// With its cure, unless it passes by itself.
    fn why_closed(&self, unseen: &str) -> Option<(String, Option<String>)> {
        let Self { group, now, .. } = *self;
        let cured = |why: String, cure: &str| Some((why, Some(cure.to_owned())));
        let Some(survey) = self.survey else {
            return cured(
                format!("AWS cannot be read: {unseen}"),
                "check the scaler's AWS credentials, IAM policy and network",
            );
        };
        let resume = format!(
            "mend the launch template, or run `tartfleet rollout resume --node-group {}`",
            self.settings.name
        );
        let late = |state| {
            self.members.iter().find(|it| it.worth == Worth::Ailing && it.host.state == state)
        };
        if let Some(fault) = survey.faults.first() {
            cured(fault.clone(), "see deploy/aws for a group that is set up as it should be")
        } else if let Some(failure) = group.rollout.failure.as_ref() {
            cured(
                format!(
                    "the rollout of {} has halted: {failure}; old hosts are kept",
                    group.rollout.template
                ),
                &resume,
            )
        } else if let Some(until) = group.rests_until(now) {
            let (failed, left) = (group.failed_nodes, brief(until.since(now)));
            cured(format!("{failed} nodes in a row have failed, so it rests for {left}"), &resume)
        } else if let Some(Member { host, .. }) = late(HostState::Launching) {
            let why = survey.launch_failure.as_ref().map_or("AWS gives no reason", |(_, why)| why);
            cured(
                format!("no instance starts on {}: {why}", host.title()),
                "see the Auto Scaling group's activity",
            )
        } else if self.many_ailing {
            let cure = "look for a common cause, such as the network; see `tartfleet get hosts`";
            cured("many of its nodes have failed together, so none is replaced".into(), cure)
        } else if let Some(setback) = group.setback.as_ref().filter(|it| now < it.until) {
            Some((
                format!("{}; trying again in {}", setback.why, brief(setback.until.since(now))),
                None,
            ))
        } else {
            let unanswered = |it: &Member| it.host.allocation.is_none() && it.worth == Worth::Spent;
            self.members
                .iter()
                .any(unanswered)
                .then(|| ("AWS has not answered an order".into(), None))
        }
    }

    /// Which limit leaves it no room, for when it has bought all that it may.
    pub fn binding_limit(&self) -> String {
        let most = staying(&self.members) + self.room;
        match (self.survey, self.settings.max_purchases_per_day) {
            _ if self.is_out_of_money => "monthly_budget would not last the month".into(),
            _ if most >= self.bounds.max => format!("max_hosts is {}", self.bounds.max),
            (Some(it), _) if most >= it.max_size => {
                format!("its Auto Scaling group's maximum is {}", it.max_size)
            }
            (_, Some(cap)) if count(&self.members) + self.room < self.settings.max_hosts => {
                format!("max_purchases_per_day is {cap}")
            }
            _ => format!(
                "max_hosts is {}, with those that are yet to be released",
                self.settings.max_hosts
            ),
        }
    }

    /// The most that it should order at once. After trouble, or with a template that has yet to
    /// bring up a node, one host shows whether more would work.
    pub fn batch(&self) -> u32 {
        let Group { setback, rollout, failed_nodes, last_failed_node, .. } = self.group;
        let new = || self.members.iter().filter(|it| !it.host.is_outdated());
        let has_worked =
            |after| new().any(|it| it.worth == Worth::Serving && it.host.since >= after);
        let is_in_doubt = (rollout.stage == Stage::Canary && !has_worked(Time::default()))
            || (*failed_nodes > 1 && !has_worked(*last_failed_node));
        let is_on_trial = |it: &Member| {
            matches!(it.host.state, HostState::Buying | HostState::Launching | HostState::Booting)
        };
        if self.closed.is_some() {
            0
        } else if is_in_doubt {
            (!new().any(is_on_trial)).into()
        } else if setback.is_some() {
            self.members.iter().all(|it| it.host.allocation.is_some()).into()
        } else {
            u32::MAX
        }
    }

    /// Those that are in service or on their way.
    pub fn rented(&self) -> u32 {
        count(
            self.members.iter().filter(|it| matches!(it.worth, Worth::Serving | Worth::Coming(_))),
        )
    }

    pub fn spare(&self) -> u32 {
        count(self.members.iter().filter(|it| it.worth == Worth::Spare))
    }

    /// Its nodes in service, which know better than its settings what a new one would be like.
    pub fn examples(&self) -> impl Iterator<Item = &Node> {
        let working =
            self.members.iter().filter(|it| matches!(it.worth, Worth::Serving | Worth::Spare));
        working.filter_map(|member| member.node)
    }

    /// What VMs may take of a new host.
    pub fn capacity(&self) -> Resources {
        self.examples().map(|node| node.capacity).max().unwrap_or(self.settings.capacity())
    }

    pub fn suits(&self, spec: &RunnerSpec) -> bool {
        match self.examples().next() {
            Some(_) => self.examples().any(|node| node.suits(spec)),
            None => self.settings.could_hold(spec),
        }
    }
}

/// How many may serve again, and so count towards the limits.
pub fn staying(members: &[Member]) -> u32 {
    count(members.iter().filter(|it| it.worth != Worth::Spent))
}

fn worth(
    host: &Host,
    node: Option<&Node>,
    group: &Group,
    survey: Option<&Survey>,
    now: Time,
) -> Worth {
    use HostState::*;
    let NodeGroup { ready_after, ready_timeout, .. } = group.settings;
    let is_faulty = survey.is_some_and(|it| it.shows_faulty(host));
    let is_ailing = |node: &Node| match node.health {
        Health::Ready => node.quarantine.is_some() || !node.checks_pass,
        Health::NotReady => host.is_overdue(SILENCE, now),
        Health::Lost => true,
    };
    let is_given_up = host.departure == Some(Departure::Unneeded);
    let coming = |from: Time| Worth::Coming((from + ready_after).max(now));
    match host.state {
        Booting | Working | Surplus if node.is_some_and(|it| it.admission != Admission::Open) => {
            Worth::Cordoned
        }
        Working | Surplus if node.is_none_or(is_ailing) => Worth::Ailing,
        Working => Worth::Serving,
        Surplus => Worth::Spare,
        Draining | Drained if is_given_up && !node.is_none_or(is_ailing) => Worth::Spare,
        Booting if host.is_overdue(ready_timeout, now) => Worth::Ailing,
        Booting => coming(host.since),
        Releasing | Released => Worth::Spent,
        _ if is_given_up || is_faulty || !group.may_launch(now) => Worth::Spent,
        Draining | Drained | Terminating | Scrubbing if now.since(host.since) >= SCRUB_TIMEOUT => {
            Worth::Spent
        }
        Draining | Drained | Terminating => coming(now + SCRUB),
        Scrubbing => coming(host.since + SCRUB),
        Buying if host.allocation.is_none() && now.since(host.ordered) >= ORDER_LASTS => {
            Worth::Spent
        }
        Buying | Launching if host.is_overdue(ready_timeout, now) => Worth::Ailing,
        Buying | Launching => coming(host.since),
    }
}

impl Member<'_> {
    /// Whether it has been out of service for so long that nothing is gained by leaving it alone.
    pub fn is_past_hope(&self, now: Time) -> bool {
        self.host.is_overdue(HANDS_OFF, now)
    }
}
