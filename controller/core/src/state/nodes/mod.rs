//! The nodes.
//!
//! - `record` is what is stored of a node, and `session` is what this leader has seen of it.
//! - `signs` and `duplicates` are parts of a session, and `turn` is part of a record.
//! - `reports` takes in what comes over a node's stream, and `health` notices when nothing does.
//! - `labels` and `maintenance` keep what `tartfleet label` and `tartfleet maintain` have done.
//! - `quarantine` takes a node out of service, and lets it back in.
//! - `reboot` keeps each node's reboot, and decides whose turn it is.

mod duplicates;
mod health;
mod labels;
mod maintenance;
mod quarantine;
mod reboot;
mod record;
mod reports;
mod session;
mod signs;
mod turn;

use std::{collections::BTreeSet, ops::Deref};

use foldhash::fast::RandomState;
pub use health::Unready;
use indexmap::IndexMap;
pub use labels::MOST_SET_LABELS;
pub use reboot::{OWN_REBOOTS_A_DAY, OwnRebootDelay};
pub use record::NodeRecord;
pub use session::{NodeSession, StreamId};
pub use signs::{GUEST_LAG, Sign};
use tartfleet_model::base::{NodeName, Resources, Time, count};
use tartfleet_model::node::{Admission, Health, NodeLabels, NodeStatus};
use tartfleet_model::operations::OrderNote;
use tartfleet_model::rollout::Revision;
use tartfleet_model::runner::Runner;
pub use turn::{Standing, Turn};

use super::clock::{LONGEST_PAUSE, at_most_ahead, not_ahead};
use crate::table::{Changed, Table};

#[derive(Debug, Default)]
pub struct Nodes {
    records: Table<NodeName, NodeRecord, Unready>,
    /// These are in order of name. The map also has a hash index, because a scan of the runners looks up
    /// the session of each.
    sessions: IndexMap<NodeName, Box<NodeSession>, RandomState>,
    /// The nodes whose assignment, or whose state as the scheduler sees it, may have changed.
    touched: BTreeSet<NodeName>,
    silent: Vec<NodeName>,
    /// When many nodes were last silent together.
    network_suspected: Time,
}

impl Deref for Nodes {
    type Target = Table<NodeName, NodeRecord, Unready>;

    fn deref(&self) -> &Self::Target {
        &self.records
    }
}

impl Nodes {
    pub fn load(&mut self, record: NodeRecord) {
        self.ensure_session(&record.name);
        self.records.load(record.name.clone(), record);
    }

    /// Gives a node an empty session, if it has none.
    pub fn ensure_session(&mut self, name: &NodeName) {
        if !self.sessions.contains_key(name) {
            self.sessions.insert_sorted(name.clone(), Box::default());
        }
    }

    pub fn add(&mut self, name: &NodeName, key: &str, joined: Option<Time>) {
        let record = NodeRecord {
            name: name.clone(),
            key: key.into(),
            health: Health::NotReady,
            joined,
            admission: Admission::Open,
            cordon: None,
            turn: None,
            marks: Vec::new(),
            set_labels: Default::default(),
            leaving: None,
            reboot: None,
            own_reboots: Default::default(),
            quarantine: None,
            probation: None,
            labels: NodeLabels::default(),
            capacity: Resources::default(),
        };
        self.records.put(name.clone(), record);
        self.ensure_session(name);
        self.touch(name);
    }

    pub fn remove(&mut self, name: &NodeName) {
        self.records.remove(name);
        self.sessions.shift_remove(name);
    }

    /// False for a removed node, even if another has since taken its name.
    pub fn has_key(&self, name: &NodeName, key: &str) -> bool {
        self.get(name).is_some_and(|node| node.key == key)
    }

    pub fn set_key(&mut self, name: &NodeName, key: &str) {
        self.edit(name, |node| node.key = key.into());
    }

    pub fn set_joined(&mut self, name: &NodeName, joined: Option<Time>) {
        self.edit(name, |node| node.joined = joined);
    }

    /// Opening a node also ends its quarantine.
    pub fn set_admission(
        &mut self,
        name: &NodeName,
        admission: Admission,
        note: OrderNote,
        now: Time,
    ) {
        self.edit(name, |node| {
            let cordon = note.into_cordon(node.cordon.take(), now);
            node.cordon = Some(cordon).filter(|_| admission != Admission::Open);
            node.quarantine.take_if(|_| admission == Admission::Open);
            // A draining node is cordoned already, and stays draining.
            if node.admission != Admission::Draining || admission != Admission::Cordoned {
                node.admission = admission;
            }
        });
    }

    /// An older release kept no time for a cordon, so that counts from now.
    pub fn date_cordons(&mut self, now: Time) {
        let is_undated =
            |node: &NodeRecord| node.admission != Admission::Open && node.cordon.is_none();
        for name in self.keys_where(is_undated) {
            self.edit(&name, |node| {
                node.cordon = Some(OrderNote::default().into_cordon(None, now))
            });
        }
    }

    /// Says whether the scaler is draining the node.
    pub fn set_leaving(&mut self, name: &NodeName, is_leaving: bool, now: Time) {
        self.edit(name, |node| node.leaving = is_leaving.then(|| node.leaving.unwrap_or(now)));
        self.touch(name);
    }

    pub fn session(&self, name: &NodeName) -> Option<&NodeSession> {
        self.sessions.get(name).map(Box::as_ref)
    }

    pub fn sessions(&self) -> impl Iterator<Item = (&NodeName, &NodeSession)> {
        self.sessions.iter().map(|(name, session)| (name, session.as_ref()))
    }

    /// The session of a node that has reported on its present stream.
    pub fn connected(&self, name: &NodeName) -> Option<&NodeSession> {
        self.session(name).filter(|session| session.is_connected)
    }

    /// What a node last reported to this leader.
    pub fn status(&self, name: &NodeName) -> Option<&NodeStatus> {
        self.session(name)?.status.as_ref()
    }

    /// When a node last reported to this leader.
    pub fn heard(&self, name: &NodeName) -> Option<Time> {
        self.session(name)?.heard
    }

    /// Whether a node is connected, and is open to new work.
    pub fn is_serving(&self, name: &NodeName) -> bool {
        self.get(name).is_some_and(NodeRecord::is_open) && self.connected(name).is_some()
    }

    /// The nodes that are [serving](Self::is_serving).
    pub fn serving(&self) -> impl Iterator<Item = (&NodeRecord, &NodeSession)> {
        let open = self.values().filter(|node| node.is_open());
        open.filter_map(|node| Some((node, self.connected(&node.name)?)))
    }

    /// How many connected nodes have a revision's image.
    pub fn holders_of(&self, revision: &Revision) -> u32 {
        count(self.sessions.values().filter(|node| node.is_connected && node.has_fetched(revision)))
    }

    /// The record of the node that a runner is bound to.
    pub fn of(&self, runner: &Runner) -> Option<&NodeRecord> {
        self.get(runner.node.as_ref()?)
    }

    pub fn is_on_silent_node(&self, runner: &Runner) -> bool {
        self.silence_under(runner).is_some()
    }

    /// What a runner's node says of its VM, and since when. `None` unless the node is ready.
    pub fn sign_of(&self, runner: &Runner) -> Option<(Sign, Time)> {
        let node = runner.node.as_ref().filter(|_| !self.is_on_silent_node(runner))?;
        self.session(node)?.signs.get(&runner.name)
    }

    /// Marks a node to be published and assigned afresh when the cluster's changes are next taken.
    pub fn touch(&mut self, name: &NodeName) {
        self.touched.insert(name.clone());
    }

    pub fn touch_each(&mut self, names: impl IntoIterator<Item = NodeName>) {
        self.touched.extend(names);
    }

    pub fn touch_all(&mut self) {
        self.touched.extend(self.records.keys().cloned());
    }

    pub fn is_touched(&self, name: &NodeName) -> bool {
        self.touched.contains(name)
    }

    pub fn touched(&self) -> impl Iterator<Item = &NodeName> {
        self.touched.iter()
    }

    pub fn pop_touched(&mut self) -> Option<NodeName> {
        self.touched.pop_first()
    }

    pub fn mend_times(&mut self, now: Time) {
        self.records.edit_all(|node| {
            node.joined.iter_mut().for_each(not_ahead(now));
            node.cordon.iter_mut().map(|cordon| &mut cordon.at).for_each(not_ahead(now));
            node.turn.iter_mut().map(|turn| &mut turn.since).for_each(not_ahead(now));
            node.mend_reboot_times(now);
            let test_from = node.quarantine.iter_mut().map(|quarantine| &mut quarantine.test_from);
            test_from.for_each(at_most_ahead(LONGEST_PAUSE, now));
        });
    }

    pub fn take_changed(&mut self) -> Changed<NodeName, NodeRecord> {
        self.records.take_changed()
    }

    fn edit(&mut self, name: &NodeName, edit: impl FnOnce(&mut NodeRecord)) {
        if self.records.edit(name, edit) {
            self.touch(name);
        }
    }
}
