//! How many hosts each group needs for the runners, warm targets and reserves that there are now.
//!
//! To find how many hosts are lacking, every job is left where it is. To find how many could be
//! released, all VMs are packed afresh, as they will be once the present jobs have ended.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::base::{PoolName, Resources, Time, brief, count};
use tartfleet_model::host::CapacityEstimate;
use tartfleet_model::node::Node;
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::{Phase, Runner, RunnerSpec};
use tartfleet_model::view::Problem;

use crate::{
    ScalerState, Snapshot,
    expected_completions::ExpectedCompletions,
    group_state::{Availability, GroupState},
    packing::{Bin, Packing},
};

/// A node that lacks the image for longer than this is not counted on.
const FETCH: Duration = Duration::from_hours(1);
/// After this, a job stops waiting for a host that is being scrubbed.
const STALLED: Duration = Duration::from_mins(15);

pub struct Needs {
    /// In the order of the groups.
    pub groups: Vec<Need>,
    pub prospects: Vec<CapacityEstimate>,
}

#[derive(Clone, Debug, Default)]
pub struct Need {
    pub hosts: u32,
    /// How many of those it has to buy. `cause` says what for.
    pub to_buy: u32,
    pub cause: String,
    /// Whether any runner that its hosts would suit finds no room in service.
    pub jobs_wait: bool,
}

/// A VM that wants room.
struct Claim<'a> {
    pool: &'a PoolName,
    spec: &'a RunnerSpec,
    waited: Duration,
    /// The wait that is compared with `grow_after`. With a forecast, it is the longest in its pool.
    unmet: Duration,
    is_warm: bool,
}

/// Where a claim's room is to come from. Later variants are worse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    There,
    Coming(Time),
    /// Jobs that are running will make way for it before a new host could be ready.
    Soon,
    NotYetDue,
    Nowhere(Vec<(String, Option<String>)>),
}

struct Growth<'a> {
    groups: &'a [GroupState<'a>],
    packing: Packing<'a>,
    needs: Vec<Need>,
    grow_after: Duration,
    now: Time,
    /// Whether the last claim had waited for `FETCH`, and for `STALLED`.
    strictness: (bool, bool),
    completions: ExpectedCompletions<'a>,
}

impl Needs {
    /// `expected` is how many jobs are forecast to come in an hour; `None` with no forecast.
    pub fn of<'a>(
        groups: &'a [GroupState<'a>],
        ungrouped: &[&'a Node],
        expected: Option<f64>,
        snapshot: &'a Snapshot<'a>,
        state: &mut ScalerState,
    ) -> Self {
        let (now, grow_after) = (snapshot.now, snapshot.inventory.scaling.grow_after);

        let packing = as_placed(Packing::new(groups, ungrouped), &snapshot.runners);
        let needs = vec![Need::default(); groups.len()];
        let mut pending: Vec<_> = snapshot
            .runners
            .iter()
            .copied()
            .filter(|runner| runner.phase == Phase::Pending && runner.is_demand())
            .collect();
        pending.sort_by_key(|runner| runner.timeline.wanted);
        let lead = groups.iter().map(|group| group.group.ready_after()).min().unwrap_or_default();
        let completions = ExpectedCompletions::of(snapshot, &pending, lead, expected);
        let mut growth = Growth {
            groups,
            packing,
            needs,
            grow_after,
            now,
            strictness: (true, true),
            completions,
        };
        let (mut rooms, mut longest) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::new());
        // A reserve's room is closed to other pools, so it is taken before theirs. A pool's warm VMs
        // wait in its reserve, and need no room of their own.
        let mut lacking = BTreeSet::new();
        let mut keep_ready = |growth: &mut Growth<'a>, pool: &'a PoolPolicy, vms: u32| {
            let waited =
                state.cold_since(&pool.name).map(|since| now.since(since)).unwrap_or_default();
            let claim =
                Claim { pool: &pool.name, spec: &pool.spec, waited, unmet: waited, is_warm: true };
            if (0..vms).any(|_| growth.serve(&claim) >= Room::NotYetDue) {
                lacking.insert(&pool.name);
            }
        };
        for pool in snapshot.pools {
            keep_ready(&mut growth, pool, unused_reserve(pool, snapshot));
        }
        for Runner { pool, spec, timeline, .. } in pending {
            let waited = now.since(timeline.wanted);
            // A forecast leaves little spare room, so once a queue has lasted, all of it counts.
            let unmet = expected.map_or(waited, |_| *longest.entry(pool).or_insert(waited));
            let room = growth.serve(&Claim { pool, spec, waited, unmet, is_warm: false });
            if rooms.entry(pool).or_default().insert(room.clone()) && room != Room::There {
                let needs = growth.needs.iter_mut().zip(groups);
                needs.for_each(|(need, group)| need.jobs_wait |= group.suits(spec));
            }
        }
        for pool in snapshot.pools {
            keep_ready(
                &mut growth,
                pool,
                warm_target(pool).saturating_sub(unused_reserve(pool, snapshot)),
            );
        }
        for pool in snapshot.pools {
            state.set_cold(&pool.name, lacking.contains(&pool.name), now);
        }

        let afresh = packed_afresh(Packing::new(groups, ungrouped), snapshot);
        for (place, (need, group)) in growth.needs.iter_mut().zip(groups).enumerate() {
            let taken_back = count(
                growth.packing.used_in(place).filter(|bin| bin.availability == Availability::Spare),
            );
            need.hosts = match (need.to_buy, taken_back) {
                (0, 0) => count(afresh.used_in(place)),
                (0, _) => group.rented() + taken_back,
                (to_buy, _) => group.rented() + group.spare() + to_buy,
            };
        }
        let prospects =
            rooms.into_iter().flat_map(|(pool, rooms)| prospects(pool, rooms, grow_after, now));
        let prospects: Vec<_> = prospects.collect();
        Self { groups: growth.needs, prospects }
    }
}

fn warm_target(pool: &PoolPolicy) -> u32 {
    if pool.warm_demand.is_none() { pool.warm_limit } else { 0 }
}

/// The part of a pool's reserve that its own runners are not using, and are not about to use.
fn unused_reserve(pool: &PoolPolicy, snapshot: &Snapshot) -> u32 {
    let own =
        snapshot.runners.iter().filter(|runner| runner.pool == pool.name && runner.is_demand());
    pool.reserve - count(own.take(pool.reserve as usize))
}

/// Leaves each job's VM where it is, and sorts the bins by how soon their room is ready.
fn as_placed<'a>(mut packing: Packing<'a>, runners: &[&Runner]) -> Packing<'a> {
    let mut yielding = BTreeMap::<_, Resources>::new();
    for runner in runners.iter().filter(|runner| !runner.is_demand()) {
        let room = yielding.entry(runner.node.as_ref()).or_default();
        *room = *room + runner.spec.resources();
    }
    for bin in &mut packing.bins {
        if let Some(node) = bin.node {
            bin.free = node.free() + yielding.get(&Some(&node.name)).copied().unwrap_or_default();
        }
    }
    packing.bins.sort_by_key(|bin| match bin.availability {
        Availability::Coming(at) => (true, Some(at)),
        availability => (availability == Availability::Spare, None),
    });
    packing
}

/// Packs every VM again, largest first, which wastes the least room.
fn packed_afresh<'a>(mut packing: Packing<'a>, snapshot: &Snapshot<'a>) -> Packing<'a> {
    let runners = snapshot.runners.iter().filter(|runner| runner.is_demand());
    let targets = snapshot
        .pools
        .iter()
        .map(|pool| (&pool.spec, warm_target(pool).max(unused_reserve(pool, snapshot))));
    let mut vms: Vec<_> = runners.map(|runner| (&runner.spec, 1)).chain(targets).collect();
    vms.sort_by_key(|(spec, _)| Reverse(spec.resources()));
    for (spec, number) in vms {
        let usable =
            |bin: &Bin| bin.node.is_none_or(|node| bin.group.is_some() || node.has_image_for(spec));
        (0..number).all(|_| packing.place(spec, usable).is_some());
    }
    packing
}

impl<'a> Growth<'a> {
    fn serve(&mut self, claim: &Claim<'a>) -> Room {
        let room = match self.find(claim) {
            Some(room) => room,
            None if !claim.is_warm && self.completions.take(claim.waited) => Room::Soon,
            None => self.buy(claim),
        };
        if matches!(room, Room::There | Room::Coming(_)) {
            self.completions.add_slot(claim.pool);
        }
        room
    }

    fn buy(&mut self, claim: &Claim<'a>) -> Room {
        let mut refusals = Vec::new();
        for (place, (group, need)) in self.groups.iter().zip(&mut self.needs).enumerate() {
            if group.group.removed || !group.suits(claim.spec) {
                continue;
            }
            let has_image = |node: &Node| node.has_image_for(claim.spec);
            let lacks_image = group.examples().next().is_some() && !group.examples().any(has_image);
            let (why, cure) = if lacks_image {
                ("none of its nodes has the image yet".into(), None)
            } else if let Some(closed) = &group.closed {
                (closed.why.clone(), closed.cure.clone())
            } else if need.to_buy >= group.room_for_a_queue {
                (group.binding_limit(), None)
            } else if claim.unmet < self.grow_after {
                return Room::NotYetDue;
            } else {
                need.to_buy += 1;
                if need.cause.is_empty() {
                    need.cause = claim.cause();
                }
                let ready = self.now + group.group.ready_after();
                let free = group.capacity().saturating_sub(claim.spec.resources());
                let availability = Availability::Coming(ready);
                self.packing.bins.push(Bin {
                    group: Some(place),
                    node: None,
                    availability,
                    free,
                    is_used: true,
                });
                return Room::Coming(ready);
            };
            refusals
                .push((format!("node group {} buys no more: {why}", group.settings.name), cure));
            // Do not go on to the next group if it would lack the image too, or this one reopens soon.
            if lacks_image || group.closed.as_ref().is_some_and(|closed| closed.is_brief) {
                break;
            }
        }
        Room::Nowhere(refusals)
    }

    /// Looks for room on the hosts that are already rented or ordered.
    fn find(&mut self, Claim { spec, waited, is_warm, .. }: &Claim<'a>) -> Option<Room> {
        let is_stalled = !is_warm && *waited >= STALLED;
        let could_buy = self.groups.iter().filter(|group| {
            is_stalled && group.closed.is_none() && group.room > 0 && group.suits(spec)
        });
        let new_host = could_buy.map(|group| self.now + group.group.ready_after() + STALLED).min();
        let too_late = |bin: &Bin| matches!(bin.availability, Availability::Coming(at) if new_host.is_some_and(|new| new < at));
        let allowed = |bin: &Bin| match bin.node {
            Some(node) => *waited < FETCH || node.has_image_for(spec),
            None => !too_late(bin),
        };
        // Earlier claims had waited longer, and may have skipped room that this one can use.
        let strictness = (*waited >= FETCH, *waited >= STALLED);
        if std::mem::replace(&mut self.strictness, strictness) != strictness {
            self.packing.rewind();
        }
        let availability = self.packing.place(spec, allowed)?.availability;
        Some(if let Availability::Coming(at) = availability {
            Room::Coming(at)
        } else {
            Room::There
        })
    }
}

impl Claim<'_> {
    fn cause(&self) -> String {
        let who = if self.is_warm { "the warm target or reserve" } else { "a runner" };
        format!("{who} of {} has found no room for {}", self.pool, brief(self.unmet))
    }
}

fn prospects(
    pool: &PoolName,
    rooms: BTreeSet<Room>,
    grow_after: Duration,
    now: Time,
) -> Vec<CapacityEstimate> {
    let (mut prospects, mut told_of_coming) = (Vec::new(), false);
    let mut tell = |what, cure, room_at| {
        prospects.push(CapacityEstimate {
            pool: pool.clone(),
            problem: Problem { what, cure },
            room_at,
        });
    };
    for room in rooms {
        match room {
            Room::Coming(at) if !std::mem::replace(&mut told_of_coming, true) => {
                let when = if at > now {
                    format!("in about {}", brief(at.since(now)))
                } else {
                    "any moment".into()
                };
                tell(format!("a host is on its way, and should be ready {when}"), None, Some(at));
            }
            Room::There | Room::Coming(_) => {}
            Room::Soon => tell(
                "the jobs ahead of it should end about as soon as a new host could be ready".into(),
                None,
                None,
            ),
            Room::NotYetDue => tell(
                format!("a host is bought for a runner that waits {}", brief(grow_after)),
                None,
                None,
            ),
            Room::Nowhere(refusals) if refusals.is_empty() => {
                tell("no node group's hosts would fit it".into(), None, None);
            }
            Room::Nowhere(refusals) => {
                refusals.into_iter().for_each(|(what, cure)| tell(what, cure, None))
            }
        }
    }
    prospects.dedup();
    prospects
}
