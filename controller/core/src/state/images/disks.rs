//! Shares out the images among nodes whose disks have no room for all that their pools need.
//!
//! An image's size is not known before its pull, so a node's room is learnt when it runs out. From
//! then on the node is allotted only that many images.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use tartfleet_model::base::{ImageRef, NodeName, Time};
use tartfleet_model::fleet::Strategy;
use tartfleet_model::node::{ImageReport, ImageState};
use tartfleet_model::runner::Phase;

use super::{
    Images,
    allotment::{Disks, ImageDemand, Room},
    needs::Need,
};
use crate::state::{pools::Pools, seen::Seen};

/// A pull costs about this long, so an image that is in use stays for at least as long.
const SHORTEST_STAY: Duration = Duration::from_hours(1);
const PLAN_EVERY: Duration = Duration::from_secs(1);

impl Images {
    /// Whether no node has room for an image beside the others.
    pub fn is_homeless(&self, image: &ImageRef) -> bool {
        self.disks.homeless.contains(image)
    }

    /// Learns a node's room from the images that it reports having no room for.
    pub fn observe_disk(&mut self, node: &NodeName, reports: &[ImageReport], now: Time) {
        for ImageReport { image, room_for, .. } in reports {
            let Some(room_for) = room_for else { continue };
            if !self.disks.rooms.contains_key(node) {
                self.disks.planned = Time::default();
                self.reconsider_pulls();
            }
            let held = (reports.iter())
                .filter(|report| matches!(report.state, ImageState::Ready | ImageState::Fetching))
                .map(|report| report.pinned.as_ref().unwrap_or(&report.image).clone());
            let room = self.disks.rooms.entry(node.clone());
            room.or_insert_with(|| Room::new(held.collect(), now)).images =
                (*room_for as usize).max(1);
            self.disks.real.insert(image.clone());
        }
    }

    pub fn allot_disks(&mut self, pools: &Pools, seen: Seen, now: Time) {
        if self.disks.rooms.is_empty() || now.distance(self.disks.planned) < PLAN_EVERY {
            return;
        }
        // While the disks are taken out, `revisions_for` gives all that a node could run.
        let mut disks = mem::take(&mut self.disks);
        let allotments = |disks: &Disks| {
            let rooms =
                disks.rooms.iter().map(|(node, room)| (node.clone(), room.allotted.clone()));
            (Vec::from_iter(rooms), disks.real.clone())
        };
        let before = allotments(&disks);
        let has_new_room = disks.planned == Time::default();
        disks.rooms.retain(|node, room| {
            let status = seen.nodes.status(node);
            status.is_some_and(|status| room.still_holds(status.usage.disk_free_bytes, now))
        });
        let mut demands = self.demands(&disks.real, pools, seen, now);
        disks.real = demands.keys().cloned().collect();
        let mut usable = BTreeMap::new();
        for (name, session) in seen.nodes.sessions().filter(|(name, _)| seen.nodes.is_serving(name))
        {
            let needed =
                self.revisions_for(name, seen).into_iter().filter(|(_, need)| *need == Need::Fetch);
            let needed = needed.map(|(revision, _)| revision.reference());
            let images =
                BTreeSet::from_iter(needed.filter(|image| demands.contains_key(image)).cloned());
            let allotted = disks.rooms.get_mut(name).map(|room| {
                room.allotted.retain(|image| images.contains(image));
                for image in session.ready_images.iter() {
                    disks.held.entry((name.clone(), image.clone())).or_insert(now);
                }
                &room.allotted
            });
            for image in allotted.unwrap_or(&images) {
                demands.entry(image.clone()).or_default().holders += 1;
            }
            usable.insert(name, images);
        }
        disks.held.retain(|(node, image), _| {
            let session = seen.nodes.session(node);
            session.is_some_and(|session| session.ready_images.contains(image))
        });
        for (node, room) in &mut disks.rooms {
            let Some(usable) = usable.get(node) else { continue };
            room.allot(usable, &mut demands, |image| {
                let since = disks.held.get(&(node.clone(), image.clone()));
                since.is_some_and(|at| now.since(*at) >= SHORTEST_STAY)
            });
        }
        let has_no_holder =
            |image: &&ImageRef| demands.get(image).is_some_and(|demand| demand.holders == 0);
        disks.homeless = usable.values().flatten().filter(has_no_holder).cloned().collect();
        disks.planned = now;
        if has_new_room || allotments(&disks) != before {
            self.reconsider_all_nodes();
        }
        self.disks = disks;
    }

    /// The demand for each needed image that is known to exist, as it is pinned or among the `real`
    /// ones.
    fn demands(
        &self,
        real: &BTreeSet<ImageRef>,
        pools: &Pools,
        seen: Seen,
        now: Time,
    ) -> BTreeMap<ImageRef, ImageDemand> {
        let mut by_pool = BTreeMap::<_, ImageDemand>::new();
        for runner in seen.runners.values().filter(|runner| runner.is_demand()) {
            let live = by_pool.entry(&runner.pool).or_default();
            live.jobs += 1.0;
            live.is_in_use = true;
            live.is_awaited |= runner.phase == Phase::Pending;
        }
        let mut demands = BTreeMap::<_, ImageDemand>::new();
        for rollout in self.values() {
            let live = by_pool.get(&rollout.pool).copied().unwrap_or_default();
            let strategy = seen.fleet.pool(&rollout.pool).map(|pool| pool.rollout.strategy);
            let lately = pools.get(&rollout.pool).map_or(0.0, |pool| pool.recent_jobs.at(now));
            let coming = (!rollout.is_settled() && rollout.brake.is_none()).then_some(&rollout.new);
            let revisions =
                coming.map(|new| (new, false)).into_iter().chain([(rollout.base(), true)]);
            for (revision, is_base) in revisions {
                // By promoting, the operator allows the old image to be given up for the new one.
                let is_preferred = is_base != (rollout.is_promoted && coming.is_some());
                if revision.pinned.is_some() || real.contains(revision.reference()) {
                    let demand = demands.entry(revision.reference().clone()).or_default();
                    let share = if is_preferred || is_base { 100 } else { rollout.share() };
                    demand.jobs += 1.0 + (lately + live.jobs) * f64::from(share) / 100.0;
                    demand.may_displace |=
                        is_base || is_preferred || strategy == Some(Strategy::Canary);
                    demand.is_awaited |= is_preferred && (live.is_awaited || !is_base);
                    demand.is_in_use |= is_preferred && (live.is_in_use || !is_base);
                }
            }
        }
        demands
    }
}
