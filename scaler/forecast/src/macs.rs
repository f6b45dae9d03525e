//! A number of Macs as the places that they have for VMs, each with the time when it is free again.
//!
//! It is a quick model of a fleet. Any slot goes with any other, as if VMs could move between Macs.

use tartfleet_model::base::{Resources, VMS_PER_NODE};

/// How a pool's VM shares a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Two fit.
    Half,
    /// One fits, beside a smaller one.
    Large,
    Whole,
}

impl Shape {
    /// The shape of a VM of this `size` on a host with that much `room`, beside VMs of the `others`.
    pub fn of(
        size: Resources,
        room: Resources,
        mut others: impl Iterator<Item = Resources>,
    ) -> Self {
        if room.covers(size + size) {
            Self::Half
        } else if others.any(|other| room.covers(size + other)) {
            Self::Large
        } else {
            Self::Whole
        }
    }
}

/// Times are in seconds, from any start.
pub struct Macs {
    slots: Servers,
    /// Each Mac has one place for a VM that is more than half of it.
    large: Servers,
}

impl Macs {
    pub fn new(macs: usize) -> Self {
        Self { slots: Servers::new(macs * VMS_PER_NODE as usize), large: Servers::new(macs) }
    }

    /// When there is next room for such a VM.
    #[inline]
    pub fn free_for(&self, shape: Shape) -> u64 {
        let Self { slots, large } = self;
        if shape == Shape::Half { slots.next() } else { slots.next().max(large.next()) }
    }

    /// Gives that room to a VM.
    #[inline]
    pub fn take(&mut self, shape: Shape, until: u64) {
        (0..if shape == Shape::Whole { VMS_PER_NODE } else { 1 })
            .for_each(|_| self.slots.take(until));
        if shape != Shape::Half {
            self.large.take(until);
        }
    }
}

/// A number of places, and when each is free again. It is a tournament tree, as a heap's
/// unpredictable branches would take most of the forecast's time.
///
/// The second half of the list has the places, and each earlier entry is the lesser of its two
/// children. An entry has a time in its upper half, and the index of its place in the lower.
struct Servers(Vec<u64>);

impl Servers {
    fn new(places: usize) -> Self {
        // Places that are never free fill the last level, so that every path is as long.
        let leaves = places.next_power_of_two();
        let mut tree = Vec::from_iter(0..(leaves + places) as u64);
        tree.resize(2 * leaves, u64::MAX);
        for index in (1..leaves).rev() {
            let least = tree.iter().skip(2 * index).take(2).min().copied().unwrap_or_default();
            tree.get_mut(index).into_iter().for_each(|entry| *entry = least);
        }
        Self(tree)
    }

    #[inline]
    fn next(&self) -> u64 {
        self.0.get(1).filter(|first| **first < u64::MAX).map_or(u64::MAX, |first| first >> 32)
    }

    #[inline]
    fn take(&mut self, until: u64) {
        let Some(&first) = self.0.get(1).filter(|first| **first < u64::MAX) else { return };
        let mut index = first as u32 as usize;
        let mut least = until.min(u32::MAX.into()) << 32 | index as u64;
        while index > 0 {
            self.0.get_mut(index).into_iter().for_each(|entry| *entry = least);
            least = least.min(self.0.get(index ^ 1).copied().unwrap_or(u64::MAX));
            index /= 2;
        }
    }
}

#[test]
fn the_place_that_is_free_soonest_is_taken() {
    for places in 1..10 {
        let (mut servers, mut ends) = (Servers::new(places), vec![0; places]);
        for until in (1..50).map(|turn| turn * 37 % 101) {
            ends.sort_unstable_by(|a, b| b.cmp(a));
            assert_eq!(Some(servers.next()), ends.pop());
            servers.take(until);
            ends.push(until);
        }
    }
    assert_eq!(Servers::new(0).next(), u64::MAX);
}
