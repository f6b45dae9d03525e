//! The hosts that a trace would need if no job waited. This is hindsight, so no planner sees it.

use std::{cmp::Reverse, collections::BinaryHeap, convert::Infallible, time::Duration};

use tartfleet_forecast::{Macs, Shape};
use tartfleet_model::base::{Resources, Time};

use crate::{Scenario, scenario::Arrival, search::smallest};

/// From a job's end to the start of the next one in its slot.
const TURNAROUND: Duration = Duration::from_secs(35);

/// The need just after a job has come or gone.
pub struct Load {
    pub at: Time,
    /// The job's [`Home::group`].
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

/// Where the jobs of a route are counted.
#[derive(Clone, Copy)]
struct Home {
    /// The place of the first node group that could run them. Owned Macs are numbered after those.
    group: usize,
    vm: Resources,
    room: Resources,
}

impl Scenario {
    /// By route.
    fn homes(&self) -> Vec<Option<Home>> {
        let homes = self.routes.iter().map(|route| {
            let spec = self.fleet.pool(route.pools.first()?)?.spec();
            let rented = self.fleet.node_groups.iter().map(|group| {
                group.capacity().filter(|_| group.max_hosts > 0 && group.could_hold(&spec))
            });
            let owned = self.fleet.owned_macs.iter();
            let owned = owned.map(|macs| macs.could_hold(&spec).then(|| macs.capacity()));
            let mut rooms = rented.chain(owned).enumerate();
            rooms.find_map(|(group, room)| Some(Home { group, vm: spec.resources(), room: room? }))
        });
        homes.collect()
    }

    /// Adds hosts to the groups' `sizes`, for the jobs whose home is `group`. What is over its
    /// `max_hosts` goes to later groups that could run them all. Returns how many found room.
    pub(crate) fn add_hosts(&self, sizes: &mut [u32], group: usize, hosts: u32) -> u32 {
        let routes = self.routes.iter().zip(self.homes());
        let routes = routes.filter(|(_, home)| home.is_some_and(|home| home.group == group));
        let pools = routes.filter_map(|(route, _)| self.fleet.pool(route.pools.first()?));
        let specs = Vec::from_iter(pools.map(|pool| pool.spec()));
        let mut left = hosts;
        for (size, other) in sizes.iter_mut().zip(&self.fleet.node_groups).skip(group) {
            if specs.iter().all(|spec| other.could_hold(spec)) {
                let added = left.min(other.max_hosts.saturating_sub(*size));
                *size += added;
                left -= added;
            }
        }
        hosts - left
    }

    /// For each node group, about how many hosts its jobs need to meet the wait target.
    pub(crate) fn guess_by_group(&self) -> Vec<u32> {
        let homes = self.homes();
        let groups = self.fleet.node_groups.iter().enumerate().map(|(place, group)| {
            let vm = |route: usize| {
                homes.get(route)?.filter(|home| home.group == place).map(|home| home.vm)
            };
            self.guess(group.capacity().unwrap_or_default(), vm)
        });
        groups.collect()
    }

    /// About how many Macs with that much `room` would meet the wait target, for the jobs that fit.
    pub(crate) fn guess_for(&self, room: Resources) -> u32 {
        let homes = self.homes();
        self.guess(room, |route| {
            homes.get(route)?.map(|home| home.vm).filter(|vm| room.covers(*vm))
        })
    }

    /// A first guess, for a search by replays. In [`Macs`], a large VM keeps a slot empty while it waits,
    /// so that model needs about one Mac more than a replay does. The guess leaves that one out.
    fn guess(&self, room: Resources, vm: impl Fn(usize) -> Option<Resources>) -> u32 {
        let sizes = Vec::from_iter((0..self.routes.len()).map(vm));
        let shape = |job: &Arrival| {
            Some(Shape::of((*sizes.get(job.route)?)?, room, sizes.iter().flatten().copied()))
        };
        let jobs = self.jobs_in(self.scored).iter().filter_map(|job| Some((job, shape(job)?)));
        let (jobs, target) = (Vec::from_iter(jobs), self.fleet.scaling.wait);
        let meets = |hosts| {
            let (mut often, mut seldom) = (0, 0);
            for wait in waits(&jobs, hosts, self.scored.since) {
                often += usize::from(wait > target.p90);
                seldom += usize::from(wait > target.p99);
            }
            Ok::<_, Infallible>(
                (often * 10 <= jobs.len() && seldom * 100 <= jobs.len()).then_some(()),
            )
        };
        let Ok(found) = smallest(8, 1..=jobs.len().try_into().unwrap_or(u32::MAX), meets);
        found.map_or(0, |(hosts, ())| (hosts - 1).max(1))
    }

    /// A fleet that this many Macs could not serve is not short of Macs. It has one for each job at
    /// the busiest moment, for each slot that is reserved, and for each pool's warm VMs.
    pub(crate) fn ample(&self) -> u32 {
        let (mut ends, mut peak) = (BinaryHeap::new(), 0);
        for job in &self.jobs {
            while ends.peek().is_some_and(|&Reverse(end)| end <= job.queued) {
                ends.pop();
            }
            ends.push(Reverse(job.queued + job.length + TURNAROUND));
            peak = peak.max(ends.len() as u32);
        }
        self.fleet.pools.iter().map(|pool| pool.reserve + 1).fold(peak, u32::saturating_add)
    }

    /// In the order of time.
    pub fn loads(&self) -> Vec<Load> {
        let homes = self.homes();
        let ends = self.jobs.iter().map(|job| (job.queued + job.length, false, job.route));
        let mut changes: Vec<_> =
            self.jobs.iter().map(|job| (job.queued, true, job.route)).chain(ends).collect();
        changes.sort_by_key(|(at, ..)| *at);

        let mut running =
            vec![Running::default(); self.fleet.node_groups.len() + self.fleet.owned_macs.len()];
        let loads = changes.into_iter().filter_map(|(at, is_arrival, route)| {
            let Home { group, vm, room } = (*homes.get(route)?)?;
            let hosts = running.get_mut(group)?.count(vm, is_arrival, room);
            let all_hosts = running.iter().map(|running| running.hosts).sum();
            Some(Load { at, group, is_arrival, hosts, all_hosts })
        });
        loads.collect()
    }
}

/// How long each job would wait for so many hosts. None is queued before `start`.
fn waits(jobs: &[(&Arrival, Shape)], hosts: u32, start: Time) -> impl Iterator<Item = Duration> {
    let mut macs = Macs::new(hosts as usize);
    jobs.iter().map(move |&(job, shape)| {
        let queued = job.queued.since(start).as_secs();
        let began = macs.free_for(shape).max(queued);
        macs.take(shape, began.saturating_add((job.length + TURNAROUND).as_secs()));
        Duration::from_secs(began - queued)
    })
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
