//! The struct that holds the owners, and the lookups that go across them.

use std::{borrow::Cow, sync::LazyLock};

use tartfleet_model::base::{
    Check, ClusterId, JobId, NodeName, Period, PoolName, Resources, RunnerName, Time,
};
use tartfleet_model::fleet::{Fleet, Pool};
use tartfleet_model::host::HostState;
use tartfleet_model::job::Job;
use tartfleet_model::node::{CapacityType, Node, NodeLabels, NodeStatus, Refusal};
use tartfleet_model::runner::{Runner, RunnerSpec};
use tartfleet_model::source::{OLD_TARTER, SourceConfig, SourceKind};

use crate::{
    settings::Settings,
    state::{
        access::{AuditLog, Credentials, Logins, Tokens},
        caches::Caches,
        clock::Clock,
        events::Events,
        former_pools::FormerPools,
        history::History,
        holds::Holds,
        hosts::Hosts,
        images::Images,
        job_results::JobResults,
        jobs::Jobs,
        ledger::{Ledger, Meter},
        lost_jobs::LostJobs,
        nodes::Nodes,
        notifications::Notifications,
        pools::Pools,
        registrations::Registrations,
        reservations::Reserves,
        runners::Runners,
        seen::Seen,
        sources::Sources,
        strikes::Strikes,
        usage::Usage,
    },
    storage::Record,
};

/// What is assumed of a node until it reports.
static UNHEARD: LazyLock<NodeStatus> = LazyLock::new(NodeStatus::default);

/// One leader's view of the cluster.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) id: ClusterId,
    pub(crate) settings: Settings,
    pub(crate) rng: fastrand::Rng,
    /// The fleet as it was applied.
    pub(crate) applied: Fleet,
    /// The same, with the settings that its schedules give now. Decisions go by this one.
    pub(crate) fleet: Fleet,
    /// The times between which no schedule switches.
    pub(crate) fleet_holds: Period,
    /// What `tartfleet up` last found in its file.
    pub(crate) config_file: Option<Fleet>,
    /// Records that are in no table, such as the fleet, and that have yet to be stored.
    pub(crate) unstored: Vec<Record>,
    pub(crate) has_scheduler: bool,

    pub(crate) audit: AuditLog,
    pub(crate) caches: Caches,
    pub(crate) clock: Clock,
    pub(crate) credentials: Credentials,
    pub(crate) events: Events,
    pub(crate) former_pools: FormerPools,
    pub(crate) history: History,
    pub(crate) usage: Usage,
    pub(crate) holds: Holds,
    pub(crate) hosts: Hosts,
    pub(crate) images: Images,
    pub(crate) job_results: JobResults,
    pub(crate) jobs: Jobs,
    pub(crate) ledger: Ledger,
    pub(crate) lost_jobs: LostJobs,
    pub(crate) meter: Meter,
    pub(crate) nodes: Nodes,
    pub(crate) notifications: Notifications,
    pub(crate) pools: Pools,
    pub(crate) reservations: Reserves,
    pub(crate) registrations: Registrations,
    pub(crate) runners: Runners,
    pub(crate) sources: Sources,
    pub(crate) strikes: Strikes,
    pub(crate) tokens: Tokens,
    pub(crate) logins: Logins,
}

/// Makes a [`Seen`] of a cluster. A method would borrow all of it. This borrows only the fields
/// that it names, so any other owner can be changed meanwhile.
macro_rules! seen {
    ($cluster:expr) => {
        $crate::state::seen::Seen {
            fleet: &$cluster.fleet,
            clock: &$cluster.clock,
            nodes: &$cluster.nodes,
            runners: &$cluster.runners,
            registrations: &$cluster.registrations,
            jobs: &$cluster.jobs,
            history: &$cluster.history,
        }
    };
}
pub(crate) use seen;

impl Cluster {
    pub(crate) fn empty(id: ClusterId, settings: Settings, seed: u64, now: Time) -> Self {
        Self {
            id,
            rng: fastrand::Rng::with_seed(seed),
            applied: Fleet::default(),
            fleet: Fleet::default(),
            fleet_holds: Period { since: now, until: now },
            config_file: None,
            unstored: Vec::new(),
            has_scheduler: false,
            audit: AuditLog::default(),
            caches: Caches::default(),
            clock: Clock::new(settings.clock, now),
            credentials: Credentials::default(),
            events: Events::default(),
            former_pools: FormerPools::default(),
            history: History::default(),
            usage: Usage::default(),
            holds: Holds::default(),
            hosts: Hosts::default(),
            images: Images::default(),
            job_results: JobResults::default(),
            jobs: Jobs::default(),
            ledger: Ledger::new(settings.ledger_bytes),
            lost_jobs: LostJobs::default(),
            meter: Meter::default(),
            nodes: Nodes::default(),
            notifications: Notifications::default(),
            pools: Pools::default(),
            reservations: Reserves::default(),
            registrations: Registrations::default(),
            runners: Runners::default(),
            sources: Sources::default(),
            strikes: Strikes::default(),
            tokens: Tokens::default(),
            logins: Logins::default(),
            settings,
        }
    }

    pub(crate) fn seen(&self) -> Seen<'_> {
        seen!(self)
    }

    pub fn id(&self) -> &ClusterId {
        &self.id
    }

    /// The fleet as it was applied.
    #[expect(clippy::misnamed_getters, reason = "only the core has a use for the one in force")]
    pub fn fleet(&self) -> &Fleet {
        &self.applied
    }

    /// Finds a runner, whether it is live or has ended.
    pub fn runner(&self, name: &RunnerName) -> Option<&Runner> {
        self.seen().runner(name)
    }

    /// Finds a job, whether it is live or has ended, by its own id or by any of its aliases.
    pub fn find_job(&self, id: &JobId) -> Option<&Job> {
        self.seen().job(id)
    }

    /// The spec that a pool's next runner is placed by.
    pub(crate) fn spec_of(&self, pool: &Pool) -> RunnerSpec {
        let mut spec = self.images.spec_of(pool, &self.fleet);
        let policy = self.pools.policies().iter().find(|policy| policy.name == pool.name);
        policy.iter().for_each(|policy| spec.share_with(&policy.spec));
        spec
    }

    /// The labels that a node has from its node group.
    pub(crate) fn group_labels(&self, node: &NodeName) -> NodeLabels {
        self.hosts.labels_of(node).cloned().unwrap_or_default()
    }

    /// The CI service to name in a message about a pool.
    pub fn source_kind_of(&self, pool: &PoolName) -> SourceKind {
        let source = self.fleet.pool(pool).and_then(|pool| self.fleet.source_of(pool));
        source.map(SourceConfig::kind).unwrap_or_default()
    }

    /// Whether the fleet has a GitLab pool, and the node's `tarter` could not run its jobs.
    pub(crate) fn is_too_old_for_gitlab(&self, node: &NodeName) -> bool {
        self.nodes.status(node).is_some_and(|status| !status.runs_gitlab)
            && self.fleet.pools_with_gitlab().next().is_some()
    }

    /// A node as the scheduler sees it.
    pub fn node(&self, name: &NodeName) -> Option<Node> {
        let (record, session) = self.nodes.get(name).zip(self.nodes.session(name))?;
        let status = session.status.as_ref().unwrap_or(&UNHEARD);
        // Every VM that the node reports holds its room, whatever the store says.
        let bound = self.runners.on(name);
        let strays = (session.vms()).filter(|vm| {
            !vm.phase.has_ended() && bound.clone().all(|runner| runner.name != vm.name)
        });
        let specs = bound.clone().map(|runner| &runner.spec).chain(strays.map(|vm| &vm.spec));
        let foreign = Resources { slots: status.foreign_vms, ..Resources::default() };
        let too_new = self.images.revisions().filter(|revision| session.is_too_old_for(revision));
        let mut labels = record.labels.clone();
        if !status.runs_gitlab && self.is_too_old_for_gitlab(name) {
            labels.extend(OLD_TARTER.0.parse().ok().zip(OLD_TARTER.1.parse().ok()));
        }
        Some(Node {
            name: name.clone(),
            health: record.health,
            admission: record.admission(),
            rebooting: record.is_expected_back(),
            quarantine: record.quarantine.as_ref().map(|quarantine| quarantine.evidence.clone()),
            throttled: self.job_results.is_throttled(name),
            connected: session.is_connected,
            checks_pass: status.checks.iter().all(Check::allows_work),
            capacity: record.capacity,
            used: specs.map(RunnerSpec::resources).sum::<Resources>() + foreign,
            images: session.ready_images.clone(),
            too_old_for: too_new.map(|revision| revision.reference().clone()).collect(),
            labels,
            tenure: match self.hosts.of_node(name) {
                Some(host) if host.state == HostState::Surplus => CapacityType::Surplus,
                Some(_) => CapacityType::Rented,
                None => status.tenure,
            },
            has_softnet: status.has_softnet,
            shared_folders: status.shared_folders.clone(),
            failed_starts: self.strikes.recent_on(name),
            reservations: self.reservations.unused_on(name, &self.runners),
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.nodes.keys().filter_map(|name| self.node(name))
    }

    /// As [`Self::nodes`], but a node is built only if it may have changed since it was last
    /// published.
    pub(crate) fn each_node(&self) -> impl Iterator<Item = Cow<'_, Node>> {
        self.nodes.sessions().filter_map(|(name, session)| match &session.published {
            Some(node) if !self.nodes.is_touched(name) => Some(Cow::Borrowed(node)),
            _ => self.node(name).map(Cow::Owned),
        })
    }

    /// As [`Node::refusal`], for a job of `pool`. Warm VMs make no node full, as they give way to any
    /// job, and other pools' reservations do.
    pub(crate) fn lasting_refusal(
        &self,
        node: &Node,
        pool: &PoolName,
        spec: &RunnerSpec,
    ) -> Option<Refusal> {
        match node.refusal(spec) {
            None if node.reservations.is_empty() => None,
            None | Some(Refusal::Full) => {
                let warm = self.runners.warm_on(&node.name);
                let spare = node.free() + warm.map(|runner| runner.spec.resources()).sum();
                let open = spare.saturating_sub(node.reservations.closed_to(pool));
                let refusal =
                    if spare.covers(spec.resources()) { Refusal::Reserved } else { Refusal::Full };
                (!open.covers(spec.resources())).then_some(refusal)
            }
            refusal => refusal,
        }
    }

    /// False only if there are nodes or groups in `fleet`, and each is too small or not selected.
    pub fn fits_somewhere(&self, pool: &Pool, fleet: &Fleet) -> bool {
        let mut known = self.nodes.values().filter(|node| node.has_run()).peekable();
        let groups = &fleet.node_groups;
        (known.peek().is_none() && groups.is_empty())
            || groups.iter().any(|settings| {
                let size =
                    self.hosts.group(&settings.id()).and_then(|group| group.known_capacity());
                settings.could_hold(&pool.spec())
                    && size.is_none_or(|size| size.covers(pool.resources()))
            })
            || known.any(|node| node.could_hold(pool))
    }
}
