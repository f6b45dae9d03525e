//! Each node's reboot, and whose turn it is. `flows/reboots` takes a reboot through its stages.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{NodeName, Time, count};
use tartfleet_model::node::{Admission, Health, Reboot, RebootId, RebootStage, RebootStatus};
use tartfleet_model::view::Problem;

use super::{NodeRecord, Nodes};
use crate::settings::Settings;

/// A fault that comes back after so many reboots needs a person.
pub const OWN_REBOOTS_A_DAY: usize = 2;
/// After a person has called its reboot off, a node is granted none for this long.
const PAUSE: Duration = Duration::from_hours(1);

/// Why a node that asks for a reboot does not get one now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnRebootDelay {
    TurnedOff,
    Obstacle(Problem),
    DailyLimit,
    CalledOff,
    /// So many other Macs are out of service, which uses up the fleet's budget.
    OthersOut(u32),
}

impl Nodes {
    pub fn reboot_of(&self, name: &NodeName) -> Option<&Reboot> {
        self.get(name)?.reboot.as_deref()
    }

    pub fn reboots(&self) -> impl Iterator<Item = (&NodeRecord, &Reboot)> {
        self.values().filter_map(|node| Some((node, node.reboot.as_deref()?)))
    }

    /// What a connected node says about reboots.
    pub fn reboot_status(&self, name: &NodeName) -> Option<&RebootStatus> {
        self.connected(name)?.status.as_ref()?.reboot.as_deref()
    }

    pub fn set_reboot(&mut self, name: &NodeName, reboot: Option<Reboot>) {
        self.edit(name, |node| node.reboot = reboot.map(Box::new));
    }

    pub fn note_busy(&mut self, name: &NodeName, now: Time) {
        if let Some(session) = self.sessions.get_mut(name) {
            session.last_busy = now;
        }
    }

    pub fn count_own_reboot(&mut self, name: &NodeName, now: Time) {
        self.edit(name, |node| {
            node.own_reboots.granted = node.own_reboots.recent(now).chain([now]).collect();
        });
    }

    pub fn pause_own_reboots(&mut self, name: &NodeName, now: Time) {
        self.edit(name, |node| node.own_reboots.called_off = Some(now));
    }

    /// Why a node cannot be rebooted, going by its last report. `None` if it has not reported.
    pub fn reboot_obstacle(&self, name: &NodeName) -> Option<Problem> {
        match &self.status(name)?.reboot {
            Some(status) => status.obstacle.clone(),
            None => Some(Problem {
                what: "its tarter is too old to reboot the Mac".into(),
                cure: Some("upgrade tarter, and run `tarter install` again".into()),
            }),
        }
    }

    /// The queued nodes whose batch has room for them now. A failure stops its whole batch.
    pub fn due_for_reboot(&self) -> Vec<NodeName> {
        let mut batches = BTreeMap::<RebootId, Vec<_>>::new();
        for (node, reboot) in self.reboots() {
            batches.entry(reboot.batch).or_default().push((node, reboot));
        }
        let mut due = Vec::new();
        for mut batch in batches.into_values() {
            if batch.iter().any(|(_, reboot)| reboot.has_failed()) {
                continue;
            }
            let has_turn = |node: &NodeRecord| {
                node.turn.as_ref().is_some_and(|turn| turn.stage.is_under_way())
            };
            let is_out = |node: &NodeRecord| {
                node.is_rebooting() || node.health != Health::Ready || has_turn(node)
            };
            let mut out = count(batch.iter().filter(|(node, _)| is_out(node)));
            // Those that take no jobs anyway go first, as the fleet loses nothing by them.
            batch.sort_by_key(|(node, _)| self.takes_jobs(node));
            for (node, reboot) in batch {
                if reboot.stage == RebootStage::Queued
                    && (out < reboot.max_unavailable || has_turn(node))
                    && self.connected(&node.name).is_some()
                {
                    due.push(node.name.clone());
                    out += u32::from(!has_turn(node));
                }
            }
        }
        due
    }

    fn takes_jobs(&self, node: &NodeRecord) -> bool {
        node.is_open()
            && self.session(&node.name).and_then(|session| session.checks_pass()) == Some(true)
    }

    /// Why a node asks for a reboot. One that a person or the scaler has taken out of service is not
    /// heard, as someone may be working on it.
    fn reboot_wish(&self, node: &NodeRecord) -> Option<&String> {
        let is_heard = node.admission() == Admission::Open && node.reboot.is_none();
        self.reboot_status(&node.name).filter(|_| is_heard)?.wanted_for.as_ref()
    }

    /// The nodes that ask for a reboot, each with its reason, and with why it may not have one now.
    pub fn reboot_wishes(
        &self,
        settings: &Settings,
        now: Time,
    ) -> Vec<(&NodeName, &String, Option<OwnRebootDelay>)> {
        let wishes = self.values().filter_map(|node| Some((node, self.reboot_wish(node)?)));
        let wishes = Vec::from_iter(wishes);
        if wishes.is_empty() {
            return Vec::new();
        }
        let fleet = self.values().filter(|node| node.has_run() && node.leaving.is_none());
        let budget = settings.auto_reboots.unwrap_or((count(fleet.clone()) / 10).max(1));
        // Those that ask do not count, or they would wait for each other for ever.
        let is_out = |node: &&NodeRecord| {
            self.reboot_wish(node).is_none()
                && !(self.takes_jobs(node) && self.connected(&node.name).is_some())
        };
        let mut out = count(fleet.filter(is_out));
        let mut delay_of = |node: &NodeRecord| {
            if budget == 0 {
                Some(OwnRebootDelay::TurnedOff)
            } else if let Some(obstacle) = self.reboot_obstacle(&node.name) {
                Some(OwnRebootDelay::Obstacle(obstacle))
            } else if node.own_reboots.recent(now).count() >= OWN_REBOOTS_A_DAY {
                Some(OwnRebootDelay::DailyLimit)
            } else if node.own_reboots.called_off.is_some_and(|at| now.since(at) < PAUSE) {
                Some(OwnRebootDelay::CalledOff)
            } else if out >= budget {
                Some(OwnRebootDelay::OthersOut(out))
            } else {
                out += 1;
                None
            }
        };
        wishes.into_iter().map(|(node, why)| (&node.name, why, delay_of(node))).collect()
    }
}
