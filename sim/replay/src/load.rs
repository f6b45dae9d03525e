//! The hosts that a trace would need if no job waited. This is hindsight, so no planner sees it.

use tartfleet_model::base::{Resources, Time};
use tartfleet_model::fleet::NodeGroup;

use crate::Scenario;

/// The need just after a job has come or gone.
pub struct Load {
    pub at: Time,
    /// The place of the job's group: the first in the fleet that could run it.
    pub group: usize,
    pub is_arrival: bool,
    /// That group's hosts, and all groups' together.
    pub hosts: u32,
    pub all_hosts: u32,
}

#[derive(Clone, Copy, Default)]
struct Running {
    all: Resources,
    /// VMs of which no two fit on one host.
    large: u32,
    hosts: u32,
}

impl Scenario {
    /// In the order of time.
    pub fn loads(&self) -> Vec<Load> {
        let groups = &self.fleet.node_groups;
        let homes = self.routes.iter().map(|route| {
            let pool = self.fleet.pool(route.pools.first()?)?;
            let fits = |group: &NodeGroup| group.max_hosts > 0 && group.could_hold(&pool.spec());
            let (place, group) = groups.iter().enumerate().find(|(_, group)| fits(group))?;
            Some((place, pool.resources(), group.capacity()?))
        });
        let homes: Vec<_> = homes.collect();
        let ends = self.jobs.iter().map(|job| (job.queued + job.length, false, job.route));
        let mut changes: Vec<_> =
            self.jobs.iter().map(|job| (job.queued, true, job.route)).chain(ends).collect();
        changes.sort_by_key(|(at, ..)| *at);

        let mut running = vec![Running::default(); groups.len()];
        let loads = changes.into_iter().filter_map(|(at, is_arrival, route)| {
            let (group, vm, room) = (*homes.get(route)?)?;
            let hosts = running.get_mut(group)?.count(vm, is_arrival, room);
            let all_hosts = running.iter().map(|running| running.hosts).sum();
            Some(Load { at, group, is_arrival, hosts, all_hosts })
        });
        loads.collect()
    }
}

impl Running {
    /// Returns the fewest hosts of that much `room` that could then hold them all.
    fn count(&mut self, vm: Resources, is_arrival: bool, room: Resources) -> u32 {
        let large = u32::from(!room.covers(vm + vm));
        self.all = if is_arrival { self.all + vm } else { self.all.saturating_sub(vm) };
        self.large = if is_arrival { self.large + large } else { self.large - large };
        let parts = |room: Resources| [room.slots, room.cpu, room.memory.mib()];
        let each = parts(self.all).into_iter().zip(parts(room));
        self.hosts = each.map(|(need, room)| need.div_ceil(room.max(1))).fold(self.large, u32::max);
        self.hosts
    }
}

/// The hosts of a group that would have let so many in a hundred of its jobs start at once.
pub fn enough_for<'a>(percent: usize, group: usize, loads: impl Iterator<Item = &'a Load>) -> u32 {
    let arrivals = loads.filter(|load| load.is_arrival && load.group == group);
    let mut needs: Vec<_> = arrivals.map(|load| load.hosts).collect();
    needs.sort_unstable();
    let rank = (needs.len() * percent).div_ceil(100);
    needs.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}
