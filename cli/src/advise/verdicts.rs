//! The advice in sentences: what to do, what it saves, and how soon the Macs pay for themselves.

use serde::Serialize;
use tartfleet_model::base::Money;
use tartfleet_model::fleet::{OwnedMacs, Pool};
use tartfleet_replay::advice::{Answer, Mix, Outcome, Renting};
use tartfleet_replay::{Demand, can_grow};

use super::advice::{Advice, Choice, Row};
use crate::report::{grouped, wait};

#[derive(Serialize)]
pub struct Payback {
    macs_to_buy: u32,
    price: Money,
    compared_with: Option<Choice>,
    /// `None` if they never do, or if there is nothing to compare with.
    months: Option<f64>,
}

impl Advice<'_> {
    /// The advice at one demand. Its first sentence says what to do.
    pub fn verdicts(&self, answer: &Answer) -> Vec<String> {
        let opening = match answer.demand {
            Demand::AsTraced => "At today's demand",
            Demand::Half => "At half the demand",
            Demand::Twice => "At twice the demand",
        };
        let Some((mix, best)) = &answer.cheapest else {
            return vec![format!("{opening}, no mix meets the target."), self.cures(answer)];
        };
        let cost = best.bill.total();
        let mut verdicts = vec![
            format!("{opening}, {}{}.", self.to_own(*mix, best), self.to_rent(*mix, best)),
            format!("That costs {} a month{}.", grouped(cost.0), self.comparison(answer, best)),
        ];
        let today = answer.today.as_ref();
        verdicts.extend(today.filter(|today| !today.meets_target).map(|today| {
            let (p90, p99) = (wait(today.p90), wait(today.p99));
            format!("In the replay, where a new VM takes 30s to boot, today's fleet misses the target: 1 job in 10 waits over {p90}, and 1 in 100 over {p99}.")
        }));
        let sunk = today.map(|today| today.bill.depreciation.0 - best.bill.depreciation.0);
        verdicts.extend(sunk.filter(|sunk| *sunk >= 0.5).map(|sunk| {
            format!(
                "The Macs that you would do without are already paid for, so {} a month is saved \
                 only by selling them or not replacing them.",
                grouped(sunk)
            )
        }));
        verdicts.extend(self.payback(answer).map(|payback| self.to_buy(&payback)));
        verdicts.extend(answer.hosted_per_month.filter(|hosted| *hosted < cost).map(|hosted| {
            let hosted = grouped(hosted.0);
            format!("Hosted runners are cheaper than any fleet of your own, at {hosted} a month.")
        }));
        verdicts
    }

    /// `None` if there is no Mac to buy.
    pub fn payback(&self, answer: &Answer) -> Option<Payback> {
        let (mix, best) = answer.cheapest.as_ref()?;
        let macs_to_buy =
            mix.macs.checked_sub(self.question.owned_today()).filter(|macs| *macs > 0)?;
        let price = Money(self.question.mac()?.price.0 * f64::from(macs_to_buy));
        // A fleet that misses the target is no other way to get what these Macs give.
        let rival =
            self.rivals(answer).find(|row| row.outcome.is_none_or(|other| other.meets_target));
        let paid =
            |row: &Row| row.outcome.map_or(row.per_month, |outcome| outcome.bill.outgoings());
        let saved = rival.as_ref().map(|rival| paid(rival).0 - best.bill.outgoings().0);
        let months = saved.filter(|saved| *saved > 0.0).map(|saved| price.0 / saved);
        Some(Payback { macs_to_buy, price, compared_with: rival.map(|row| row.choice), months })
    }

    /// What a saving can be counted against: today, and then the ways that buy no Mac, cheapest first.
    fn rivals<'a>(&self, answer: &'a Answer) -> impl Iterator<Item = Row<'a>> {
        let (today, mut others): (Vec<_>, Vec<_>) = (self.rows(answer).into_iter())
            .partition(|row| matches!(row.choice, Choice::TodaysBill | Choice::Today));
        others.retain(|row| match row.choice {
            Choice::AllRented => row.outcome.is_some_and(|outcome| outcome.meets_target),
            choice => choice == Choice::HostedRunners,
        });
        others.sort_by(|a, b| a.per_month.0.total_cmp(&b.per_month.0));
        today.into_iter().chain(others)
    }

    fn comparison(&self, answer: &Answer, best: &Outcome) -> String {
        let is_other = |row: &Row| row.choice != Choice::AllRented || row.outcome != Some(best);
        let Some(rival) = self.rivals(answer).find(is_other) else { return String::new() };
        let (saved, other) = (rival.per_month.0 - best.bill.total().0, name_of(rival.choice));
        match saved {
            0.5.. => format!(", which is {} less than {other}", grouped(saved)),
            ..-0.5 => format!(", which is {} more than {other}", grouped(-saved)),
            _ => format!(", the same as {other}"),
        }
    }

    fn to_own(&self, mix: Mix, best: &Outcome) -> String {
        let kind = self.question.mac().filter(|_| self.question.offer.owned_macs.len() > 1);
        let of_kind = kind.map(|mac| format!(" ({} of the kind {})", mix.macs, mac.name));
        let (owned, of_kind) = (macs(best.owned), of_kind.unwrap_or_default());
        match self.question.today.owned_count() {
            _ if best.owned == 0 => "own no Mac".into(),
            0 => format!("own {owned}"),
            today if today == best.owned => format!("keep your {owned}"),
            today => format!("own {owned}{of_kind} where you have {today}"),
        }
    }

    fn to_rent(&self, mix: Mix, best: &Outcome) -> String {
        let rent = match mix.renting {
            Renting::Never if self.question.offer.node_groups.is_empty() => return String::new(),
            Renting::Never => "rent none".into(),
            Renting::AtLeast(_) => "rent EC2 Macs as they are needed".into(),
            Renting::Exactly(hosts) => {
                let can_rent_more = mix.fleet(self.question).node_groups.iter().any(can_grow);
                let more = if can_rent_more { " and more as they are needed" } else { "" };
                format!("rent {hosts} from EC2 all the time{more}")
            }
            Renting::AsToday => "rent as you do today".into(),
        };
        match best.committed {
            0 => format!(", and {rent}"),
            hosts => format!(", and {rent}, with {hosts} under a Savings Plan"),
        }
    }

    fn to_buy(&self, payback: &Payback) -> String {
        let cost =
            format!("Buying {} costs {}", macs(payback.macs_to_buy), grouped(payback.price.0));
        let lifetime = self.question.mac().map_or(0.0, |mac| f64::from(mac.lifetime_months));
        match (payback.months, payback.compared_with.map(name_of)) {
            _ if payback.price.0 == 0.0 => format!("You would add {}.", macs(payback.macs_to_buy)),
            (Some(months), Some(other)) if months <= lifetime => {
                format!("{cost}, which is paid back in {months:.1} months, against {other}.")
            }
            (_, Some(other)) => {
                format!("{cost}, which is not paid back in their lifetime, against {other}.")
            }
            (_, None) => format!("{cost}."),
        }
    }

    /// What could let some mix meet the target.
    fn cures(&self, answer: &Answer) -> String {
        let (question, offer) = (self.question, &self.question.offer);
        let is_cold = |pool: &Pool| pool.warm != Default::default();
        let kind = question.mac().map(|mac| mac.name.as_str()).unwrap_or_default();
        let other_kind =
            format!("put another kind last in owned_macs, as only the number of {kind} was varied");
        let is_limited = question.most_macs < OwnedMacs::MAX_COUNT && answer.reached_most_macs;
        let is_short_of_hosts = answer.nearest.as_ref().is_none_or(|best| best.reached_max_hosts);
        let cures = [
            (offer.pools.iter().any(|pool| pool.max_runners.is_some()), "raise max_runners"),
            (offer.owned_macs.len() > 1, other_kind.as_str()),
            (is_limited, "raise --max-macs"),
            (is_limited && offer.node_groups.is_empty(), "allow renting with --host-price"),
            (!question.today.node_groups.is_empty() && is_short_of_hosts, "raise max_hosts"),
            (offer.scaling.monthly_budget.is_some(), "raise monthly_budget"),
            (offer.pools.iter().any(is_cold), "keep more VMs warm"),
            (true, "loosen the target: a job waits 3s for a warm VM, and 33s for a new one"),
        ];
        let cures = cures.into_iter().filter(|(applies, _)| *applies).map(|(_, cure)| cure);
        format!("You could {}.", Vec::from_iter(cures).join("; or "))
    }
}

/// As in "less than hosted runners".
fn name_of(rival: Choice) -> &'static str {
    match rival {
        Choice::TodaysBill => "today's bill",
        Choice::Today => "today's fleet",
        Choice::HostedRunners => "hosted runners",
        _ => "renting instead",
    }
}

fn macs(count: u32) -> String {
    format!("{count} {}", if count == 1 { "Mac" } else { "Macs" })
}
