//! Whose turn it is in `tartfleet maintain`, and how far each run has come.
//!
//! A run is known by the hash of its command, and is stored as a mark on each of its nodes. A node
//! drains for as long as it has a turn, so whatever a person had ordered for it is left as it was.

use std::time::Duration;

use tartfleet_model::base::{Checksum, NodeName, Time};
use tartfleet_model::operations::MaintenanceStage;

use super::{
    NodeRecord, Nodes,
    turn::{Mark, Standing, Turn},
};

/// A run that has not moved for this long starts afresh. It outlasts a weekend, and not a week.
const RESUMABLE_FOR: Duration = Duration::from_hours(4 * 24);
const MOST_MARKS: usize = 8;

impl NodeRecord {
    pub(crate) fn standing_in(&self, run: &Checksum) -> Option<Standing> {
        self.marks.iter().find(|mark| mark.run == *run).map(|mark| mark.standing)
    }

    /// The newest mark is last.
    fn mark(&mut self, run: &Checksum, standing: Standing, at: Time) {
        self.marks.retain(|mark| mark.run != *run);
        self.marks.push(Mark { run: run.clone(), standing, at });
        self.marks.drain(..self.marks.len().saturating_sub(MOST_MARKS));
    }
}

impl Nodes {
    /// Makes `names` due, but for those that an unfinished run has done, which are returned.
    pub fn begin_run(
        &mut self,
        run: &Checksum,
        names: &[NodeName],
        restart: bool,
        now: Time,
    ) -> Vec<NodeName> {
        let marks = self.values().flat_map(|node| &node.marks).filter(|mark| mark.run == *run);
        if marks.map(|mark| mark.at).max().is_some_and(|last| now.since(last) > RESUMABLE_FOR) {
            self.records.edit_all(|node| node.marks.retain(|mark| mark.run != *run));
        }
        self.close_if_complete(run, now);

        let is_done = |name: &&NodeName| {
            self.get(*name).is_some_and(|node| {
                let has_failed = node.turn.as_ref().is_some_and(|turn| turn.failure.is_some());
                node.standing_in(run) == Some(Standing::Done) && !has_failed
            })
        };
        let mut done = Vec::from_iter(names.iter().filter(is_done).cloned());
        // Whoever names only finished nodes wants them done again.
        if restart || done.len() == names.len() {
            done.clear();
        }
        for name in names.iter().filter(|name| !done.contains(name)) {
            self.edit(name, |node| {
                node.mark(run, Standing::Due, now);
                // It stays drained, and takes its turn again.
                if let Some(turn) = &mut node.turn
                    && turn.stage == MaintenanceStage::Failed
                {
                    turn.stage = MaintenanceStage::Waiting;
                    turn.since = now;
                }
            });
        }
        done
    }

    pub fn give_turn(&mut self, name: &NodeName, turn: Turn) {
        self.edit(name, |node| node.turn = Some(turn));
    }

    pub fn edit_turn(&mut self, name: &NodeName, edit: impl FnOnce(&mut Turn)) {
        self.edit(name, |node| node.turn.as_mut().map_or((), edit));
    }

    /// Ends a node's turn, and leaves it standing so in the turn's run.
    pub fn end_turn(&mut self, name: &NodeName, standing: Standing, now: Time) {
        let Some(run) = self.turn(name).map(|turn| turn.run.clone()) else { return };
        self.edit(name, |node| {
            node.turn = None;
            node.mark(&run, standing, now);
        });
        self.close_if_complete(&run, now);
    }

    pub fn turn(&self, name: &NodeName) -> Option<&Turn> {
        self.get(name)?.turn.as_ref()
    }

    /// Notes that the process which has a node's turn is still there.
    pub fn attend(&mut self, name: &NodeName, now: Time) {
        self.sessions.get_mut(name).into_iter().for_each(|session| session.attended = now);
    }

    fn close_if_complete(&mut self, run: &Checksum, now: Time) {
        let is_left = |node: &NodeRecord| {
            matches!(node.standing_in(run), Some(Standing::Due | Standing::CalledOff))
        };
        if !self.values().any(is_left) {
            for name in self.keys_where(|node| node.standing_in(run) == Some(Standing::Done)) {
                self.edit(&name, |node| node.mark(run, Standing::Over, now));
            }
        }
    }
}
