//! The state itself: loading it, planning over it, and collecting what changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use tartfleet_model::{
    Assignment, AuditEntry, ClusterId, Credential, Event, Fleet, GitHubUrl, Hold, HoldId, ImageRef,
    JobId, Node, NodeName, PoolName, PoolPolicy, Rollout, Runner, RunnerName, RunnerProgram,
    ScaleSetName, TemplateId, Time, clock::Standing,
};

use crate::{
    Ca, Change, Effect, JobResult, Key, LoadError, Record, Registration, ScaleSet, Source, Token,
    apply::FormerPool,
    census::{ByPool, Queued},
    disks::Disks,
    errands::Retries,
    estate::Rented,
    history::History,
    images::Turns,
    job_record::JobRecord,
    ledger::{Book, Meter},
    lockouts::{Holders, Lockout},
    nodes::{NodeRecord, Presence},
    pools::PoolMemory,
    results::Results,
    rollouts::{LookUp, StoredTemplate},
    serving::Serving,
    set_jobs::Doubts,
    sources::Answering,
    table::{Index, Table},
};

/// Planning runs every few seconds at least. After a longer gap than this, it was we who were away.
pub(crate) const STALL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    pub heartbeat_interval: Duration,
    /// How long a node may be silent before its runners are replaced.
    pub lost_after: Duration,
    pub history_bytes: usize,
    pub ledger_bytes: usize,
    /// The keys of members inside the controller's own process. They end with it, so they are not
    /// stored, and as they are beside the CA, there is no locking them out.
    pub inner_keys: BTreeSet<String>,
    /// `None` while the cluster has only its first CA.
    pub ca: Option<Ca>,
    /// As the term begins. [`Cluster::set_clock`] keeps it up to date.
    pub clock: Standing,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            heartbeat_interval: Duration::from_secs(15),
            lost_after: Duration::from_mins(3),
            history_bytes: 32 << 20,
            ledger_bytes: 48 << 20,
            inner_keys: BTreeSet::new(),
            ca: None,
            clock: Standing::Confirmed,
        }
    }
}

/// What has happened since [`Cluster::take_changes`] was last called.
#[derive(Debug, Default)]
pub struct Changes {
    /// Each key at most once, in an order in which any first part is safe to store alone.
    pub records: Vec<Change>,
    /// To send once `records` are durable.
    pub assignments: Vec<(NodeName, Arc<Assignment>)>,
    /// Nodes whose face to placement has changed.
    pub nodes: Vec<Node>,
    /// Every pool's, if any has changed.
    pub policies: Option<Vec<PoolPolicy>>,
    pub job_results: Vec<JobResult>,
}

/// One leader's view of the cluster.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) id: ClusterId,
    pub(crate) settings: Settings,
    pub(crate) rng: fastrand::Rng,

    // Stored.
    pub(crate) fleet: Fleet,
    pub(crate) config_file: Option<Fleet>,
    pub(crate) former_pools: Table<u64, FormerPool>,
    pub(crate) nodes: Table<NodeName, NodeRecord>,
    /// Live ones only.
    pub(crate) runners: Table<RunnerName, Runner, ByPool>,
    pub(crate) registrations: Table<RunnerName, Registration>,
    pub(crate) rollouts: Table<PoolName, Rollout>,
    pub(crate) templates: Table<TemplateId, StoredTemplate>,
    pub(crate) scale_sets: Table<ScaleSetName, ScaleSet>,
    pub(crate) jobs: Table<JobId, JobRecord, Queued>,
    pub(crate) tokens: Table<String, Token>,
    pub(crate) credentials: Table<String, Credential>,
    pub(crate) lockouts: Table<(Holders, NodeName), Lockout>,
    pub(crate) audit: Table<u64, AuditEntry>,
    pub(crate) holds: Table<HoldId, Hold>,
    pub(crate) history: History,
    pub(crate) book: Book,
    pub(crate) meter: Meter,
    pub(crate) rented: Rented,
    pub(crate) events: Table<u64, Event>,
    /// Records that are in no table and are yet to be stored.
    pub(crate) unstored: Vec<Record>,

    // Known to this leader alone. A new one does without, and errs on the side of waiting.
    pub(crate) presence: BTreeMap<NodeName, Presence>,
    pub(crate) pools: BTreeMap<PoolName, PoolMemory>,
    pub(crate) policies: Vec<PoolPolicy>,
    pub(crate) policies_changed: bool,
    pub(crate) turns: Turns,
    pub(crate) disks: Disks,
    pub(crate) look_ups: BTreeMap<ImageRef, LookUp>,
    pub(crate) serving: Serving,
    pub(crate) results: Results,
    pub(crate) doubts: Doubts,
    /// By repository, the webhook pools that passed over a job of it which another pool then ran.
    pub(crate) shunned: BTreeMap<String, BTreeSet<PoolName>>,
    /// When each image last started a job.
    pub(crate) image_worked: BTreeMap<ImageRef, Time>,
    /// The nodes that have strikes against them.
    pub(crate) suspects: BTreeSet<NodeName>,
    /// Nodes that had runners, and were not ready, when they were last judged.
    pub(crate) silent: Vec<NodeName>,
    /// Ended runners whose VMs are kept, since then, until it is known whether a hold wants them.
    pub(crate) offered: BTreeMap<RunnerName, Time>,
    pub(crate) sources: BTreeMap<Source, Answering>,
    pub(crate) programs: BTreeMap<GitHubUrl, RunnerProgram>,
    pub(crate) has_scheduler: bool,
    pub(crate) withdrawals: Retries<RunnerName>,
    pub(crate) job_checks: Retries<JobId>,
    pub(crate) touched_nodes: BTreeSet<NodeName>,
    /// Ended runners whose jobs have yet to enter the ledger, in case the history drops them.
    pub(crate) unentered: BTreeMap<RunnerName, Runner>,
    pub(crate) led_since: Time,
    /// How far the scaler's clock was from ours when it last called.
    pub(crate) scaler_skew: Duration,
    /// No node's silence counts from before this.
    pub(crate) listening_since: Time,
    pub(crate) last_planned: Time,
    /// When many nodes were last silent together.
    pub(crate) network_suspected: Time,
}

impl Cluster {
    /// `authority` is the CA's fingerprint, and `seed` makes runner names.
    pub fn load(
        id: ClusterId,
        authority: &str,
        settings: Settings,
        records: impl IntoIterator<Item = Record>,
        seed: u64,
        now: Time,
    ) -> Result<Self, LoadError> {
        let mut cluster = Self {
            id,
            settings,
            rng: fastrand::Rng::with_seed(seed),
            fleet: Fleet::default(),
            config_file: None,
            former_pools: Table::default(),
            nodes: Table::default(),
            runners: Table::default(),
            registrations: Table::default(),
            rollouts: Table::default(),
            templates: Table::default(),
            scale_sets: Table::default(),
            jobs: Table::default(),
            tokens: Table::default(),
            credentials: Table::default(),
            lockouts: Table::default(),
            audit: Table::default(),
            holds: Table::default(),
            history: History::default(),
            book: Book::default(),
            meter: Meter::default(),
            rented: Rented::default(),
            events: Table::default(),
            unstored: vec![Record::Authority(authority.into())],
            presence: BTreeMap::new(),
            pools: BTreeMap::new(),
            policies: Vec::new(),
            policies_changed: false,
            turns: Turns::default(),
            disks: Disks::default(),
            look_ups: BTreeMap::new(),
            serving: Serving::default(),
            results: Results::default(),
            doubts: Doubts::default(),
            shunned: BTreeMap::new(),
            image_worked: BTreeMap::new(),
            suspects: BTreeSet::new(),
            silent: Vec::new(),
            offered: BTreeMap::new(),
            sources: BTreeMap::new(),
            programs: BTreeMap::new(),
            has_scheduler: false,
            withdrawals: Retries::default(),
            job_checks: Retries::default(),
            touched_nodes: BTreeSet::new(),
            unentered: BTreeMap::new(),
            led_since: now,
            scaler_skew: Duration::ZERO,
            listening_since: now,
            network_suspected: Time::default(),
            last_planned: now,
        };
        let mut stored_ca = None;
        for record in records {
            match record {
                Record::Authority(stored) if stored == authority => cluster.unstored.clear(),
                Record::Authority(_) => return Err(LoadError::OtherCluster),
                Record::Ca(ca) => stored_ca = Some(ca),
                Record::Fleet(fleet) => cluster.fleet = fleet,
                Record::ConfigFile(fleet) => cluster.config_file = Some(fleet),
                Record::FormerPool(it) => cluster.former_pools.load(it.id, it),
                Record::Node(node) => {
                    cluster.presence.entry(node.name.clone()).or_default();
                    cluster.nodes.load(node.name.clone(), node);
                }
                Record::Runner(runner) => {
                    cluster.reserve(&runner);
                    cluster.runners.load(runner.name.clone(), runner);
                }
                Record::Registration(it) => cluster.registrations.load(it.runner.clone(), it),
                Record::Rollout(it) => cluster.rollouts.load(it.pool.clone(), it),
                Record::Template(it) => cluster.templates.load(it.id, it),
                Record::ScaleSet(set) => cluster.scale_sets.load(set.wanted.name.clone(), set),
                Record::Job(record) => cluster.jobs.load(record.job.id.clone(), record),
                Record::Token(token) => cluster.tokens.load(token.hash.clone(), token),
                Record::Credential(it) => cluster.credentials.load(it.key.clone(), it),
                Record::Lockout(it) => cluster.lockouts.load(it.id(), it),
                Record::Audit(entry) => cluster.audit.load(entry.number, entry),
                Record::Hold(hold) => cluster.holds.load(hold.id.clone(), hold),
                Record::Past(past) => cluster.history.load(past),
                Record::Group(group) => cluster.rented.groups.load(group.settings.id(), group),
                Record::Host(host) => cluster.rented.load(host),
                Record::ReleasedHost(host) => cluster.rented.released.load(host.name.clone(), host),
                Record::Event(event) => cluster.events.load(event.number, event),
                Record::Ledger(page) => cluster.book.load(page),
                Record::Usage(usage) => cluster.meter.days.load(usage.day, usage),
            }
        }
        // A controller that lacks the newest CA would lock every member out.
        let generation = |ca: &Option<Ca>| ca.as_ref().map(|it| it.generation);
        if generation(&cluster.settings.ca) > generation(&stored_ca) {
            cluster.unstored.extend(cluster.settings.ca.clone().map(Record::Ca));
        } else if cluster.settings.ca != stored_ca {
            return Err(LoadError::OtherCa);
        }
        cluster.mend_times(now);
        // The last leader may have stopped half way through a change too large for one transaction.
        for id in cluster.jobs.keys_where(|live| cluster.history.job(&live.job.id).is_some()) {
            cluster.jobs.remove(&id);
        }
        cluster.note_silent_nodes();
        cluster.recall_registrations();
        cluster.match_jobs();
        cluster.aim_rollouts(now);
        cluster.follow_groups(now);
        cluster.recall_demand();
        cluster.recall_doubts(now);
        cluster.book.mend();
        cluster.recall_unentered();
        cluster.reckon_bill(now);
        for node in cluster.nodes.keys_where(|_| true) {
            cluster.meter_node(&node);
        }
        Ok(cluster)
    }

    pub fn id(&self) -> &ClusterId {
        &self.id
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn set_has_scheduler(&mut self, has_scheduler: bool) {
        self.has_scheduler = has_scheduler;
    }

    /// Does all that is due. Call it soon after any change, and every second or few.
    pub fn reconcile(&mut self, now: Time) -> Vec<Effect> {
        if now.distance(self.last_planned) > STALL {
            self.listening_since = now;
        }
        let passed = now.since(self.last_planned.max(self.listening_since));
        self.last_planned = now;

        self.judge_nodes(now);
        self.judge_suspects(now);
        self.judge_results(now);
        self.advance_rollouts(now);
        self.plan_disks(now);
        self.grant_turns();
        self.enforce_deadlines(now);
        self.plan_holds(now);
        self.expire_jobs(now);
        self.expire_tokens(now);
        self.expire_credentials(now);
        self.expire_lockouts(now);
        self.plan_scale_sets(now);
        self.judge_demand(passed, now);
        self.plan_pools(now);
        self.plan_warmth(now);
        self.read_meters(now);
        self.enter_timed_jobs(now);
        self.history.trim(self.settings.history_bytes);

        let withdrawals = self.due_withdrawals(now).into_iter().map(Effect::Deregister);
        let jobs = self.due_job_checks(now).into_iter().map(Effect::CheckJob);
        let runs = self.due_run_checks(now).into_iter().map(Effect::ListRun);
        withdrawals.chain(jobs).chain(runs).collect()
    }

    /// Whether something has happened that calls for planning, though it changed no record.
    pub fn wants_reconcile(&self) -> bool {
        self.turns.stale
    }

    /// Ends an update: makes runners for any new webhook jobs, and returns all that has changed.
    pub fn finish_update(&mut self, now: Time) -> Changes {
        self.scale_up(now);
        self.take_changes()
    }

    pub fn take_changes(&mut self) -> Changes {
        // History before what it replaces, a claim's registration before its runner, freed room
        // before new bindings, a node's runners before the node, and its cordon before its host.
        // First of all, who made the change, and whom it locks out.
        let mut records: Vec<_> = changes(&mut self.audit, Key::Audit, Record::Audit).collect();
        records.extend(changes(&mut self.credentials, Key::Credential, Record::Credential));
        records.extend(changes(&mut self.lockouts, Key::Lockout, Record::Lockout));
        records.extend(changes(&mut self.former_pools, Key::FormerPool, Record::FormerPool));
        records.extend(self.unstored.drain(..).map(Change::Put));
        records.extend(changes(&mut self.holds, Key::Hold, Record::Hold));
        records.extend(changes(self.history.table(), Key::Past, Record::Past));
        records.extend(changes(&mut self.registrations, Key::Registration, Record::Registration));
        records.extend(changes(&mut self.runners, Key::Runner, Record::Runner));
        records.extend(changes(&mut self.jobs, Key::Job, Record::Job));
        records.extend(changes(&mut self.templates, Key::Template, Record::Template));
        records.extend(changes(&mut self.rollouts, Key::Rollout, Record::Rollout));
        records.extend(changes(&mut self.scale_sets, Key::ScaleSet, Record::ScaleSet));
        records.extend(changes(&mut self.nodes, Key::Node, Record::Node));
        records.extend(changes(&mut self.tokens, Key::Token, Record::Token));
        let Rented { groups, hosts, released, .. } = &mut self.rented;
        records.extend(changes(released, Key::ReleasedHost, Record::ReleasedHost));
        records.extend(changes(hosts, Key::Host, Record::Host));
        records.extend(changes(groups, Key::Group, Record::Group));
        records.extend(changes(&mut self.events, Key::Event, Record::Event));
        // After its runner is gone, so that no job can be entered twice.
        records.extend(self.book.take_changes());
        records.extend(changes(&mut self.meter.days, Key::Usage, Record::Usage));

        let policies = mem::take(&mut self.policies_changed).then(|| self.policies.clone());
        let job_results = mem::take(&mut self.results.unpublished);
        let mut changes = Changes { records, policies, job_results, ..Changes::default() };
        for name in mem::take(&mut self.touched_nodes) {
            let (node, assignment) = (self.node(&name), self.assignment(&name));
            let Some(presence) = self.presence.get_mut(&name) else { continue };
            if presence.published != node {
                changes.nodes.extend(node.clone());
                presence.published = node;
            }
            if presence.attending && presence.assigned.as_deref() != Some(&assignment) {
                // A copy has no room to spare, and this one is kept until the next.
                let assignment = presence.assigned.insert(assignment.clone().into());
                changes.assignments.push((name, assignment.clone()));
            }
        }
        changes
    }
}

fn changes<K: Ord + Clone, V: PartialEq + Clone>(
    table: &mut Table<K, V, impl Index<V>>,
    key: fn(K) -> Key,
    record: fn(V) -> Record,
) -> impl Iterator<Item = Change> {
    let (removed, written) = table.take_changed();
    let deletes = removed.into_iter().map(key).map(Change::Delete);
    deletes.chain(written.into_iter().map(record).map(Change::Put))
}
