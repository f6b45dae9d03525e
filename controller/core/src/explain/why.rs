//! Why one job waits, or how it went.

use std::cmp::Reverse;

use tartfleet_model::{
    Demand, Explanation, GitHubJobId, Health, Job, JobState, Label, Phase, Pool, PoolName, Problem,
    Reason, Runner, Time, Verdict, count, nearest, time::brief,
};

use super::blockers::{Blocker, plural};
use crate::{Cluster, Source, demand::is_supply, set_jobs::Unassigned};

impl Cluster {
    pub fn find_by_github_id(&self, id: GitHubJobId) -> Option<&Job> {
        self.known_jobs().find(|job| job.github_id == Some(id))
    }

    /// Live ones, then past ones from the latest back.
    pub fn known_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(|record| &record.job).chain(self.history.jobs().rev())
    }

    /// `job` may be a record of ours, or what GitHub has just said of it.
    pub fn explain(&self, job: Job, now: Time) -> Explanation {
        let job = self.with_our_record(job);
        let runner = job.runner.as_ref().and_then(|name| self.runner(name)).cloned();
        let mut it = Explanation {
            verdict: Verdict::Waiting,
            summary: String::new(),
            queued: 0,
            blockers: Vec::new(),
            estimated_start: None,
            nearest_pool: None,
            runner,
            job,
        };
        let node = it.runner.as_ref().and_then(|runner| runner.node.as_ref());
        let place = match node {
            Some(node) => format!("on {node}"),
            None if it.job.runner.is_some() => "on a runner that is no longer remembered".into(),
            None => "on a runner that is not ours".into(),
        };
        let result = it.job.conclusion.as_deref().unwrap_or("a result that GitHub never told us");
        (it.verdict, it.summary) = match (it.job.state, it.job.pool.clone()) {
            (JobState::Unapproved, _) => {
                (Verdict::Unapproved, "GitHub keeps it waiting, as for an approval.".into())
            }
            (JobState::Unknown, _) => {
                let last = if it.job.started_at.is_some() {
                    format!("running {place}")
                } else {
                    "queued".into()
                };
                (
                    Verdict::Unknown,
                    format!("It was last seen {last}, and GitHub has not said what became of it."),
                )
            }
            (JobState::Running, _) => (Verdict::Running, format!("It is running {place}.")),
            (JobState::Completed, _) if it.job.started_at.is_none() => {
                (Verdict::Ended, format!("It ended with {result} before any runner took it."))
            }
            (JobState::Completed, _) => {
                (Verdict::Ended, format!("It ran {place}, and ended with {result}."))
            }
            (JobState::Queued, Some(pool)) => self.explain_wait(&mut it, &pool, now),
            (JobState::Queued, None) => self.explain_absence(&mut it, now),
        };
        if let Some(cause) =
            it.runner.as_ref().and_then(|runner| self.our_fault(runner, &it.job, now))
        {
            it.summary = format!("{cause} {}", it.summary);
        }
        if let Some(hold) = it.job.runner.as_ref().and_then(|runner| self.hold_on(runner)) {
            let (left, job) = (brief(hold.expires.since(now)), &it.job.id);
            it.summary += &format!(" Its VM is held for {left} more: `tartfleet shell {job}`.");
        }
        it
    }

    /// What befell a job that was not its own doing, as a sentence.
    fn our_fault(&self, runner: &Runner, job: &Job, now: Time) -> Option<String> {
        let (node, record) = (runner.node.as_ref()?, self.node_of(runner));
        if job.conclusion.as_deref() == Some("success") {
            return None;
        }
        let forced = runner.retiring.filter(|_| runner.timeline.stopped.is_some());
        let outcome = runner.outcome.clone().or(forced.map(Into::into));
        let detail = outcome.as_ref().map(|it| it.detail.as_str()).filter(|it| !it.is_empty());
        let because =
            detail.map(|detail| format!(": {}", detail.trim_end_matches('.'))).unwrap_or_default();
        Some(match outcome.as_ref().map(|outcome| outcome.reason) {
            Some(Reason::JobTimeout) => format!(
                "tartfleet stopped it at its pool's job_timeout of {}.",
                brief(runner.spec.job_timeout)
            ),
            Some(Reason::Forced) => {
                format!("An operator stopped it, by draining {node} with --force.")
            }
            Some(Reason::NodeLost) => format!("Its Mac, {node}, was lost{because}."),
            Some(Reason::VmLost) => format!("Its VM on {node} was lost{because}."),
            Some(Reason::JobNeverCame) => {
                "GitHub gave it to a runner, but it never reached that runner.".into()
            }
            Some(Reason::JobEnded) if detail.is_some() => {
                format!("Its runner did not end cleanly{because}.")
            }
            Some(_) => {
                let quarantine = record?.quarantine.as_ref().filter(|it| it.for_jobs)?;
                job.conclusion.as_deref().filter(|it| *it == "failure")?;
                format!(
                    "Its Mac, {node}, may be at fault, and has been quarantined, as {}.",
                    quarantine.evidence
                )
            }
            None if record.is_some_and(|it| it.health != Health::Ready)
                || !self.presence.get(node)?.attending =>
            {
                format!("Its Mac, {node}, is {}.", self.silence_of(node, now))
            }
            None => format!("Its runner is stuck: {}.", self.stuck(runner, now)?),
        })
    }

    /// A scale set names a job by an id that nothing else has, so its record is found by what it is.
    fn with_our_record(&self, job: Job) -> Job {
        if job.pool.is_some() {
            return job;
        }
        let same = |ours: &&Job| match (&job.runner, &ours.runner) {
            _ if ours.id == job.id => true,
            _ if ours.github_id.is_some() => ours.github_id == job.github_id,
            (Some(one), Some(other)) => one == other,
            // A finished namesake of a job that has not finished is an earlier attempt.
            _ => {
                ours.is_named_like(&job)
                    && (ours.state != JobState::Completed || job.state == ours.state)
            }
        };
        match self.known_jobs().filter(|ours| ours.pool.is_some()).find(same) {
            Some(ours) if ours.state >= job.state && ours.state != JobState::Unknown => {
                Job { github_id: job.github_id, ..ours.clone() }
            }
            Some(ours) => Job { id: ours.id.clone(), pool: ours.pool.clone(), ..job },
            None => job,
        }
    }

    fn explain_wait(&self, it: &mut Explanation, pool: &PoolName, now: Time) -> (Verdict, String) {
        let place = |job: &Job| (job.queued_at, job.github_id);
        let others = self.jobs.values().map(|record| &record.job).filter(|job| job.id != it.job.id);
        let queued = others.filter(|job| job.state == JobState::Queued && job.pool == it.job.pool);
        let ahead = count(queued.filter(|job| place(job) < place(&it.job)));

        let (snapshots, nodes) = (self.snapshots(now), self.lend_nodes());
        let set =
            self.scale_sets.keys().find(|set| set.pool == *pool && self.server_of(set) != pool);
        let pool = set.map_or(pool, |set| self.server_of(set));
        let Some(snapshot) = snapshots.get(pool).filter(|snapshot| snapshot.pool.is_some()) else {
            let is_kept = self.jobs.get(&it.job.id).is_some_and(|it| it.unassigned.is_none());
            let next = if is_kept {
                "GitHub queues it again once the pool's jobs are over."
            } else {
                "It stays queued at GitHub until another pool or runner takes it."
            };
            return (Verdict::NoPool, format!("Its pool, {pool}, has been removed. {next}"));
        };
        let blockers = self.blockers(snapshot, &nodes, now);
        it.queued = snapshot.queue.length().max(1);
        it.blockers = blockers.iter().map(Blocker::problem).collect();
        if blockers.iter().all(|it| it.cure().is_none() && !matches!(it, Blocker::Behind(_))) {
            it.estimated_start = self.estimate_start(pool, ahead, now);
        }
        let coming =
            count(snapshot.runners.iter().filter(|it| is_supply(it) && it.phase > Phase::Pending));
        let record = self.jobs.get(&it.job.id);
        if record.is_some_and(|it| it.unassigned == Some(Unassigned::Stranded)) {
            return (
                Verdict::NotOffered,
                format!("It is queued at GitHub, which no longer assigns it to {pool}."),
            );
        }
        if record.is_some_and(|it| it.is_unservable()) {
            return (
                Verdict::Waiting,
                format!(
                    "It is queued in {pool}, but GitHub gives it to none of the pool's idle runners."
                ),
            );
        }
        let (jobs, runners) = (
            plural(it.queued, "job waits", "jobs wait"),
            plural(coming, "runner is", "runners are"),
        );
        (
            Verdict::Waiting,
            format!("It is queued in {pool}, where {jobs} and {runners} starting or listening."),
        )
    }

    /// For a queued job that no pool is counting.
    fn explain_absence(&self, it: &mut Explanation, now: Time) -> (Verdict, String) {
        let job = &it.job;
        let labels = job.labels.iter().map(Label::as_str).collect::<Vec<_>>().join(", ");
        let pools = self.fleet.pools_with_github();
        let pools: Vec<_> =
            pools.filter(|(_, github)| github.url.covers(&job.repository, None)).collect();
        let matching = pools.iter().filter(|(pool, _)| pool.matches(&job.labels));
        let Some(&(pool, github)) =
            matching.min_by_key(|(pool, _)| pool.demand != Demand::ScaleSet)
        else {
            let Some(near) = nearest_pool(job, pools.iter().map(|(pool, _)| *pool)) else {
                return (Verdict::NoPool, format!("No pool serves {}.", job.repository));
            };
            let lacking: Vec<_> = job.labels.difference(&near.labels).map(Label::as_str).collect();
            let what =
                format!("the nearest pool is {}, which lacks {}", near.name, lacking.join(", "));
            let cure = format!("write `runs-on: {}`, or add to that pool's labels", near.name);
            it.blockers.push(Problem { what, cure: Some(cure) });
            it.nearest_pool = Some(near.name.clone());
            return (Verdict::NoPool, format!("No pool has all of its labels: {labels}."));
        };

        let snapshots = self.snapshots(now);
        let queue = snapshots.get(&pool.name).map(|snapshot| snapshot.queue).unwrap_or_default();
        // GitHub assigns a set no more jobs than it advertises room for.
        let set = self.set_in_use(&pool.name);
        let at_limit =
            pool.max_runners.filter(|&limit| set.is_some_and(|set| set.assigned >= limit));
        let yielding = set.filter(|set| set.is_yielding).map(|_| Blocker::Yielding);
        let full = at_limit.map(Blocker::MaxRunners).or(yielding);
        let failing = Source::of(pool, github).into_iter().filter_map(|it| self.source_blocker(it));
        it.queued = queue.length();
        it.blockers = failing.chain(full).map(|it| it.problem()).collect();
        let is_shut_out = self.set_in_use(&pool.name).is_some_and(|set| {
            set.recreation.drain.is_some()
                || set.wrong_labels().is_some_and(|labels| !it.job.labels.is_subset(labels))
        });
        it.blockers.extend(self.scale_set_problem(&pool.name, now).filter(|_| is_shut_out));
        if it.blockers.is_empty() {
            let (what, cure) = match pool.demand {
                Demand::ScaleSet => (
                    "its scale set is listening",
                    "check that the runner group admits the repository, which by default it does \
                     not if that is public; `tartfleet doctor` says whom the group admits",
                ),
                Demand::Webhook => (
                    "its webhook has not come, and the next sweep will find it",
                    "check the webhook's recent deliveries",
                ),
            };
            it.blockers.push(Problem { what: what.into(), cure: Some(cure.into()) });
        }
        (
            Verdict::NotOffered,
            format!("{} has its labels, but GitHub has not offered it.", pool.name),
        )
    }
}

/// The pool that lacks the fewest of a job's labels, and of those the one that looks like a slip.
fn nearest_pool<'a>(job: &Job, pools: impl Iterator<Item = &'a Pool>) -> Option<&'a Pool> {
    let pools: Vec<_> = pools.collect();
    let known = || pools.iter().flat_map(|pool| &pool.labels).map(Label::as_str);
    let guesses: Vec<_> =
        job.labels.iter().filter_map(|label| nearest(label.as_str(), known())).collect();
    pools.iter().copied().min_by_key(|pool| {
        let guessed = pool.labels.iter().filter(|label| guesses.contains(&label.as_str())).count();
        (job.labels.difference(&pool.labels).count(), Reverse(guessed))
    })
}
