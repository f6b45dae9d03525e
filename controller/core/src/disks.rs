//! Which images a node holds when its disk has no room for all that its pools need.
//!
//! Sizes are not known before a pull, so a node's room is learnt by its running out. From then on
//! it is allotted so many images: first those that no other node has, and then by demand.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::{ImageRef, ImageReport, ImageState, NodeName, Phase, Time, fleet::Strategy};

use crate::{Cluster, images::Need};

/// A node is asked for every image again after a day, or once it has had much more space free than
/// it had at any time in its first minutes, in which it deletes what it cannot keep.
const TRY_AGAIN: Duration = Duration::from_hours(24);
const SETTLING: Duration = Duration::from_mins(2);
const MORE_BYTES: u64 = 10_000_000_000;
/// A pull costs about this long, so an image that is in use stays for at least as long.
const TENURE: Duration = Duration::from_hours(1);
/// How much more demand a node must serve after a swap, so that two images do not trade places.
const GAIN: f64 = 2.0;
const PLAN_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Disks {
    rooms: BTreeMap<NodeName, Room>,
    /// Since when each of those nodes has held each image.
    held: BTreeMap<(NodeName, ImageRef), Time>,
    /// The needed images that are known to exist. A mistyped one must push out no other.
    real: BTreeSet<ImageRef>,
    homeless: BTreeSet<ImageRef>,
    planned: Time,
}

#[derive(Debug)]
struct Room {
    images: usize,
    learnt: Time,
    most_free_bytes: u64,
    allotted: BTreeSet<ImageRef>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Demand {
    jobs: f64,
    /// Whether a job waits for it, and whether one waits or runs.
    is_awaited: bool,
    is_in_use: bool,
    /// False for an image that no job would get yet, so that it takes only room which is free.
    may_displace: bool,
    holders: u32,
}

impl Disks {
    /// Whether a node is not to hold an image that it could run.
    pub fn leaves_out(&self, node: &NodeName, image: &ImageRef) -> bool {
        self.rooms
            .get(node)
            .is_some_and(|it| self.real.contains(image) && !it.allotted.contains(image))
    }

    pub fn is_homeless(&self, image: &ImageRef) -> bool {
        self.homeless.contains(image)
    }
}

impl Room {
    fn still_holds(&mut self, free_bytes: u64, now: Time) -> bool {
        if now.since(self.learnt) < SETTLING {
            self.most_free_bytes = self.most_free_bytes.max(free_bytes);
        }
        now.since(self.learnt) < TRY_AGAIN
            && free_bytes.saturating_sub(self.most_free_bytes) < MORE_BYTES
    }

    /// Fills the room from `usable`, and makes at most one swap. `is_settled` says whether the node
    /// has held an image for its tenure.
    fn allot(
        &mut self,
        usable: &BTreeSet<ImageRef>,
        demands: &mut BTreeMap<ImageRef, Demand>,
        is_settled: impl Fn(&ImageRef) -> bool,
    ) {
        let mut has_swapped = false;
        loop {
            let each = |it: &ImageRef| Some((it.clone(), *demands.get(it)?));
            let loss = |it: &Demand| {
                (it.may_displace, it.holders == 1, it.holders == 1 && it.is_in_use, it.share(0))
            };
            let gain = |it: &Demand| {
                (it.may_displace, it.holders == 0, it.holders == 0 && it.is_awaited, it.share(1))
            };
            let least = self.allotted.iter().filter_map(each).min_by_key(|(_, it)| loss(it));
            let most =
                usable.difference(&self.allotted).filter_map(each).max_by_key(|(_, it)| gain(it));
            let (out, into) = match (least, most) {
                (Some((least, _)), _) if self.allotted.len() > self.images => (Some(least), None),
                (_, Some((most, _))) if self.allotted.len() < self.images => (None, Some(most)),
                (Some((least, ours)), Some((most, theirs)))
                    if !has_swapped && ours.gives_way_to(theirs, is_settled(&least)) =>
                {
                    has_swapped = true;
                    (Some(least), Some(most))
                }
                _ => return,
            };
            for (image, change) in [(&out, -1), (&into, 1)] {
                if let Some(it) = image.as_ref().and_then(|it| demands.get_mut(it)) {
                    it.holders = it.holders.saturating_add_signed(change);
                }
            }
            self.allotted.retain(|it| Some(it) != out.as_ref());
            self.allotted.extend(into);
        }
    }
}

impl Demand {
    /// Each holder's share of the jobs with `more` holders, in thousandths.
    fn share(self, more: i32) -> u64 {
        (1000.0 * self.jobs / f64::from(self.holders.saturating_add_signed(more).max(1))) as u64
    }

    fn gives_way_to(self, other: Self, is_settled: bool) -> bool {
        match (self.holders, other.holders) {
            _ if !other.may_displace => false,
            (2.., 0) => true,
            (_, 0) if !self.may_displace => true,
            (2.., _) => is_settled && other.share(1) as f64 > GAIN * self.share(-1) as f64,
            (_, 0) => other.is_awaited && (is_settled || !self.is_in_use),
            _ => false,
        }
    }
}

impl Cluster {
    pub(crate) fn note_disk(&mut self, node: &NodeName, reports: &[ImageReport], now: Time) {
        let cramped = reports.iter().filter_map(|it| Some((&it.image, it.room_for?)));
        for (image, room_for) in cramped {
            let held = reports
                .iter()
                .filter(|it| matches!(it.state, ImageState::Ready | ImageState::Fetching));
            let room = self.disks.rooms.entry(node.clone()).or_insert_with(|| {
                self.disks.planned = Time::default();
                self.turns.stale = true;
                let allotted =
                    held.map(|it| it.pinned.as_ref().unwrap_or(&it.image).clone()).collect();
                Room { images: 0, learnt: now, most_free_bytes: 0, allotted }
            });
            room.images = (room_for as usize).max(1);
            self.disks.real.insert(image.clone());
        }
    }

    pub(crate) fn plan_disks(&mut self, now: Time) {
        if self.disks.rooms.is_empty() || now.distance(self.disks.planned) < PLAN_EVERY {
            return;
        }
        let mut disks = std::mem::take(&mut self.disks);
        let shown = |it: &Disks| {
            let rooms = it.rooms.iter().map(|(node, it)| (node.clone(), it.allotted.clone()));
            (Vec::from_iter(rooms), it.real.clone())
        };
        let (before, is_new) = (shown(&disks), disks.planned == Time::default());
        disks.rooms.retain(|node, room| {
            let status = self.presence.get(node).and_then(|it| it.status.as_ref());
            status.is_some_and(|it| room.still_holds(it.usage.disk_free_bytes, now))
        });
        let mut demands = self.image_demands(&mut disks.real, now);
        let mut usable = BTreeMap::new();
        for (name, presence) in self.presence.iter().filter(|(name, _)| self.is_serving(name)) {
            // With `disks` taken out, this is all that the node could run.
            let needed =
                self.revisions_for(name).into_iter().filter(|(_, need)| *need == Need::Fetch);
            let needed = needed.map(|(it, _)| it.reference()).filter(|it| demands.contains_key(it));
            let images = BTreeSet::from_iter(needed.cloned());
            let room = disks.rooms.get_mut(name).map(|room| {
                room.allotted.retain(|it| images.contains(it));
                for image in presence.ready_images() {
                    disks.held.entry((name.clone(), image.clone())).or_insert(now);
                }
                &room.allotted
            });
            for image in room.unwrap_or(&images) {
                demands.entry(image.clone()).or_default().holders += 1;
            }
            usable.insert(name, images);
        }
        disks.held.retain(|(node, image), _| {
            self.presence.get(node).is_some_and(|it| it.ready_images().any(|it| it == image))
        });
        for (node, room) in &mut disks.rooms {
            let Some(usable) = usable.get(node) else { continue };
            let held = |image: &ImageRef| disks.held.get(&(node.clone(), image.clone()));
            room.allot(usable, &mut demands, |it| {
                held(it).is_some_and(|at| now.since(*at) >= TENURE)
            });
        }
        let has_no_holder = |it: &&ImageRef| demands.get(it).is_some_and(|it| it.holders == 0);
        disks.homeless = usable.values().flatten().filter(has_no_holder).cloned().collect();
        disks.planned = now;
        if is_new || shown(&disks) != before {
            self.images_changed();
        }
        self.disks = disks;
    }

    /// For each needed image that is known to exist, which `real` is brought up to.
    fn image_demands(
        &self,
        real: &mut BTreeSet<ImageRef>,
        now: Time,
    ) -> BTreeMap<ImageRef, Demand> {
        let mut by_pool = BTreeMap::<_, Demand>::new();
        for runner in self.runners.values().filter(|it| it.is_demand()) {
            let it = by_pool.entry(&runner.pool).or_default();
            (it.jobs, it.is_in_use) = (it.jobs + 1.0, true);
            it.is_awaited |= runner.phase == Phase::Pending;
        }
        let mut demands = BTreeMap::<_, Demand>::new();
        for rollout in self.rollouts.values() {
            let live = by_pool.get(&rollout.pool).copied().unwrap_or_default();
            let strategy = self.fleet.pool(&rollout.pool).map(|it| it.rollout.strategy);
            let has_canary = strategy == Some(Strategy::Canary);
            let lately = self.pools.get(&rollout.pool).map_or(0.0, |it| it.warm.demand_at(now));
            let coming = (!rollout.is_settled() && rollout.brake.is_none()).then_some(&rollout.new);
            for (revision, is_base) in
                coming.map(|it| (it, false)).into_iter().chain([(rollout.base(), true)])
            {
                // A promotion is the operator's leave to give up the old image for the new one.
                let counts = is_base != (rollout.is_promoted && coming.is_some());
                if revision.pinned.is_some() || real.contains(revision.reference()) {
                    let it = demands.entry(revision.reference().clone()).or_default();
                    let share = if counts || is_base { 100 } else { rollout.share() };
                    it.jobs += 1.0 + (lately + live.jobs) * f64::from(share) / 100.0;
                    it.may_displace |= is_base || counts || has_canary;
                    it.is_awaited |= counts && (live.is_awaited || !is_base);
                    it.is_in_use |= counts && (live.is_in_use || !is_base);
                }
            }
        }
        *real = demands.keys().cloned().collect();
        demands
    }
}
