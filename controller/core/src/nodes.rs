//! Nodes: their streams, their health, and what operators decide about them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Admission, AssignedRunner, Assignment, Check, EventKind, Fleet, Health, HostState, ImageRef,
    Node, NodeLabels, NodeName, NodeStatus, Order, Outcome, Pool, Reason, Resources, Rollout,
    Runner, RunnerName, Tenure, Time,
};

use crate::{
    Cluster,
    blame::{Quarantine, Strike},
    duplicates::Processes,
    lockouts::Holders,
    sickness::Probation,
    witnesses::Signs,
};

/// Nodes that fell silent together are lost only after this.
const OUTAGE: Duration = Duration::from_hours(1);

/// The part of a node that is stored. It changes only on transitions, never on a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub(crate) name: NodeName,
    /// The fingerprint of the key that it joined with.
    pub(crate) key: String,
    pub(crate) health: Health,
    /// When it joined by token; `None` if it proved to be an instance.
    #[serde(default)]
    pub(crate) joined: Option<Time>,
    /// What an operator decided.
    pub(crate) admission: Admission,
    /// Since when the scaler has been draining it; `None` if it is not.
    #[serde(default)]
    pub(crate) leaving: Option<Time>,
    pub(crate) quarantine: Option<Quarantine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) probation: Option<Probation>,
    pub(crate) capacity: Resources,
    pub(crate) labels: NodeLabels,
}

impl NodeRecord {
    pub(crate) fn admission(&self) -> Admission {
        if self.leaving.is_some() { Admission::Draining } else { self.admission }
    }

    /// Whether it could run the pool's VMs, if it were empty and in service.
    pub(crate) fn could_hold(&self, pool: &Pool) -> bool {
        self.capacity.covers(pool.resources()) && pool.selector.selects(&self.labels)
    }
}

/// Tells a node's streams apart. Only the newest is heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(u64);

/// What this leader has seen of a node.
#[derive(Debug, Default)]
pub struct Presence {
    pub stream: Option<StreamId>,
    /// Whether `status` came on the present stream.
    pub attending: bool,
    pub attending_since: Time,
    pub heard: Option<Time>,
    pub status: Option<NodeStatus>,
    pub signs: Signs,
    pub processes: Processes,
    /// Since its last job began.
    pub strikes: Vec<Strike>,
    /// How many of those are recent enough to send work elsewhere.
    pub recent_strikes: u32,
    pub quarantines: u32,
    /// Images that need a newer macOS, for a node that does not say which it has.
    pub could_not_host: BTreeSet<ImageRef>,
    /// The rollouts' digests that it has reported on, and so is never again asked for by tag.
    pub knows_digests: BTreeSet<ImageRef>,
    /// An index of the runners bound to it.
    pub bound: BTreeSet<RunnerName>,
    /// What it and the watchers were last told, so that only changes are sent.
    pub assigned: Option<Arc<Assignment>>,
    pub published: Option<Node>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeError {
    #[error("there is no node called {0}; `tartfleet get nodes` lists them")]
    Unknown(NodeName),
    #[error(
        "{0} still has runners that may have jobs, or a held VM; run `tartfleet drain {0} --wait` first, or give --force"
    )]
    HasRunners(NodeName),
    #[error("the scaler is draining {0}; `tartfleet plan` says why")]
    Leaving(NodeName),
}

impl Cluster {
    /// False for a removed node, even if another has since taken its name.
    pub fn knows_node(&self, name: &NodeName, key: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| node.key == key)
    }

    pub(crate) fn add_node(&mut self, name: &NodeName, key: &str, joined: Option<Time>) {
        let record = NodeRecord {
            name: name.clone(),
            key: key.into(),
            health: Health::NotReady,
            joined,
            admission: Admission::Open,
            leaving: None,
            quarantine: None,
            probation: None,
            labels: NodeLabels::new(),
            capacity: Resources::default(),
        };
        self.nodes.put(name.clone(), record);
        self.presence.entry(name.clone()).or_default();
        self.touched_nodes.insert(name.clone());
    }

    /// Adds a node, or locks out whoever holds its old key.
    pub(crate) fn rekey_node(&mut self, name: &NodeName, key: &str) {
        if !self.nodes.contains_key(name) {
            self.add_node(name, key, None);
        } else if !self.knows_node(name, key) {
            self.revoke_node(name, self.last_planned);
            self.edit_node(name, |node| node.key = key.into());
            self.set_stream(name, None);
        }
    }

    /// Starts a stream for a known node, and disowns any earlier one.
    pub fn connect(&mut self, name: &NodeName) -> StreamId {
        let stream = StreamId(self.rng.u64(..));
        self.set_stream(name, Some(stream));
        stream
    }

    /// Returns whether that was the node's newest stream.
    pub fn disconnect(&mut self, name: &NodeName, stream: StreamId) -> bool {
        let newest = self.presence.get(name).is_some_and(|it| it.stream == Some(stream));
        if newest {
            self.set_stream(name, None);
        }
        newest
    }

    fn set_stream(&mut self, name: &NodeName, stream: Option<StreamId>) {
        if let Some(presence) = self.presence.get_mut(name) {
            (presence.stream, presence.attending, presence.assigned) = (stream, false, None);
            self.touched_nodes.insert(name.clone());
            self.turns.stale = true;
        }
    }

    /// Opening a node also ends its quarantine. `force` also stops jobs and ends holds, when draining.
    pub fn set_admission(
        &mut self,
        name: &NodeName,
        admission: Admission,
        force: bool,
        now: Time,
    ) -> Result<(), NodeError> {
        let runners = self.runner_names_on(name)?;
        let leaving = self.nodes.get(name).is_some_and(|node| node.leaving.is_some());
        if leaving && admission == Admission::Open {
            return Err(NodeError::Leaving(name.clone()));
        }
        self.edit_node(name, |node| {
            node.quarantine.take_if(|_| admission == Admission::Open);
            // A draining node is cordoned already, and stays draining.
            if (node.admission, admission) != (Admission::Draining, Admission::Cordoned) {
                node.admission = admission;
            }
        });
        if force && admission == Admission::Draining {
            runners.iter().for_each(|runner| self.stop(runner, Reason::Forced, now));
            self.unhold_on(name, &[], "its node was drained by force", now);
        }
        Ok(())
    }

    pub fn remove_node(
        &mut self,
        name: &NodeName,
        force: bool,
        now: Time,
    ) -> Result<(), NodeError> {
        let runners = self.runner_names_on(name)?;
        let is_idle =
            !self.runners_on(name).any(Runner::is_claimed) && self.held_on(name).next().is_none();
        if !is_idle && !force {
            return Err(NodeError::HasRunners(name.clone()));
        }
        // The node stops these by itself, once it finds that it is locked out.
        for runner in runners {
            if self.runners.get(&runner).is_some_and(|it| !it.is_claimed()) {
                self.end(&runner, Reason::Drained.into(), now);
            }
        }
        self.forget_node(name, "it was removed, and is left to finish any job", now);
        self.lock_out(Holders::Nodes, name, now);
        Ok(())
    }

    pub(crate) fn forget_node(&mut self, name: &NodeName, why: &str, now: Time) {
        for runner in self.runner_names_on(name).unwrap_or_default() {
            self.end(&runner, Outcome::new(Reason::NodeLost, why), now);
        }
        self.unhold_on(name, &[], "its node is gone", now);
        self.revoke_node(name, now);
        self.nodes.remove(name);
        self.presence.remove(name);
        self.results.forget_node(name);
    }

    pub(crate) fn judge_nodes(&mut self, now: Time) {
        // The third heartbeat is given a tenth of an interval to arrive.
        let not_ready_after = self.settings.heartbeat_interval.mul_f32(3.1);
        let lost_after = self.settings.lost_after.max(not_ready_after);
        if self.silent_together() > 0 {
            self.network_suspected = now;
        }
        // Those that are still silent once the others are back get their full time from then.
        let is_excused = now.since(self.network_suspected) <= lost_after;
        let lost_after = if is_excused { lost_after.max(OUTAGE) } else { lost_after };
        let mut worse = Vec::new();
        for (name, node) in self.nodes.iter() {
            let heard = self.presence.get(name).and_then(|presence| presence.heard);
            let silence = now.since(heard.unwrap_or_default().max(self.listening_since));
            match node.health {
                Health::Ready if silence > not_ready_after => {
                    worse.push((name.clone(), Health::NotReady));
                }
                // One that has joined and never run has nothing to lose.
                Health::NotReady if silence > lost_after && node.capacity.slots > 0 => {
                    worse.push((name.clone(), Health::Lost));
                }
                Health::Ready | Health::NotReady | Health::Lost => {}
            }
        }
        for (name, health) in worse {
            self.edit_node(&name, |node| node.health = health);
            let (kind, detail) = match health {
                Health::Lost => (EventKind::Lost, "its runners without a job are written off"),
                _ => (EventKind::NotReady, "it has missed three heartbeats"),
            };
            self.note(kind, name, detail, now);
        }
        self.note_silent_nodes();
    }

    pub(crate) fn note_silent_nodes(&mut self) {
        self.silent = self.nodes.keys_where(|node| {
            node.health != Health::Ready && self.runners_on(&node.name).next().is_some()
        });
    }

    /// How many nodes are silent, if that is so many that the network is the likelier cause.
    pub(crate) fn silent_together(&self) -> u32 {
        let expected =
            self.nodes.values().filter(|it| it.health != Health::Lost && it.capacity.slots > 0);
        let (all, silent) = expected.fold((0, 0), |(all, silent), node| {
            (all + 1, silent + u32::from(node.health == Health::NotReady))
        });
        if silent >= all.clamp(2, 3).max(all / 3) { silent } else { 0 }
    }

    /// Until then, a runner that seems to be gone may be on a node that has yet to report it.
    pub(crate) fn has_heard_every_ready_node(&self) -> bool {
        let heard = |name| self.presence.get(name).is_some_and(|it| it.heard.is_some());
        self.nodes.iter().all(|(name, node)| node.health != Health::Ready || heard(name))
    }

    /// False only if there are nodes or groups in `fleet`, and each is too small or not selected.
    pub fn fits_somewhere(&self, pool: &Pool, fleet: &Fleet) -> bool {
        let mut known = self.nodes.values().filter(|node| node.capacity.slots > 0).peekable();
        let groups = &fleet.node_groups;
        (known.peek().is_none() && groups.is_empty())
            || groups.iter().any(|group| {
                let size = self.rented.groups.get(&group.id()).and_then(|it| it.known_capacity());
                group.could_hold(&pool.spec()) && size.is_none_or(|it| it.covers(pool.resources()))
            })
            || known.any(|node| node.could_hold(pool))
    }

    pub(crate) fn edit_node(&mut self, name: &NodeName, edit: impl FnOnce(&mut NodeRecord)) {
        if self.nodes.edit(name, edit) {
            self.touched_nodes.insert(name.clone());
        }
    }

    /// The record of the node that a runner is bound to.
    pub(crate) fn node_of(&self, runner: &Runner) -> Option<&NodeRecord> {
        self.nodes.get(runner.node.as_ref()?)
    }

    pub(crate) fn runner_names_on(&self, name: &NodeName) -> Result<Vec<RunnerName>, NodeError> {
        let presence = self.presence.get(name).ok_or_else(|| NodeError::Unknown(name.clone()))?;
        Ok(presence.bound.iter().cloned().collect())
    }

    pub(crate) fn runners_on(&self, name: &NodeName) -> impl Iterator<Item = &Runner> {
        let bound = self.presence.get(name).into_iter().flat_map(|presence| &presence.bound);
        bound.filter_map(|runner| self.runners.get(runner))
    }

    pub fn node(&self, name: &NodeName) -> Option<Node> {
        let (record, presence) = (self.nodes.get(name)?, self.presence.get(name)?);
        let unheard = NodeStatus::default();
        let status = presence.status.as_ref().unwrap_or(&unheard);
        // Every VM that the node reports holds its room, whatever the store says.
        let strays = status.vms.iter().filter(|vm| !presence.bound.contains(&vm.name));
        let strays = strays.filter(|vm| !vm.phase.has_ended()).map(|vm| &vm.spec);
        let specs = self.runners_on(name).map(|runner| &runner.spec).chain(strays);
        let foreign = Resources { slots: status.foreign_vms, ..Resources::default() };
        let too_old = self
            .rollouts
            .values()
            .flat_map(Rollout::revisions)
            .filter(|it| presence.is_too_old_for(it));
        Some(Node {
            name: name.clone(),
            health: record.health,
            admission: record.admission(),
            quarantine: record.quarantine.as_ref().map(|it| it.evidence.clone()),
            throttled: self.results.throttled.contains(name),
            connected: presence.attending,
            checks_pass: status.checks.iter().all(Check::allows_work),
            capacity: record.capacity,
            used: specs.map(|spec| spec.resources()).sum::<Resources>() + foreign,
            images: presence.ready_images().cloned().collect(),
            too_old_for: too_old.map(|revision| revision.reference().clone()).collect(),
            labels: record.labels.clone(),
            tenure: match self.rented.host_of(name) {
                Some(host) if host.state == HostState::Surplus => Tenure::Surplus,
                Some(_) => Tenure::Rented,
                None => status.tenure,
            },
            has_softnet: status.has_softnet,
            shared_folders: status.shared_folders.clone(),
            failed_starts: presence.recent_strikes,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.nodes.keys().filter_map(|name| self.node(name))
    }

    pub(crate) fn assignment(&self, name: &NodeName) -> Assignment {
        let runners = self.runners_on(name).map(|runner| AssignedRunner {
            name: runner.name.clone(),
            pool: runner.pool.clone(),
            spec: runner.spec.clone(),
            order: runner.order,
            stop_reason: runner.retiring.filter(|_| runner.order == Order::Stop),
            wanted: runner.timeline.wanted,
        });
        let Some(node) = self.nodes.get(name) else { return Assignment::default() };
        let fits = |pool| self.fleet.pool(pool).is_some_and(|it| node.could_hold(it));
        let programs: Vec<_> = self.programs().map(|(program, _)| program).collect();
        Assignment {
            runners: runners.collect(),
            images: self.wanted_images(name),
            tag_look_ups: self.tag_look_ups(name),
            programs: programs.iter().filter(|it| fits(&it.pool)).cloned().collect(),
            test_since: node.quarantine.as_ref().and_then(Quarantine::test_since),
            leaving: node.leaving,
            hold_orders: self.hold_orders(name),
            heartbeat_interval: self.settings.heartbeat_interval,
            ..Assignment::default()
        }
    }
}
