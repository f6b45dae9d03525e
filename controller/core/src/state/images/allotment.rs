//! The images that one small disk is allotted: first those that no other node has, and then those
//! that are most in demand.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::base::{ImageRef, NodeName, Time};

/// A node is asked for every image again after this long.
const TRY_AGAIN: Duration = Duration::from_hours(24);
/// For this long after running out of room, a node is still deleting what it cannot keep.
const SETTLING: Duration = Duration::from_mins(2);
/// It is also asked for every image again once it has this much more free than it had by then.
const MORE_BYTES: u64 = 10_000_000_000;
/// How much more demand a node must serve after a swap, so that two images do not trade places.
const GAIN: f64 = 2.0;

/// The nodes that have run out of room for images.
#[derive(Debug, Default)]
pub struct Disks {
    pub rooms: BTreeMap<NodeName, Room>,
    /// Since when each of those nodes has held each image.
    pub held: BTreeMap<(NodeName, ImageRef), Time>,
    /// The needed images that are known to exist. A mistyped one must push out no other.
    pub real: BTreeSet<ImageRef>,
    /// The needed images that no node has room for.
    pub homeless: BTreeSet<ImageRef>,
    pub planned: Time,
}

#[derive(Debug)]
pub struct Room {
    /// How many images fit.
    pub images: usize,
    pub allotted: BTreeSet<ImageRef>,
    learnt: Time,
    most_free_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ImageDemand {
    pub jobs: f64,
    /// Whether a job waits for the image.
    pub is_awaited: bool,
    /// Whether a job waits for it or runs on it.
    pub is_in_use: bool,
    /// False for an image that no job would get yet, so that it takes only room which is free.
    pub may_displace: bool,
    pub holders: u32,
}

impl Disks {
    /// Whether a node is not to hold an image that it could run.
    pub fn leaves_out(&self, node: &NodeName, image: &ImageRef) -> bool {
        let room = self.rooms.get(node);
        room.is_some_and(|room| self.real.contains(image) && !room.allotted.contains(image))
    }
}

impl Room {
    pub fn new(allotted: BTreeSet<ImageRef>, now: Time) -> Self {
        Self { images: 0, allotted, learnt: now, most_free_bytes: 0 }
    }

    /// Whether what was learnt of the disk's size is still to be believed.
    pub fn still_holds(&mut self, free_bytes: u64, now: Time) -> bool {
        if now.since(self.learnt) < SETTLING {
            self.most_free_bytes = self.most_free_bytes.max(free_bytes);
        }
        now.since(self.learnt) < TRY_AGAIN
            && free_bytes.saturating_sub(self.most_free_bytes) < MORE_BYTES
    }

    /// Fills the room from `usable`, and makes at most one swap. `is_settled` says whether the node
    /// has held an image for long enough to give it up.
    pub fn allot(
        &mut self,
        usable: &BTreeSet<ImageRef>,
        demands: &mut BTreeMap<ImageRef, ImageDemand>,
        is_settled: impl Fn(&ImageRef) -> bool,
    ) {
        let mut has_swapped = false;
        loop {
            let with_demand = |image: &ImageRef| Some((image.clone(), *demands.get(image)?));
            let held = self.allotted.iter().filter_map(with_demand);
            let least = held.min_by_key(|(_, demand)| demand.loss());
            let others = usable.difference(&self.allotted).filter_map(with_demand);
            let most = others.max_by_key(|(_, demand)| demand.gain());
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
                if let Some(demand) = image.as_ref().and_then(|image| demands.get_mut(image)) {
                    demand.holders = demand.holders.saturating_add_signed(change);
                }
            }
            self.allotted.retain(|image| Some(image) != out.as_ref());
            self.allotted.extend(into);
        }
    }
}

impl ImageDemand {
    /// Ranks what is lost if one holder drops the image. Earlier fields matter more.
    fn loss(self) -> impl Ord {
        let is_last = self.holders == 1;
        (self.may_displace, is_last, is_last && self.is_in_use, self.share(0))
    }

    /// Ranks what is gained if one more node holds the image. Earlier fields matter more.
    fn gain(self) -> impl Ord {
        let is_first = self.holders == 0;
        (self.may_displace, is_first, is_first && self.is_awaited, self.share(1))
    }

    /// Each holder's share of the jobs if there were `more` holders, in thousandths of a job.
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
