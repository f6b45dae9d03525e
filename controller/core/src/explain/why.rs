//! Why one job waits, or how it went.

use std::cmp::Reverse;

use tartfleet_model::{
    Demand, Explanation, GitHubJobId, Job, JobId, JobState, Label, Phase, Pool, PoolName, Problem,
    Time, Verdict, count, nearest, time::brief,
};

use super::blockers::Blocker;
use crate::{Cluster, Source, demand::is_supply};

impl Cluster {
    pub fn find_job(&self, id: &JobId) -> Option<&Job> {
        self.jobs.get(id).map(|record| &record.job).or_else(|| self.history.job(id))
    }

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
                (Verdict::Unknown, "GitHub has not said what became of it.".into())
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
        if let Some(hold) = it.job.runner.as_ref().and_then(|runner| self.hold_on(runner)) {
            let (left, job) = (brief(hold.expires.since(now)), &it.job.id);
            it.summary += &format!(" Its VM is held for {left} more: `tartfleet shell {job}`.");
        }
        it
    }

    /// A scale set names a job by an id that nothing else has, so its record is found by what it is.
    fn with_our_record(&self, job: Job) -> Job {
        if job.pool.is_some() {
            return job;
        }
        let same = |ours: &&Job| match (&job.runner, &ours.runner) {
            _ if ours.id == job.id => true,
            _ if ours.github_id.is_some() => false,
            (Some(one), Some(other)) => one == other,
            // A finished namesake of a job that has not finished is an earlier attempt.
            _ => {
                ours.is_named_like(&job)
                    && (ours.state < JobState::Completed || job.state == ours.state)
            }
        };
        match self.known_jobs().filter(|ours| ours.pool.is_some()).find(same) {
            Some(ours) if ours.state >= job.state => {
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
        let Some(snapshot) = snapshots.get(pool).filter(|snapshot| snapshot.pool.is_some()) else {
            return (
                Verdict::NoPool,
                format!(
                    "Its pool, {pool}, has been removed. GitHub queues it again once the pool's jobs are over."
                ),
            );
        };
        let blockers = self.blockers(snapshot, &nodes, now);
        it.queued = snapshot.waiting.max(1);
        it.blockers = blockers.iter().map(Blocker::problem).collect();
        if blockers.iter().all(|it| it.cure().is_none() && !matches!(it, Blocker::Behind(_))) {
            it.estimated_start = self.estimate_start(pool, ahead, now);
        }
        let coming =
            count(snapshot.runners.iter().filter(|it| is_supply(it) && it.phase > Phase::Pending));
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
        let (waiting, busy) = snapshots.get(&pool.name).map_or((0, 0), |snapshot| {
            (snapshot.waiting, count(snapshot.runners.iter().filter(|runner| runner.took_job())))
        });
        // GitHub assigns a set no more jobs than it advertises room for.
        let full = pool
            .max_runners
            .filter(|&limit| pool.demand == Demand::ScaleSet && waiting + busy >= limit);
        let failing = Source::of(pool, github).into_iter().filter_map(|it| self.source_blocker(it));
        it.queued = waiting;
        it.blockers = failing.chain(full.map(Blocker::MaxRunners)).map(|it| it.problem()).collect();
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

fn plural(count: u32, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
