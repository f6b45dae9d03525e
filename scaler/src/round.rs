//! One round: look at AWS, store what was seen and what is intended, and only then call AWS.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use tartfleet_capacity::{
    Call, Reply, ScalerState, Snapshot, Survey, Surveys, calls, decide, notice,
};
use tartfleet_model::base::{GroupId, Time};
use tartfleet_model::host::{Allocation, Group, HostInventory, Intent, Observation, ScalingPlan};
use tartfleet_model::job::PastJob;
use tartfleet_model::view::Problem;
use tartfleet_proto::{Error, Mirrored};
use tracing::{info, warn};

use crate::{aws::Aws, metrics::Metrics};

/// Nothing is decided or asked on the strength of a survey that is older than this.
const STALE: Duration = Duration::from_mins(1);

/// The active scaler's connection to the controller.
#[expect(async_fn_in_trait, reason = "no round is spawned")]
pub trait Controller {
    /// Returns the inventory once the intents that hold are stored.
    async fn intend(
        &mut self,
        intents: &[Intent],
        plan: Option<&ScalingPlan>,
    ) -> Result<HostInventory, Error>;

    /// A page of the ledger, and the cursor for the next. It is empty at the end.
    async fn past_jobs(&mut self, cursor: u64) -> Result<(Vec<PastJob>, u64), Error>;

    /// The pools, nodes and runners, no older than the last inventory.
    fn mirrored(&self) -> &Mirrored;

    /// Does `work`, but gives up on it the moment that this scaler may no longer be the active one.
    async fn while_active<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error>;
}

pub struct Scaler {
    aws: Aws,
    metrics: Metrics,
    state: ScalerState,
    /// How far it has read the ledger.
    cursor: u64,
    /// The calls that failed in the last round.
    failures: Vec<Problem>,
    /// The groups whose last survey failed.
    unread: BTreeSet<GroupId>,
}

impl Scaler {
    pub fn new(aws: Aws, metrics: Metrics) -> Self {
        Self {
            aws,
            metrics,
            state: ScalerState::default(),
            cursor: 0,
            failures: Vec::new(),
            unread: BTreeSet::new(),
        }
    }

    /// Drops what it has learnt. Call it after any time in which it has not been watching.
    pub fn forget(&mut self) {
        self.state = ScalerState::default();
        self.cursor = 0;
        self.failures.clear();
    }

    /// Returns whether any record changed, in which case there may be more to do at once.
    pub async fn round(
        &mut self,
        controller: &mut impl Controller,
        now: impl Fn() -> Time,
    ) -> Result<bool, Error> {
        while let (jobs, cursor) = controller.past_jobs(self.cursor).await?
            && !jobs.is_empty()
        {
            self.state.learn(jobs);
            self.cursor = cursor;
        }
        let before = controller.intend(&[], None).await?;
        let surveyed = now();
        let is_fresh = || now().since(surveyed) < STALE;
        let surveys = before.groups.iter().map(|group| self.survey(group));
        let surveys = controller.while_active(join_all(surveys)).await?;
        let ids = before.groups.iter().map(|group| group.settings.id());
        let surveys: Surveys = ids.zip(surveys).collect();
        self.log_unread(&surveys);
        if !is_fresh() {
            return Ok(false);
        }
        let inventory = controller.intend(&notice(&before, &surveys, now()), None).await?;

        let Mirrored { pools, nodes, runners, .. } = controller.mirrored();
        let runners = runners.values().collect();
        let snapshot = Snapshot {
            inventory: &inventory,
            surveys: &surveys,
            pools,
            nodes,
            runners,
            now: now(),
        };
        let mut decision = decide(&snapshot, &mut self.state);
        if !is_fresh() {
            return Ok(false);
        }
        decision.plan.problems.extend(self.failures.iter().cloned());
        let mut inventory = controller.intend(&decision.intents, Some(&decision.plan)).await?;
        self.metrics.show(&inventory, &decision.plan);

        let asking = inventory.groups.iter().map(|group| {
            let survey = surveys.get(&group.settings.id()).and_then(|result| result.as_ref().ok());
            self.ask(group, calls(group, &inventory, survey, now()), &is_fresh)
        });
        let replies = controller.while_active(join_all(asking)).await?;
        let (facts, failures) = read(replies.into_iter().flatten(), &inventory, now());
        for failure in failures.iter().filter(|problem| !self.failures.contains(problem)) {
            warn!("{}", failure.what);
        }
        self.failures = failures;
        if !facts.is_empty() {
            inventory = controller.intend(&facts, None).await?;
        }
        Ok(HostInventory { spent: before.spent, ..inventory } != before)
    }

    async fn survey(&self, group: &Group) -> Result<Survey, String> {
        let survey = self.aws.survey(&group.settings.ec2).await;
        self.metrics.surveyed(&group.settings.name, survey.is_ok());
        survey
    }

    /// Logs the start and the end of each outage.
    fn log_unread(&mut self, surveys: &Surveys) {
        let was_unread = std::mem::take(&mut self.unread);
        for (group, survey) in surveys {
            match (survey, was_unread.contains(group)) {
                (Err(why), false) => warn!(%group, "AWS cannot be read: {why}"),
                (Ok(_), true) => info!(%group, "AWS can be read again"),
                _ => {}
            }
            self.unread.extend(survey.is_err().then(|| group.clone()));
        }
    }

    async fn ask<'a>(
        &self,
        group: &'a Group,
        calls: Vec<Call>,
        is_fresh: impl Fn() -> bool,
    ) -> Vec<(&'a Group, Call, Reply)> {
        let mut replies = Vec::new();
        for call in calls.into_iter().take_while(|_| is_fresh()) {
            let reply = self.aws.call(&group.settings.ec2, &call).await;
            self.metrics.called(&call, &reply);
            if matches!(reply, Reply::Done | Reply::Allocated(_)) {
                info!(node_group = %group.settings.name, "asked AWS to {call}");
            }
            replies.push((group, call, reply));
        }
        replies
    }
}

/// What the replies say of orders and swaps, and the calls that failed. The next survey shows all else.
fn read<'a>(
    replies: impl Iterator<Item = (&'a Group, Call, Reply)>,
    inventory: &HostInventory,
    now: Time,
) -> (Vec<Intent>, Vec<Problem>) {
    let (mut facts, mut failures) = (Vec::new(), Vec::new());
    for (Group { settings, .. }, call, reply) in replies {
        match (call, reply) {
            (Call::Allocate(host), Reply::Allocated(id)) => {
                let allocation = Allocation { id, at: now, ours: true };
                let sighting = Observation::bare(allocation);
                facts.push(Intent::Note { group: settings.id(), host, sighting });
            }
            (Call::Allocate(host), Reply::Refused(why)) => {
                facts.push(Intent::Withdraw { host, why })
            }
            (
                Call::EnterStandby(id) | Call::Swap(id, _) | Call::ExitStandby(id),
                Reply::Refused(why),
            ) => {
                let host = inventory.hosts.iter().find(|host| host.node() == Some((&id).into()));
                facts.extend(
                    host.map(|known| Intent::Swapped {
                        host: known.name.clone(),
                        failure: Some(why),
                    }),
                );
            }
            (call, Reply::Refused(why) | Reply::Unknown(why)) => failures.push(Problem {
                what: format!("node group {}: cannot {call}: {why}", settings.name),
                cure: Some("the scaler tries again; if this lasts, check its IAM policy".into()),
            }),
            (_, Reply::Done | Reply::Allocated(_)) => {}
        }
    }
    (facts, failures)
}
