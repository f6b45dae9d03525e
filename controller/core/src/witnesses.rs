//! Whether a runner that holds a slot is making progress, by what its guest and GitHub each say.
//!
//! Neither is trusted alone. When a guest shows no job, GitHub is asked to delete the runner's
//! registration, which it refuses while it has a job there. The node then has the last word, and
//! stops no VM whose guest shows a live job.

use std::{fmt, time::Duration};

use tartfleet_model::{
    Health, Job, JobState, NodeName, NodeStatus, Order, Phase, Runner, RunnerName, Time, VmReport,
    count, time::brief,
};

use crate::{Cluster, ScaleSet, queue::Loads};

/// A job that GitHub has started shows in its guest within this, and one that has ended is gone.
const GUEST_LAG: Duration = Duration::from_secs(45);
/// A guest is without its job for a moment at each start and end, which is not worth a write.
const PASSING: Duration = Duration::from_secs(5);
/// A broken connection to a guest is reopened well within this.
const RECONNECT: Duration = Duration::from_mins(1);
/// How long a runner may show no progress before `status` names it.
const STUCK: Duration = Duration::from_mins(5);
const STUCK_UNHEARD: Duration = Duration::from_mins(2);
/// A node gives up on a start after ten minutes by default.
const STUCK_STARTING: Duration = Duration::from_mins(15);
/// With their back-off, so many failed deletions take about as long as `STUCK`.
const STUCK_WITHDRAWALS: u32 = 10;

/// What a node says of one VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// It has no JIT config yet.
    Starting,
    /// Its guest is heard, and has never shown a job.
    Idle,
    Busy,
    /// Its guest has shown a job, and shows none now.
    JobGone,
    Unheard,
    Stopping,
}

impl Sign {
    fn of(vm: &VmReport) -> Self {
        match vm {
            _ if vm.phase >= Phase::Stopping => Self::Stopping,
            VmReport { handed_over: false, .. } => Self::Starting,
            VmReport { guest_heard: false, .. } => Self::Unheard,
            VmReport { job_started: false, .. } => Self::Idle,
            VmReport { job_gone: true, .. } => Self::JobGone,
            _ => Self::Busy,
        }
    }
}

/// The latest sign of each VM of one node, and since when it has been the same.
#[derive(Debug, Default)]
pub struct Signs(Vec<Seen>);

#[derive(Debug)]
struct Seen {
    runner: RunnerName,
    sign: Sign,
    since: Time,
    /// When its job was first gone. A new `tarter` has to find that out again, which is no progress.
    job_gone: Option<Time>,
}

impl Signs {
    pub fn update(&mut self, status: &NodeStatus, now: Time) {
        let live = status.vms.iter().filter(|vm| !vm.phase.has_ended() && !vm.held);
        let signs = live.map(|vm| {
            let sign = Sign::of(vm);
            let before = self.0.iter().find(|it| it.runner == vm.name);
            let mut since = before.filter(|it| it.sign == sign).map_or(now, |it| it.since);
            // A job that has shown again for this long is really there.
            let is_back = |it: &Seen| it.sign == Sign::Busy && now.since(it.since) >= GUEST_LAG;
            let mut job_gone = before.filter(|it| !is_back(it)).and_then(|it| it.job_gone);
            if sign == Sign::JobGone {
                since = *job_gone.get_or_insert(now);
            }
            Seen { runner: vm.name.clone(), sign, since, job_gone }
        });
        self.0 = signs.collect();
    }

    fn get(&self, runner: &RunnerName) -> Option<(Sign, Time)> {
        self.0.iter().find(|it| it.runner == *runner).map(|it| (it.sign, it.since))
    }
}

/// Why a runner holds its slot without progress, and for how long it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    Starting(Duration),
    Stopping(Duration),
    Unheard(Duration),
    /// GitHub says that its job ended, and its guest still shows the job.
    Outliving(Duration),
    /// Its guest shows a job that GitHub does not name or count.
    Unconfirmed(Duration),
    /// Its guest shows no job, and its registration cannot be deleted.
    Undeletable,
    /// Both say that it has no job, and its node leaves it running.
    Unretired(Duration),
}

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Starting(time) => write!(f, "its VM has been starting for {}", brief(time)),
            Self::Stopping(time) => write!(f, "its VM has been stopping for {}", brief(time)),
            Self::Unheard(time) => write!(f, "its guest has not been heard for {}", brief(time)),
            Self::Outliving(time) => write!(
                f,
                "GitHub said {} ago that its job had ended, but its guest still runs the job",
                brief(time)
            ),
            Self::Unconfirmed(time) => {
                write!(
                    f,
                    "its guest has shown a job for {}, but GitHub has none there",
                    brief(time)
                )
            }
            Self::Undeletable => {
                f.write_str("its guest shows no job, but GitHub has not deleted its registration")
            }
            Self::Unretired(time) => {
                write!(f, "it was retired {} ago, but its VM still runs", brief(time))
            }
        }
    }
}

impl Stuck {
    pub fn cure(self) -> &'static str {
        match self {
            Self::Starting(_) | Self::Stopping(_) | Self::Unretired(_) => {
                "read tarter's log on the Mac, and run `tarter doctor` there"
            }
            Self::Unheard(_) => {
                "a job in it goes on; the VM is stopped within 10 min once GitHub has no job there"
            }
            Self::Outliving(_) | Self::Unconfirmed(_) => {
                "read `tartfleet logs RUNNER`; it is stopped at job_timeout, or by `tartfleet drain NODE --force`"
            }
            Self::Undeletable => {
                "cancel its job at GitHub if one is shown there, and run `tartfleet doctor`"
            }
        }
    }
}

/// `seen` is since when this leader has had the runner's present sign.
fn jobless_since(runner: &Runner, seen: Time) -> Time {
    runner.jobless_since.map_or(seen, |noted| noted.min(seen))
}

/// The latest that a runner's completed job can have ended, by our clock. We may have heard of it
/// minutes later, or a leader may have died before it noted that on the runner.
fn ended_by(job: &Job, runner: &Runner) -> Option<Time> {
    let ran = job.completed_at.zip(job.started_at).map(|(ended, began)| ended.since(began));
    let by_github = runner.timeline.job_started.zip(ran).map(|(began, ran)| began + ran);
    by_github.into_iter().chain(runner.timeline.job_ended).min()
}

impl Cluster {
    /// `None` unless its node is heard, and reports it.
    pub(crate) fn sign_of(&self, runner: &Runner) -> Option<(Sign, Time)> {
        let node = self.node_of(runner).filter(|node| node.health == Health::Ready)?;
        self.presence.get(&node.name)?.signs.get(&runner.name)
    }

    /// Stores since when each guest has been without its job. Otherwise every failover would start
    /// that wait again, and leaders that come and go would never free the slot.
    pub(crate) fn note_jobless_guests(&mut self, now: Time) {
        let changed = self.runners.values().filter(|it| it.took_job()).filter_map(|runner| {
            let noted = match self.sign_of(runner)? {
                (Sign::Busy, _) => None,
                (Sign::Idle | Sign::JobGone | Sign::Unheard, since)
                    if now.since(since) >= PASSING =>
                {
                    runner.jobless_since.or(Some(since))
                }
                _ => return None,
            };
            (noted != runner.jobless_since).then(|| (runner.name.clone(), noted))
        });
        for (name, noted) in Vec::from_iter(changed) {
            self.runners.edit(&name, |runner| runner.jobless_since = noted);
        }
    }

    /// Whether a runner took a job and seems to have none any more, so that GitHub is to be asked.
    pub(crate) fn seems_jobless(&self, runner: &Runner, loads: &Loads, now: Time) -> bool {
        let Some((started, (sign, since))) = runner.timeline.job_started.zip(self.sign_of(runner))
        else {
            return false;
        };
        let lasted = now.since(jobless_since(runner, since).max(started));
        match sign {
            Sign::Idle | Sign::JobGone => lasted >= GUEST_LAG,
            // GitHub has been known to delete a busy runner, so silence alone is no reason to ask.
            Sign::Unheard => lasted >= RECONNECT && self.github_doubts_job(runner, loads),
            Sign::Starting | Sign::Busy | Sign::Stopping => false,
        }
    }

    /// Whether a VM with no job lives on although it was said to be stopping, as by a Mac's clone.
    /// It is then no supply, so no other rule would retire it.
    pub(crate) fn has_revived(&self, runner: &Runner) -> bool {
        runner.phase == Phase::Stopping
            && !runner.took_job()
            && runner.retiring.is_none()
            && matches!(self.sign_of(runner), Some((Sign::Idle | Sign::Unheard, _)))
    }

    /// Whether both witnesses have seen a runner's job end. It can take no other, so it is retired
    /// even while its registration cannot be deleted.
    pub(crate) fn is_spent(&self, runner: &Runner, now: Time) -> bool {
        runner.timeline.job_ended.is_some()
            && (self.sign_of(runner)).is_some_and(|(sign, since)| {
                sign == Sign::JobGone && now.since(jobless_since(runner, since)) >= GUEST_LAG
            })
    }

    /// Whether anything that GitHub has said suggests that a runner's job is over.
    fn github_doubts_job(&self, runner: &Runner, loads: &Loads) -> bool {
        let is_running = runner.job.as_ref().is_some_and(|job| self.jobs.contains_key(job));
        runner.timeline.job_ended.is_some()
            || match self.set_of(runner) {
                Some(set) if is_running => loads.of(set).unconfirmed_by(set) > 0,
                Some(set) => loads.of(set).overfills(set, self.orphans_in(set)),
                None => !is_running,
            }
    }

    /// The jobs that a set goes on counting as running after their VMs have gone.
    fn orphans_in(&self, set: &ScaleSet) -> u32 {
        let records = self.jobs.values().filter(|it| it.set_pool() == Some(&set.wanted.name.pool));
        let is_gone = |name| self.runners.get(name).is_none_or(|it| it.phase >= Phase::Stopping);
        count(records.filter(|it| it.job.runner.as_ref().is_some_and(is_gone)))
    }

    /// The VMs that we have written off, and that still hold their slots as they will not stop.
    pub(crate) fn stuck_strays(
        &self,
        now: Time,
    ) -> impl Iterator<Item = (&NodeName, &VmReport, Stuck)> {
        self.presence.iter().filter(|(_, it)| it.attending).flat_map(move |(node, presence)| {
            let vms = presence.status.iter().flat_map(|status| &status.vms);
            vms.filter(|vm| vm.phase == Phase::Stopping).filter_map(move |vm| {
                let lasted = now.since(presence.signs.get(&vm.name)?.1);
                let is_stuck = lasted >= STUCK && !presence.bound.contains(&vm.name);
                is_stuck.then_some((node, vm, Stuck::Stopping(lasted)))
            })
        })
    }

    /// `None` for a runner that is making progress, and for one on a silent node.
    pub(crate) fn stuck(&self, runner: &Runner, now: Time) -> Option<Stuck> {
        let over = |start: Time, limit| Some(now.since(start)).filter(|lasted| *lasted >= limit);
        let timeline = &runner.timeline;
        self.presence.get(runner.node.as_ref()?).filter(|it| it.attending)?;
        self.node_of(runner).filter(|node| node.health == Health::Ready)?;
        let Some((sign, since)) = self.sign_of(runner) else {
            let assigned = timeline.scheduled?.max(self.listening_since);
            return over(assigned, STUCK).map(Stuck::Starting);
        };
        if let Some(ordered) = timeline.stopped.filter(|_| sign != Sign::Stopping) {
            return over(ordered.max(since), STUCK).map(Stuck::Stopping);
        }
        match sign {
            Sign::Starting if runner.order == Order::Warm && runner.phase == Phase::Warm => None,
            Sign::Starting => over(since.max(timeline.taken.unwrap_or(since)), STUCK_STARTING)
                .map(Stuck::Starting),
            Sign::Stopping => over(since, STUCK).map(Stuck::Stopping),
            Sign::Unheard => over(since, STUCK_UNHEARD).map(Stuck::Unheard),
            Sign::Busy => match runner.job.as_ref().and_then(|id| self.find_job(id)) {
                Some(job) if job.state < JobState::Completed => None,
                Some(job) if job.state == JobState::Completed => {
                    over(ended_by(job, runner)?, STUCK).map(Stuck::Outliving)
                }
                _ => over(since, STUCK)
                    .filter(|_| self.github_doubts_job(runner, &self.loads()))
                    .map(Stuck::Unconfirmed),
            },
            Sign::Idle | Sign::JobGone if runner.order == Order::Retire => {
                over(since.max(timeline.withdrawn.unwrap_or(since)), STUCK).map(Stuck::Unretired)
            }
            Sign::Idle | Sign::JobGone => {
                let since = jobless_since(runner, since);
                let is_late =
                    timeline.job_started.and_then(|at| over(since.max(at), STUCK)).is_some();
                (is_late || self.withdrawals.failures(&runner.name) >= STUCK_WITHDRAWALS)
                    .then_some(Stuck::Undeletable)
            }
        }
    }
}
