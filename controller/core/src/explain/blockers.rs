//! What stands between a pool's waiting jobs and their runners.

use std::{borrow::Cow, fmt, time::Duration};

use tartfleet_model::{
    Blame, HoldId, ImageRef, ImageState, Node, NodeName, Outcome, Phase, PoolName, Problem,
    Refusal, Refusals, Runner, RunnerSpec, Time,
};

use crate::{
    Cluster, Source,
    demand::{self, Shortfall, Snapshot},
    pools::Failing,
};

pub const DOCTOR: &str = "run `tartfleet doctor`";
/// Longer than the longest pause between warm VMs that fail.
const FAILING_LASTS: Duration = Duration::from_mins(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    JitRefused(String),
    NoScheduler,
    /// A node has room, and the scheduler is about to use it.
    Unplaced,
    /// This node will have room once a warm VM has been taken or stopped.
    Warm(NodeName),
    /// This node has room, but other pools are waiting too.
    Behind(NodeName),
    Nodes(Refusals),
    /// The same, where a node group can make up for them.
    NodesSoFar(Refusals),
    /// This node is full, and one of its VMs is held.
    Held {
        hold: HoldId,
        node: NodeName,
        /// Whether no job will end, and no host come, to make other room.
        is_all_room: bool,
    },
    NoGroupFits,
    NoScaler,
    DryRun,
    Scaler(Problem),
    FetchFailing {
        node: NodeName,
        image: ImageRef,
        error: String,
    },
    MaxRunners(u32),
    /// Its `max_runners` is 0, and no job is known to wait.
    Paused,
    StartsFailing(Outcome),
    ImageFailing {
        image: String,
        outcome: Outcome,
    },
    PassedOver,
    Unservable {
        jobs: u32,
        /// Whether some of them are only a scale set's count.
        is_stale_count: bool,
    },
    Stranded(u32),
    /// Its scale set takes no jobs, as another pool can serve them.
    Yielding,
    SourceFailing {
        source: Source,
        error: String,
    },
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JitRefused(why) => write!(f, "no runner can be registered: {why}"),
            Self::NoScheduler => f.write_str("no scheduler is running"),
            Self::Unplaced => f.write_str("a node has room, and the scheduler has yet to use it"),
            Self::Warm(node) => write!(f, "a warm VM on {node} has yet to give way"),
            Self::Behind(node) => {
                write!(f, "the room on {node} is kept for a runner that is ahead of it")
            }
            Self::Nodes(refusals) | Self::NodesSoFar(refusals) => refusals.fmt(f),
            Self::Held { hold, node, .. } => write!(f, "{hold} keeps a failed job's VM on {node}"),
            Self::NoGroupFits => f.write_str("no node group's hosts would fit it"),
            Self::NoScaler => f.write_str("no scaler is running, so no host is bought or released"),
            Self::DryRun => f.write_str("scaling is a dry run, so no host is bought or released"),
            Self::Scaler(problem) => f.write_str(&problem.what),
            Self::FetchFailing { node, error, .. } => {
                write!(f, "{node} cannot fetch the image: {error}")
            }
            Self::MaxRunners(limit) => write!(f, "max_runners is {limit}"),
            Self::Paused => f.write_str("max_runners is 0"),
            Self::StartsFailing(outcome) => write!(f, "the last runner ended as {outcome}"),
            Self::ImageFailing { image, outcome } => {
                write!(f, "the image {image} does not start: {}", outcome.detail)
            }
            Self::PassedOver => f.write_str("GitHub gave the last runner none of the waiting jobs"),
            Self::Unservable { jobs, .. } => write!(
                f,
                "GitHub counts {} and gives none to idle runners, so only one runner at a time tries",
                plural(*jobs, "waiting job", "waiting jobs")
            ),
            Self::Stranded(jobs) => write!(
                f,
                "GitHub has {} and no longer assigns any to the scale set",
                plural(*jobs, "queued job", "queued jobs")
            ),
            Self::Yielding => {
                f.write_str("it cannot serve jobs just now, so it leaves them to other pools")
            }
            Self::SourceFailing { source, error } => write!(f, "{source}: {error}"),
        }
    }
}

impl Blocker {
    /// `None` for what is no fault, and passes by itself.
    pub fn cure(&self) -> Option<&str> {
        match self {
            Self::Unplaced
            | Self::Warm(_)
            | Self::Behind(_)
            | Self::NodesSoFar(_)
            | Self::Yielding
            | Self::Paused
            | Self::Held { is_all_room: false, .. }
            | Self::MaxRunners(1..) => None,
            Self::NoGroupFits => Some(
                "change the pool's cpu, memory or selector, or give a node group the labels that it selects",
            ),
            Self::Held { .. } => {
                Some("no job can start until a hold ends; end one with `tartfleet unhold`")
            }
            Self::NoScaler => Some("start `tartfleet-scaler run`"),
            Self::DryRun => Some("see `tartfleet plan`, and then take dry_run out of fleet.yaml"),
            Self::Scaler(problem) => problem.cure.as_deref(),
            Self::MaxRunners(0) => Some("raise max_runners"),
            Self::JitRefused(_) => Some(DOCTOR),
            Self::NoScheduler => Some("start `tartfleet-scheduler run`"),
            Self::Nodes(refusals) => cure_for_nodes(refusals),
            Self::FetchFailing { image, .. } => Some(fetch_cure(image)),
            Self::StartsFailing(Outcome { blame: Some(Blame::GitHub), .. }) => Some(DOCTOR),
            Self::StartsFailing(_) => {
                Some("see `tartfleet get runners --all` and `tartfleet logs RUNNER`")
            }
            Self::ImageFailing { .. } => {
                Some("mend the image, or go back with `tartfleet rollout undo POOL`")
            }
            Self::Unservable { is_stale_count: true, .. } => Some(
                "if GitHub shows no such job queued, its count is stale: run `tartfleet recreate POOL`",
            ),
            Self::Stranded(_) => Some(
                "find it with `tartfleet get jobs`, cancel its run at GitHub, and re-run the failed jobs",
            ),
            Self::PassedOver | Self::Unservable { .. } => Some(
                "check that the runner group admits the repository, and that VMs can reach GitHub",
            ),
            Self::SourceFailing { source: Source::Webhooks, .. } => {
                Some("make webhook_secret_file hold the secret that the webhook has")
            }
            Self::SourceFailing { source: Source::Sweep(_), .. } => Some(
                "run `tartfleet doctor`; if it is only behind, a scale set would need no sweeps",
            ),
            Self::SourceFailing { .. } => Some(DOCTOR),
        }
    }

    pub fn problem(&self) -> Problem {
        Problem { what: self.to_string(), cure: self.cure().map(Into::into) }
    }
}

pub fn fetch_cure(image: &ImageRef) -> &'static str {
    if image.is_local() {
        "make a VM of that name on the Mac, or give the image's full name with its registry"
    } else {
        "check the image's name, its login under `registries` in fleet.yaml, and the node's free disk"
    }
}

fn cure_for_nodes(refusals: &Refusals) -> Option<&'static str> {
    let any = |refusal| refusals.count(refusal) > 0;
    if refusals.nodes() == 0 {
        Some("add a Mac with `tartfleet token create` and `tarter join`")
    } else if any(Refusal::Full) || any(Refusal::MissingImage) || any(Refusal::Throttled) {
        None
    } else if refusals.count(Refusal::TooSmall) + refusals.count(Refusal::NotSelected)
        == refusals.nodes()
    {
        Some(
            "it can never fit; change the pool's cpu, memory or selector, or add a Mac that suits it",
        )
    } else if any(Refusal::HostTooOld) {
        Some("update macOS on the nodes, or use an image with an older one")
    } else if any(Refusal::NoSoftnet) {
        Some("install Softnet on the nodes, and see `tarter doctor`")
    } else if any(Refusal::FolderNotShared) {
        Some("allow the pool's folders on the nodes, with `tarter run --share-folder PATH`")
    } else if any(Refusal::Cordoned) || any(Refusal::Draining) || any(Refusal::Drained) {
        Some("run `tartfleet uncordon NODE`")
    } else {
        Some("see `tartfleet get nodes`")
    }
}

impl Cluster {
    /// Most telling first. Empty if every waiting job has a runner on its way.
    pub(super) fn blockers(
        &self,
        snapshot: &Snapshot,
        nodes: &[Cow<Node>],
        now: Time,
    ) -> Vec<Blocker> {
        let Some(pool) = snapshot.pool else { return Vec::new() };
        let (memory, queue) = (self.pools.get(&pool.name), snapshot.queue);
        let has_jobs = queue.waiting > 0;
        let refusal = memory.filter(|_| has_jobs).and_then(|it| it.refusal.clone());
        let mut blockers = Vec::from_iter(refusal.map(Blocker::JitRefused));
        let is_unplaced =
            snapshot.runners.iter().any(|it| it.phase == Phase::Pending && !it.is_probe);
        let is_yielding = self.set_in_use(&pool.name).is_some_and(|set| set.is_yielding);
        if (has_jobs && is_unplaced) || (queue.unassigned > 0 && is_yielding) {
            blockers.extend(self.why_pending(&pool.name, &self.spec_of(pool), nodes));
        }
        let shortfall = has_jobs.then(|| demand::plan(snapshot, now).shortfall).flatten();
        let is_at_limit =
            self.set_in_use(&pool.name).is_some_and(|set| set.assigned >= set.wanted.capacity);
        match (shortfall, pool.max_runners) {
            (Some(Shortfall::MaxRunners(limit)), _) => blockers.push(Blocker::MaxRunners(limit)),
            (_, Some(0)) if queue.length() == 0 => blockers.push(Blocker::Paused),
            (_, Some(limit)) if is_at_limit => blockers.push(Blocker::MaxRunners(limit)),
            _ => blockers.extend(is_yielding.then_some(Blocker::Yielding)),
        }
        let failing = memory.and_then(|memory| memory.failing.as_ref());
        let failing = failing.filter(|it| has_jobs || self.keeps_failing(&pool.name, it, now));
        blockers.extend(failing.map(|it| {
            let (image, outcome) = (self.image_title(&it.image), it.outcome.clone());
            match outcome.blame {
                Some(Blame::Image) => Blocker::ImageFailing { image, outcome },
                None if it.nodes.len() > 1 => Blocker::ImageFailing { image, outcome },
                _ => Blocker::StartsFailing(outcome),
            }
        }));
        match queue.unservable {
            0 if has_jobs && memory.is_some_and(|it| it.passed_over) => {
                blockers.push(Blocker::PassedOver)
            }
            0 => {}
            jobs => blockers.push(Blocker::Unservable { jobs, is_stale_count: queue.unnamed > 0 }),
        }
        blockers.extend((queue.stranded > 0).then_some(Blocker::Stranded(queue.stranded)));
        blockers
    }

    /// Whether a pool's starts have failed again and again, and no VM of it has booted since.
    fn keeps_failing(&self, pool: &PoolName, failing: &Failing, now: Time) -> bool {
        let has_booted = |it: &Runner| it.pool == *pool && it.timeline.warm > Some(failing.at);
        failing.rounds > 1
            && now.since(failing.at) < FAILING_LASTS
            && !self.runners.values().any(has_booted)
    }

    pub(super) fn why_pending(
        &self,
        pool: &PoolName,
        spec: &RunnerSpec,
        nodes: &[Cow<Node>],
    ) -> Vec<Blocker> {
        let refusals = nodes.iter().map(|node| self.lasting_refusal(node, spec).ok_or(node));
        let refusals = match refusals.collect() {
            Ok(refusals) => refusals,
            Err(first) => {
                let free = nodes.iter().find(|node| node.refusal(spec).is_none());
                let roomy = free.unwrap_or(first);
                let is_rival = |it: &Runner| {
                    it.spec != *spec && self.lasting_refusal(roomy, &it.spec).is_none()
                };
                let contested =
                    self.runners.values().any(|it| it.phase == Phase::Pending && is_rival(it));
                return vec![match (self.has_scheduler, contested) {
                    (false, _) => Blocker::NoScheduler,
                    (true, true) => Blocker::Behind(roomy.name.clone()),
                    (true, false) if free.is_some() => Blocker::Unplaced,
                    (true, false) => Blocker::Warm(roomy.name.clone()),
                }];
            }
        };
        let failed_fetch = self.presence.iter().find_map(|(node, presence)| {
            let mut images = presence.status.iter().flat_map(|status| &status.images);
            let failed = images.find(|it| it.image == spec.image && it.state == ImageState::Failed);
            Some(Blocker::FetchFailing {
                node: node.clone(),
                image: spec.image.clone(),
                error: failed?.detail.clone(),
            })
        });
        let can_grow = self.groups().any(|group| group.could_hold(spec));
        let full = || nodes.iter().filter(|node| node.refusal(spec) == Some(Refusal::Full));
        let held = full().find_map(|node| self.held_on(&node.name).next()).map(|(hold, vm)| {
            let is_all_room =
                !can_grow && full().all(|it| self.runners_on(&it.name).all(Runner::is_warm));
            Blocker::Held { hold: hold.id.clone(), node: vm.node.clone(), is_all_room }
        });
        let nodes = match nodes {
            _ if can_grow => Blocker::NodesSoFar(refusals),
            [] if !self.fleet.node_groups.is_empty() => return vec![Blocker::NoGroupFits],
            _ => Blocker::Nodes(refusals),
        };
        [nodes]
            .into_iter()
            .chain(held)
            .chain(failed_fetch)
            .chain(self.scaler_blockers(pool))
            .collect()
    }

    /// As [`Node::refusal`], but warm VMs make no node full, as they give way to any job.
    pub(crate) fn lasting_refusal(&self, node: &Node, spec: &RunnerSpec) -> Option<Refusal> {
        let would_fit = || {
            let warm = self.runners_on(&node.name).filter(|it| it.is_warm());
            (node.free() + warm.map(|it| it.spec.resources()).sum()).covers(spec.resources())
        };
        node.refusal(spec).filter(|it| *it != Refusal::Full || !would_fit())
    }

    pub(super) fn source_blocker(&self, source: Source) -> Option<Blocker> {
        let error = self.sources.get(&source)?.error.clone()?;
        Some(Blocker::SourceFailing { source, error })
    }
}

/// Blockers on one line; `None` if there are none.
pub fn summary(blockers: &[Blocker]) -> Option<String> {
    let parts: Vec<_> = blockers.iter().map(ToString::to_string).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

pub fn plural(count: u32, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
