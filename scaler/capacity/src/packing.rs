//! Fitting VMs onto the Macs that there are or will be, each on the first that has room.

use std::collections::BTreeMap;

use tartfleet_model::{base::Resources, node::Node, runner::RunnerSpec};

use crate::group_state::{Availability, GroupState};

pub struct Bin<'a> {
    /// The index of its group in the order of preference; `None` for a Mac that is in no group.
    pub group: Option<usize>,
    /// `None` for a host that has no node in service yet.
    pub node: Option<&'a Node>,
    pub availability: Availability,
    pub free: Resources,
    pub is_used: bool,
}

pub struct Packing<'a> {
    groups: &'a [GroupState<'a>],
    pub bins: Vec<Bin<'a>>,
    /// For each kind of VM, the first bin that may have room. Room only shrinks.
    cursors: BTreeMap<&'a RunnerSpec, usize>,
}

impl<'a> Packing<'a> {
    /// Macs that are in no group come first, and then each group's hosts. All are empty.
    pub fn new(groups: &'a [GroupState<'a>], ungrouped: &[&'a Node]) -> Self {
        let bin = |group, node, availability, free| Bin {
            group,
            node,
            availability,
            free,
            is_used: false,
        };
        let mut bins: Vec<_> = ungrouped
            .iter()
            .map(|&node| bin(None, Some(node), Availability::Serving, node.capacity))
            .collect();
        for (place, group) in groups.iter().enumerate() {
            bins.extend(group.members.iter().filter_map(|member| match member.availability {
                Availability::Serving | Availability::Spare => {
                    Some(bin(Some(place), member.node, member.availability, member.node?.capacity))
                }
                Availability::Coming(_) => {
                    Some(bin(Some(place), None, member.availability, group.capacity()))
                }
                Availability::Late
                | Availability::Ailing
                | Availability::Cordoned
                | Availability::Spent => None,
            }));
        }
        Self { groups, bins, cursors: BTreeMap::new() }
    }

    /// Takes room in the first bin that suits the VM and is `allowed`. For one kind of VM, no later
    /// call may allow more than an earlier one.
    pub fn place(
        &mut self,
        spec: &'a RunnerSpec,
        allowed: impl Fn(&Bin) -> bool,
    ) -> Option<&Bin<'a>> {
        let suits = |bin: &Bin| match bin.node {
            Some(node) => node.suits(spec),
            None => bin
                .group
                .and_then(|index| self.groups.get(index))
                .is_some_and(|group| group.suits(spec)),
        };
        let (cursor, need) = (self.cursors.entry(spec).or_default(), spec.resources());
        let mut rest = self.bins.iter().skip(*cursor);
        let found = rest.position(|bin| bin.free.covers(need) && suits(bin) && allowed(bin));
        *cursor = found.map_or(self.bins.len(), |skipped| *cursor + skipped);
        let bin = self.bins.get_mut(*cursor)?;
        bin.free = bin.free.saturating_sub(need);
        bin.is_used = true;
        Some(bin)
    }

    /// Makes the next call look at every bin again, for a VM that may use more of them.
    pub fn rewind(&mut self) {
        self.cursors.clear();
    }

    pub fn used_in(&self, group: usize) -> impl Iterator<Item = &Bin<'a>> {
        self.bins.iter().filter(move |bin| bin.group == Some(group) && bin.is_used)
    }
}
