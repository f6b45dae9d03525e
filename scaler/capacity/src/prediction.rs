//! Shares out the forecast among the node groups.
//!
//! A pool's demand is forecast for the first group that would fit it. What that group cannot take goes
//! to later groups, if they would fit all of its pools and are not the first choice of any pool.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_forecast::{Advice, Shape, Subject, Supply};
use tartfleet_model::base::{Period, Time, count};
use tartfleet_model::host::{Forecast, MINIMUM_RENTAL};
use tartfleet_model::node::Node;
use tartfleet_model::placement::PoolPolicy;

use crate::{
    ScalerState, Snapshot,
    budget::FOR_THE_FORECAST,
    group_state::{GroupState, Member},
};

/// One group's part of the forecast, in hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub keep: u32,
    pub to_buy: u32,
    /// Of `keep`, those that are wanted all through the next day.
    pub lasting: u32,
}

/// Pools that are forecast together, the indexes of the groups that serve them, and how many owned
/// Macs do.
struct Class<'a> {
    pools: Vec<&'a PoolPolicy>,
    groups: Vec<usize>,
    owned: u32,
}

pub fn predict(
    groups: &[GroupState],
    ungrouped: &[&Node],
    snapshot: &Snapshot,
    state: &mut ScalerState,
) -> (Vec<Share>, Vec<Forecast>) {
    let (mut shares, mut forecasts) = (vec![Share::default(); groups.len()], Vec::new());
    let classes = if snapshot.inventory.scaling.predict {
        classes(groups, ungrouped, snapshot)
    } else {
        Vec::new()
    };
    for class in &classes {
        let serving: Vec<_> = class.groups.iter().filter_map(|&place| groups.get(place)).collect();
        let Some(first) = serving.first() else { continue };
        let supply = || class.supply(&serving, groups, snapshot);
        let Some(advice) =
            state.advise(&first.id, class.subject(first, snapshot), supply, snapshot.now)
        else {
            continue;
        };
        let advice = class.with_reserves(advice, first);
        for (place, share) in class.groups.iter().zip(share_out(&advice, &serving, snapshot.now)) {
            shares.get_mut(*place).into_iter().for_each(|slot| *slot = share);
        }
        let Advice { level, error, is_limited_by_budget, hours, .. } = advice;
        forecasts.push(Forecast {
            node_group: first.settings.name.clone(),
            level,
            error,
            is_limited_by_budget,
            hours,
        });
    }
    (shares, forecasts)
}

fn classes<'a>(
    groups: &[GroupState],
    ungrouped: &[&Node],
    snapshot: &Snapshot<'a>,
) -> Vec<Class<'a>> {
    let usable = || {
        groups
            .iter()
            .enumerate()
            .filter(|(_, group)| !group.group.removed && group.settings.max_hosts > 0)
    };
    let mut by_first = BTreeMap::<_, Vec<_>>::new();
    for pool in snapshot.pools {
        if let Some((first, _)) = usable().find(|(_, group)| group.suits(&pool.spec)) {
            by_first.entry(first).or_default().push(pool);
        }
    }
    let mut later: Vec<_> = usable().filter(|(place, _)| !by_first.contains_key(place)).collect();
    let mut ungrouped = ungrouped.to_vec();
    let classes = by_first.into_iter().map(|(first, pools)| {
        let later =
            later.extract_if(.., |(_, group)| pools.iter().all(|policy| group.suits(&policy.spec)));
        let groups = [first].into_iter().chain(later.map(|(place, _)| place)).collect();
        let owned = count(
            ungrouped.extract_if(.., |node| pools.iter().any(|policy| node.suits(&policy.spec))),
        );
        Class { pools, groups, owned }
    });
    classes.collect()
}

impl Class<'_> {
    fn subject(&self, first: &GroupState, snapshot: &Snapshot) -> Subject {
        let capacity = first.capacity();
        let sizes = self.pools.iter().map(|policy| policy.spec.resources());
        let shape = |size| Shape::of(size, capacity, sizes.clone());
        Subject {
            pools: self
                .pools
                .iter()
                .map(|policy| (policy.name.clone(), shape(policy.spec.resources())))
                .collect(),
            target: snapshot.inventory.scaling.wait,
            // Rounded up, as the forecast starts afresh whenever this changes.
            lead: Duration::from_mins(first.group.ready_after().as_secs().div_ceil(300) * 5),
        }
    }

    /// The forecast takes every slot to be open to every job, so the whole hosts that reserves take
    /// are added to it. With no demand it asks for nothing, and the reserves count only as a need.
    fn with_reserves(&self, advice: &Advice, first: &GroupState) -> Advice {
        let halves = |pool: &&PoolPolicy| {
            let size = pool.spec.resources();
            pool.reserve.saturating_mul(if first.capacity().covers(size + size) { 1 } else { 2 })
        };
        let hosts = self.pools.iter().map(halves).fold(0, u32::saturating_add) / 2;
        let add = |wanted: u32| if wanted == 0 { 0 } else { wanted.saturating_add(hosts) };
        Advice {
            keep: add(advice.keep),
            have: add(advice.have),
            lasting: add(advice.lasting),
            ..advice.clone()
        }
    }

    fn supply(&self, serving: &[&GroupState], all: &[GroupState], snapshot: &Snapshot) -> Supply {
        let Snapshot { inventory, runners, now, .. } = snapshot;
        let hosts = serving.iter().flat_map(|group| usable(group));
        let unfinished = runners.iter().filter(|runner| runner.is_demand());
        let unfinished =
            unfinished.filter(|runner| self.pools.iter().any(|policy| policy.name == runner.pool));

        // The remaining budget is shared in proportion to what each group would cost at its maximum.
        let worth =
            |group: &GroupState| f64::from(group.bounds.max) * group.group.price_per_hour().0;
        let part = serving.iter().map(|group| worth(group)).sum::<f64>()
            / all.iter().map(worth).sum::<f64>();
        let price = serving
            .first()
            .map(|group| group.group.price_per_hour().0)
            .filter(|value| *value > 0.0 && part > 0.0);
        let allowance = inventory.scaling.monthly_budget.zip(price).map(|(budget, price)| {
            (
                ((budget.0 - inventory.spent.0) * FOR_THE_FORECAST * part / price) as f32,
                Period::month_of(*now).until,
            )
        });
        Supply {
            owned: self.owned,
            hosts: hosts.map(|member| releasable_from(member)).collect(),
            min_hosts: serving
                .iter()
                .map(|group| group.bounds.lasting)
                .fold(0, u32::saturating_add),
            max_hosts: serving
                .iter()
                .map(|group| group.settings.max_hosts)
                .fold(0, u32::saturating_add),
            allowance,
            unfinished: unfinished.map(|runner| runner.timeline.wanted).collect(),
        }
    }
}

fn usable<'a>(group: &'a GroupState) -> impl Iterator<Item = &'a Member<'a>> {
    group.members.iter().filter(|member| member.availability.is_usable())
}

fn releasable_from(member: &Member) -> Time {
    member.host.began() + MINIMUM_RENTAL
}

/// Hosts that cannot be released yet count first, in any group. The rest go to the groups in order.
fn share_out(advice: &Advice, groups: &[&GroupState], now: Time) -> Vec<Share> {
    let bound = |group: &GroupState| {
        count(usable(group).filter(|member| releasable_from(member) > now)).max(group.bounds.min)
    };
    let mut to_keep = advice.keep.saturating_sub(groups.iter().map(|group| bound(group)).sum());
    let mut to_buy =
        advice.have.saturating_sub(groups.iter().map(|group| count(usable(group))).sum());
    let mut lasting = advice.lasting;
    let take = |left: &mut u32, most: u32| {
        let taken = most.min(*left);
        *left -= taken;
        taken
    };
    let shares = groups.iter().map(|group| {
        let (bound, rented) = (bound(group), count(usable(group)));
        let keep = bound + take(&mut to_keep, rented.saturating_sub(bound));
        let bought = match &group.closed {
            None => take(&mut to_buy, group.room),
            Some(closed) => {
                take(&mut to_buy, if closed.is_brief { u32::MAX } else { 0 });
                0
            }
        };
        Share {
            keep: (keep + bought).min(advice.keep),
            to_buy: bought,
            lasting: take(&mut lasting, keep),
        }
    });
    shares.collect()
}
