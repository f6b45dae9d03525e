//! A baseline: the smallest fleet of a fixed size that meets the wait target.

use tartfleet_model::{base::Time, fleet::Fleet};

use crate::{Error, History, Replay, Scenario, Score, search::smallest};

pub struct Fixed {
    /// How many it rents, beside any owned Macs.
    pub hosts: u32,
    pub history: History,
}

impl Fixed {
    /// `None` if no fleet within the groups' `max_hosts` meets the target. `progress` is told the
    /// size that is being tried, and how far that has got.
    pub fn smallest(
        scenario: &Scenario,
        mut progress: impl FnMut(u32, Time),
    ) -> Result<Option<Self>, Error> {
        let shares = scenario.guess_by_group();
        let guess = shares.iter().sum::<u32>().saturating_sub(scenario.fleet.owned_count());
        // Hosts are divided by the shares, so the group with the least may need many to get its own.
        let ample = scenario.ample().saturating_mul(shares.len() as u32);
        let most = sizes_for(ample, &shares, scenario).iter().sum();
        let found = smallest(guess, 0..=most, |hosts| {
            let fleet = fleet_of(&sizes_for(hosts, &shares, scenario), &scenario.fleet);
            attempt(scenario, &fleet, |now| progress(hosts, now))
        });
        Ok(found?.map(|(hosts, history)| Self { hosts, history }))
    }
}

/// Each group with a share gets a host, and the rest go one by one to the one furthest behind. It
/// stops short if the groups are full.
fn sizes_for(hosts: u32, shares: &[u32], scenario: &Scenario) -> Vec<u32> {
    let mut sizes = vec![0; shares.len()];
    let wanting = shares.iter().enumerate().filter(|(_, share)| **share > 0);
    let mut wanting = Vec::from_iter(wanting.map(|(home, &share)| (home, 0, share)));
    let mut left = hosts;
    while left > 0 {
        let filled = |&(_, given, share): &(usize, u32, u32)| f64::from(given) / f64::from(share);
        let behind = wanting.iter_mut().min_by(|a, b| filled(a).total_cmp(&filled(b)));
        let Some((home, given, _)) = behind else { break };
        if scenario.add_hosts(&mut sizes, *home, 1) == 1 {
            *given += 1;
            left -= 1;
        } else {
            let full = *home;
            wanting.retain(|(home, ..)| *home != full);
        }
    }
    sizes
}

fn fleet_of(sizes: &[u32], fleet: &Fleet) -> Fleet {
    let mut fleet = fleet.clone();
    for (group, &size) in fleet.node_groups.iter_mut().zip(sizes) {
        group.min_hosts = size;
        group.max_hosts = size;
        group.schedule = None;
        group.max_purchases_per_day = None;
    }
    fleet.scaling.predict = false;
    fleet.scaling.monthly_budget = None;
    fleet
}

/// `None` as soon as it is certain to miss the target.
fn attempt(
    scenario: &Scenario,
    fleet: &Fleet,
    mut progress: impl FnMut(Time),
) -> Result<Option<History>, Error> {
    if !scenario.could_run_on(fleet) {
        return Ok(None);
    }
    let target = fleet.scaling.wait;
    let mut replay = Replay::with_head_start(scenario, fleet)?;
    for now in scenario.whole.days() {
        replay.run_until(now)?;
        progress(now);
        if replay.has_missed(target) {
            return Ok(None);
        }
    }
    let history = replay.finish()?;
    Ok(Score::of(&history, scenario, scenario.scored).meets(target).then_some(history))
}
