//! The fleets that are tried.

use tartfleet_model::fleet::Fleet;

use super::Question;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mix {
    /// How many to own, of the kind on offer.
    pub macs: u32,
    pub renting: Renting,
}

/// Of two mixes that cost the same, the one whose way of renting comes first is simpler to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Renting {
    Never,
    /// The first node group keeps so many, and the forecast rents more as they are needed.
    AtLeast(u32),
    /// So many are always rented, from the cheapest node groups. Another group rents on demand only if
    /// it serves a pool that those cannot.
    Exactly(u32),
    /// With today's minimums, schedules and policy.
    AsToday,
}

impl Mix {
    pub fn owning(macs: u32) -> Self {
        Self { macs, renting: Renting::Never }
    }

    pub fn on_demand(macs: u32) -> Self {
        Self { macs, renting: Renting::AtLeast(0) }
    }

    pub fn rents_all(self) -> bool {
        self.macs == 0 && self.renting != Renting::Never
    }

    /// The fleet that is replayed for it, and that a user would apply. It keeps their limits on
    /// hosts and on cost.
    pub fn fleet(self, question @ Question { today, offer, .. }: &Question) -> Fleet {
        let mut fleet = offer.clone();
        fleet.owned_macs.last_mut().into_iter().for_each(|macs| macs.count = self.macs);
        fleet.owned_macs.retain(|macs| macs.count > 0);
        let (mut left, places, is_fixed) = match self.renting {
            Renting::Never => return Fleet { node_groups: Vec::new(), ..fleet },
            Renting::AsToday => return Fleet { node_groups: today.node_groups.clone(), ..fleet },
            Renting::AtLeast(hosts) => (hosts, vec![0], false),
            Renting::Exactly(hosts) => {
                (hosts, Vec::from_iter(question.groups_by_price().map(|(place, ..)| place)), true)
            }
        };
        for group in &mut fleet.node_groups {
            group.min_hosts = 0;
            group.schedule = None;
        }
        for place in places {
            let Some(group) = fleet.node_groups.get_mut(place).filter(|_| left > 0) else { break };
            group.min_hosts = left.min(group.max_hosts);
            left -= group.min_hosts;
            if is_fixed {
                group.max_hosts = group.min_hosts;
            }
        }
        if is_fixed {
            close_spare_groups(&mut fleet);
        }
        fleet.scaling.predict = true;
        fleet
    }
}

/// Closes each node group that keeps no host, if groups that do keep some could run all of its pools.
fn close_spare_groups(Fleet { pools, node_groups, .. }: &mut Fleet) {
    let kept = || node_groups.iter().filter(|group| group.min_hosts > 0);
    let specs = pools.iter().map(|pool| pool.spec());
    let unserved = Vec::from_iter(specs.filter(|spec| !kept().any(|group| group.could_hold(spec))));
    for group in node_groups.iter_mut().filter(|group| group.min_hosts == 0) {
        if !unserved.iter().any(|spec| group.could_hold(spec)) {
            group.max_hosts = 0;
        }
    }
}
