//! Why a group buys nothing, in words that name the cause and the cost.

use std::time::Duration;

use tartfleet_model::base::{Money, Time, brief, count};
use tartfleet_model::host::{Group, MINIMUM_RENTAL};

use crate::group_state::{Availability, GroupState, Member};

/// AWS gives a failure the time of its launch, and the scaler may see that launch this much later.
const SEEN_LATE: Duration = Duration::from_mins(15);

pub struct Closed {
    pub why: String,
    pub cure: Option<String>,
    /// Whether it is likely to pass in a moment, so that demand should wait for it.
    pub is_brief: bool,
}

impl GroupState<'_> {
    /// Returns why the group may not buy, and the cure. A reason that passes by itself has no cure.
    pub fn why_closed(&self, unseen: &str) -> Option<(String, Option<String>)> {
        let Self { group, now, .. } = *self;
        let cured = |why: String, cure: &str| Some((why, Some(cure.to_owned())));
        let Some(survey) = self.survey else {
            return cured(
                format!("AWS cannot be read: {unseen}"),
                "check the scaler's AWS credentials, IAM policy and network",
            );
        };
        let resume = format!(
            "find the cause with `tartfleet-scaler doctor` and the first boot's log; then change \
             the launch template, or run `tartfleet rollout resume --node-group {}`, or `promote` \
             if you know that the set-up works",
            self.settings.name
        );
        let failure = group.evidence.failure.as_ref();
        let aws_says = failure.map(|failure| aws_says(group, failure.launched)).unwrap_or_default();
        let mut hosts = self.members.iter().map(|member| member.host);
        let failing_launch =
            hosts.find_map(|host| Some((host, &survey.failing_launch(host)?.reason)));
        if let Some(fault) = self.faults.first() {
            cured(fault.clone(), "see deploy/aws for a group that is set up as it should be")
        } else if let Some(why) = group.rollout.failure.as_ref() {
            let (template, cost) = (&group.rollout.template, self.cost());
            cured(format!("the rollout of {template} has halted: {why}{aws_says}. {cost}"), &resume)
        } else if group.has_stopped() {
            let last = failure
                .map(|failure| format!(". The last was on {}", failure.what))
                .unwrap_or_default();
            let (failed, cost) = (group.failed_nodes, self.cost());
            cured(
                format!(
                    "its hosts have failed to serve {failed} times in a row{last}{aws_says}. {cost}"
                ),
                &resume,
            )
        } else if let Some((host, why)) = failing_launch {
            cured(
                format!("no instance starts on {}. AWS says: {why}", host.title()),
                "run `tartfleet-scaler doctor`, and see the Auto Scaling group's activity",
            )
        } else if self.many_ailing {
            let why = "many of its nodes have failed together, so none is replaced";
            let cure = "look for a common cause, such as the network; see `tartfleet get hosts`";
            cured(format!("{why}. {}", self.cost()), cure)
        } else if let Some(setback) = group.setback.as_ref().filter(|back_off| now < back_off.until)
        {
            Some((
                format!("{}; trying again in {}", setback.why, brief(setback.until.since(now))),
                None,
            ))
        } else {
            let unanswered = |member: &Member| {
                member.host.allocation.is_none() && member.availability == Availability::Spent
            };
            self.members
                .iter()
                .any(unanswered)
                .then(|| ("AWS has not answered an order".into(), None))
        }
    }

    fn cost(&self) -> String {
        let hosts =
            self.members.iter().map(|member| member.host).filter(|host| host.allocation.is_some());
        // A host is free while it is scrubbed, but will be billed again, so it counts at its full
        // price.
        let hourly = hosts.clone().map(|host| Money(host.rate().0.max(host.price_per_hour.0)));
        let daily = hourly.sum::<Money>().over(MINIMUM_RENTAL);
        match count(hosts) {
            0 => "It has no host, and costs nothing".into(),
            1 => format!("Its 1 host costs {daily} a day"),
            many => format!("Its {many} hosts cost {daily} a day"),
        }
    }
}

/// A sentence to append, if AWS has given a reason for a failure since then.
pub fn aws_says(group: &Group, since: Time) -> String {
    let is_recent = |at: Time| since != Time::default() && since.since(at) <= SEEN_LATE;
    let mishap = group.mishap.as_ref().filter(|mishap| is_recent(mishap.at));
    mishap
        .map(|mishap| format!(". AWS says: {}", mishap.reason.trim_end_matches('.')))
        .unwrap_or_default()
}
