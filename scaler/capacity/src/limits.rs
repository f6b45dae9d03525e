//! A group's limits over the coming days, and what they mean for its hosts today.

use std::time::Duration;

use tartfleet_model::base::Time;
use tartfleet_model::fleet::Limits;
use tartfleet_model::host::{Group, MINIMUM_RENTAL};

/// Hosts are ordered this much sooner than `ready_after` asks, as that is only the usual time.
const MARGIN: Duration = Duration::from_mins(10);
/// A release must save this much rent to be worth a new boot, and the risk that AWS then has no stock.
const WORTH_RELEASING: Duration = Duration::from_hours(2);

/// A number of hosts over time. Each entry holds from its offset, counted from now, until the next
/// entry's. The first offset is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Curve(pub Vec<(Duration, u32)>);

impl Curve {
    /// This covers the whole minimum rental of any host that is bought within the next day.
    pub const SPAN: Duration = Duration::from_hours(52);

    /// Each stretch's start, end and number.
    fn stretches(&self) -> impl Iterator<Item = (Duration, Duration, u32)> {
        let ends = self.0.iter().skip(1).map(|(from, _)| *from).chain([Self::SPAN]);
        self.0.iter().zip(ends).map(|(&(from, hosts), until)| (from, until, hosts))
    }

    fn within(&self, span: Duration) -> impl Iterator<Item = u32> {
        self.0.iter().take_while(move |(from, _)| *from <= span).map(|(_, hosts)| *hosts)
    }

    pub fn most_within(&self, span: Duration) -> u32 {
        self.within(span).max().unwrap_or_default()
    }

    pub fn least_within(&self, span: Duration) -> u32 {
        self.within(span).min().unwrap_or_default()
    }

    /// How many hosts are cheaper to keep than to release and buy again, `lead` before each is due.
    pub fn worth_keeping(&self, lead: Duration) -> u32 {
        let is_worth_it = |nth: &u32| {
            let mut needed = self.stretches().filter(|(.., hosts)| hosts >= nth).peekable();
            let Some(idle) = needed.peek().map(|(from, ..)| from.saturating_sub(lead)) else {
                return false;
            };
            // A new host would be paid for until then, however soon its work was done.
            let paid = idle + MINIMUM_RENTAL;
            let in_reach = needed.take_while(|(from, ..)| *from <= paid + lead + WORTH_RELEASING);
            let wasted = paid.saturating_sub(in_reach.last().map_or(paid, |(_, until, _)| until));
            idle <= wasted + WORTH_RELEASING
        };
        let soon = self.most_within(lead);
        (soon + 1..=self.most_within(MINIMUM_RENTAL)).rfind(is_worth_it).unwrap_or(soon)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Bounds {
    /// The fewest hosts to hold now. It includes what the schedule will ask for before a new host
    /// could be ready.
    pub min: u32,
    pub max: u32,
    /// The hosts that the schedule needs again so soon that releasing them would save nothing.
    pub worth_keeping: u32,
    /// The hosts that the schedule needs all through the next day.
    pub lasting: u32,
}

impl Bounds {
    pub fn of(group: &Group, now: Time) -> Self {
        if group.removed {
            return Self::default();
        }
        let settings = &group.settings;
        let changes = settings.schedule.iter().flat_map(|schedule| schedule.changes(now));
        let changes = changes.map(|(at, in_force)| {
            (at.since(now), settings.limits_with(in_force.map(|in_force| in_force.set)))
        });
        let current @ Limits { max, .. } = settings.limits_at(now);
        let limits = [(Duration::ZERO, current)].into_iter().chain(changes);
        let limits = limits.take_while(|(from, _)| *from < Curve::SPAN);
        let floor = Curve(limits.map(|(from, limits)| (from, limits.min)).collect());
        let lead = group.ready_after() + MARGIN;
        let min = floor.most_within(lead);
        Self {
            min,
            max: max.max(min),
            worth_keeping: floor.worth_keeping(lead),
            lasting: floor.least_within(MINIMUM_RENTAL),
        }
    }
}
