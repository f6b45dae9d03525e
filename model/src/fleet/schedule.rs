//! Settings that change by the clock.
//!
//! What is in force is worked out from the time alone: nothing fires, so nothing can be missed.

use std::{fmt, iter::successors, str::FromStr, time::Duration};

use jiff::{
    civil::Date,
    tz::{TimeZone, TimeZoneDatabase},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{Invalid, Time, serde_as_text};

/// Even a rule for a leap day fires within this time. Rules that change nothing for so long are not
/// searched further.
const LONGEST_CYCLE: Duration = Duration::from_hours(4 * 366 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule<S> {
    pub time_zone: Zone,
    #[serde(default = "Vec::<Switch<S>>::new")]
    pub rules: Vec<Switch<S>>,
    #[serde(default = "Vec::<Exception<S>>::new")]
    pub exceptions: Vec<Exception<S>>,
}

/// In force from each time that it fires until another does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch<S> {
    pub cron: Cron,
    pub set: S,
}

/// In force for whole days, whatever the rules say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exception<S> {
    pub from: Day,
    /// The last day. Left out, it is the one day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Day>,
    pub set: S,
}

/// What a schedule says at some time.
#[derive(Debug, PartialEq)]
pub struct InForce<'a, S> {
    pub set: &'a S,
    /// The rule or exception, as it was written.
    pub by: String,
}

impl<S: PartialEq> Schedule<S> {
    /// The settings in force. If several apply equally, the last in the file wins.
    pub fn at(&self, now: Time) -> Option<InForce<'_, S>> {
        let local = now.in_zone(&self.time_zone.0);
        let today = Day(local.date());
        if let Some(exception) = self
            .exceptions
            .iter()
            .rfind(|exception| (exception.from..=exception.last()).contains(&today))
        {
            let by = exception
                .to
                .map_or(exception.from.to_string(), |to| format!("{} to {to}", exception.from));
            return Some(InForce { set: &exception.set, by });
        }
        let fired = self.rules.iter().filter_map(|rule| {
            Some((rule.cron.parsed.find_previous_occurrence(&local, true).ok()?, rule))
        });
        let (_, rule) = fired.max_by(|one, other| one.0.cmp(&other.0))?;
        Some(InForce { set: &rule.set, by: rule.cron.to_string() })
    }

    /// What each rule and each exception sets.
    pub fn settings(&self) -> impl Iterator<Item = &S> {
        self.rules
            .iter()
            .map(|rule| &rule.set)
            .chain(self.exceptions.iter().map(|exception| &exception.set))
    }

    /// The next time at which a rule fires, or an exception begins or ends.
    pub fn next_event(&self, now: Time) -> Option<Time> {
        let local = now.in_zone(&self.time_zone.0);
        let firings = self
            .rules
            .iter()
            .filter_map(|rule| rule.cron.parsed.find_next_occurrence(&local, false).ok())
            .map(|at| Time::from_unix_millis(at.timestamp().as_millisecond()));
        firings.filter(|&at| at > now).chain(self.next_edge(now)).min()
    }

    fn next_edge(&self, now: Time) -> Option<Time> {
        self.edges().filter_map(|day| self.time_zone.start_of(day)).filter(|&at| at > now).min()
    }

    /// The days at whose start an exception begins or ends.
    fn edges(&self) -> impl Iterator<Item = Date> {
        let edges =
            |exception: &Exception<S>| [Some(exception.from.0), exception.last().0.tomorrow().ok()];
        self.exceptions.iter().flat_map(edges).flatten()
    }

    /// The times at which the settings change. There may be no end to them.
    pub fn changes(&self, now: Time) -> impl Iterator<Item = (Time, Option<InForce<'_, S>>)> {
        let day_of = |at: Time| at.in_zone(&self.time_zone.0).date();
        let (mut day, mut last_fired) = (day_of(now), None);
        let mut turns = self.turns_on(day, &mut last_fired).unwrap_or_default().into_iter();
        let (mut set, mut since) = (self.at(now).map(|in_force| in_force.set), now);
        std::iter::from_fn(move || {
            loop {
                for at in turns.by_ref().filter(|&at| at > now) {
                    let next = self.at(at);
                    if next.as_ref().map(|in_force| in_force.set) != set {
                        set = next.as_ref().map(|next| next.set);
                        since = at;
                        return Some((at, next));
                    }
                }
                let midnight = self.time_zone.start_of(day.tomorrow().ok()?)?;
                let end = Time::from_unix_millis(midnight.unix_millis() - 1);
                day = day_of(if end.since(since) < LONGEST_CYCLE {
                    self.next_event(end)?
                } else {
                    last_fired = None;
                    self.next_edge(end)?
                });
                turns = self.turns_on(day, &mut last_fired)?.into_iter();
            }
        })
    }

    /// The times of one day at which the settings may change. A rule can fire every minute, so
    /// firings that repeat what was `last_fired` are left out without a search for each.
    fn turns_on<'a>(&'a self, day: Date, last_fired: &mut Option<&'a S>) -> Option<Vec<Time>> {
        let (start, end) =
            (self.time_zone.start_of(day)?, self.time_zone.start_of(day.tomorrow().ok()?)?);
        if end.since(start) != Duration::from_hours(24) {
            // The clocks change, and only a search knows when a rule then fires.
            *last_fired = None;
            let events = successors(Some(start), |&at| self.next_event(at));
            return Some(events.take_while(|&at| at < end).collect());
        }
        let mut turns = Vec::from_iter(self.edges().any(|date| date == day).then_some(start));
        let rules = Vec::from_iter(self.rules.iter().filter(|rule| rule.cron.fires_on(day)));
        if rules.iter().all(|rule| *last_fired == Some(&rule.set)) {
            return Some(turns);
        }
        for hour in 0..24 {
            let rules = Vec::from_iter(rules.iter().filter(|rule| rule.cron.fires_in_hour(hour)));
            for minute in (0..60).take_while(|_| !rules.is_empty()) {
                if let Some(rule) = rules.iter().rfind(|rule| rule.cron.fires_in_minute(minute))
                    && last_fired.replace(&rule.set) != Some(&rule.set)
                {
                    turns.push(start + Duration::from_mins((hour * 60 + minute).into()));
                }
            }
        }
        Some(turns)
    }

    /// The key at fault and a message, if the schedule is invalid. `check` validates each setting.
    pub(super) fn fault(
        &self,
        check: impl Fn(&S) -> Option<&'static str>,
    ) -> Option<(String, String)> {
        let rules = self
            .rules
            .iter()
            .enumerate()
            .map(|(i, rule)| (format!("rules[{i}].set"), check(&rule.set)));
        let exceptions = self.exceptions.iter().enumerate().flat_map(|(i, exception)| {
            let backwards =
                (exception.last() < exception.from).then_some("this is before `from`; swap them");
            [
                (format!("exceptions[{i}].to"), backwards),
                (format!("exceptions[{i}].set"), check(&exception.set)),
            ]
        });
        let endless = (self.rules.len() == 1)
            .then_some("one rule would be in force for ever; add another that ends it");
        rules
            .chain(exceptions)
            .chain([("rules".into(), endless)])
            .find_map(|(key, fault)| Some((key, fault?.into())))
    }
}

impl<S> Exception<S> {
    fn last(&self) -> Day {
        self.to.unwrap_or(self.from)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(TimeZone);

impl Zone {
    /// Formats a time as it is in this zone.
    pub fn show(&self, time: Time) -> String {
        time.in_zone(&self.0).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
    }

    fn start_of(&self, day: Date) -> Option<Time> {
        let midnight = day.to_zoned_datetime(self.0.clone()).ok()?;
        Some(Time::from_unix_millis(midnight.timestamp().as_millisecond()))
    }
}

impl FromStr for Zone {
    type Err = Invalid;

    /// Uses the time zone database built into this release, so that every machine agrees.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let zone = TimeZoneDatabase::bundled().get(text.trim()).map(Self);
        zone.map_err(|_| {
            Invalid::new(text, "a time zone", "give its IANA name, as in Europe/Amsterdam")
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    text: String,
    parsed: croner::Cron,
}

impl Cron {
    fn fires_on(&self, date: Date) -> bool {
        let [month, day] = [date.month(), date.day()].map(|part| part.unsigned_abs().into());
        let since_sunday = date.weekday().to_sunday_zero_offset().unsigned_abs();
        let weekday = croner::Weekday::from_days_from_sunday(since_sunday.into());
        let pattern = &self.parsed.pattern;
        pattern.month_match(month).unwrap_or(false)
            && pattern.day_match(date.year().into(), month, day, weekday).unwrap_or(false)
    }

    fn fires_in_hour(&self, hour: u32) -> bool {
        self.parsed.pattern.hour_match(hour).unwrap_or(false)
    }

    fn fires_in_minute(&self, minute: u32) -> bool {
        self.parsed.pattern.minute_match(minute).unwrap_or(false)
    }
}

impl FromStr for Cron {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let fields: Vec<_> = text.split_whitespace().collect();
        let parsed = fields.join(" ").parse::<croner::Cron>().ok().filter(|_| fields.len() == 5);
        // An expression such as the 30th of February parses, but never fires.
        let start = Time::default().in_zone(&TimeZone::UTC);
        let parsed = parsed.filter(|cron| cron.find_next_occurrence(&start, true).is_ok());
        let cure = "give minute, hour, day, month and weekday, as in \"0 7 * * 1-5\"";
        Ok(Self {
            text: fields.join(" "),
            parsed: parsed.ok_or(Invalid::new(text, "a cron expression that fires", cure))?,
        })
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(Date);

impl FromStr for Day {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let date = Date::strptime("%Y-%m-%d", text.trim()).ok();
        // `%Y` also takes 26, and means the year 26 by it.
        let date = date.filter(|date| date.year() >= 1000).map(Self);
        date.ok_or_else(|| Invalid::new(text, "a date", "write it as 2026-12-25"))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Zone);
serde_as_text!(Cron);
serde_as_text!(Day);
