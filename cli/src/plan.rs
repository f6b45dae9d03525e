//! `plan`: what the scaler is doing, or in a dry run would do, and why.

use tartfleet_model::base::{Time, brief, printable};
use tartfleet_model::host::{Forecast, GroupPlan, ScalingPlan};
use tartfleet_proto::ControllerArgs;
use tartfleet_service::now;

use crate::{
    admin::Admin,
    output::{self, Output, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let plan = admin.client(&self.controller)?.plan().await?;
        self.output.show(&plan, || print(&plan, now()))
    }
}

fn print(plan: &ScalingPlan, now: Time) -> anyhow::Result<()> {
    let groups = plan.groups.iter().map(
        |GroupPlan { name, hosts, wanted, why, min_hosts, max_hosts, .. }| {
            let [hosts, wanted, min, max] =
                [hosts, wanted, min_hosts, max_hosts].map(u32::to_string);
            [name.to_string(), hosts, wanted, min, max, why.clone()]
        },
    );
    output::table(["NODE GROUP", "HOSTS", "WANTED", "MIN", "MAX", "WHY"], groups)?;
    for GroupPlan { name, times, .. } in plan.groups.iter().filter(|plan| !plan.times.is_empty()) {
        say!("In {name}, {}.", printable(times, 1000))?;
    }

    let age = brief(now.since(plan.at));
    match (plan.steps.is_empty(), plan.dry_run) {
        (true, false) => say!("\nAs of {age} ago, there is nothing to do.")?,
        (true, true) => {
            say!("\nThis is a dry run. As of {age} ago, there would be nothing to do.")?
        }
        (false, false) => say!("\nAs of {age} ago:")?,
        (false, true) => say!("\nThis is a dry run. As of {age} ago, the scaler would:")?,
    }
    plan.steps.iter().try_for_each(|step| say!("  - {}", printable(step, 1000)))?;
    plan.forecasts.iter().try_for_each(print_forecast)?;
    if !plan.prospects.is_empty() {
        say!("\nPools that wait for room:")?;
    }
    for estimate in &plan.prospects {
        say!("  - {}: {}", estimate.pool, printable(&estimate.problem.what, 1000))?;
    }
    if !plan.problems.is_empty() {
        say!("\nProblems:")?;
    }
    output::problems(&plan.problems)
}

fn print_forecast(forecast: &Forecast) -> anyhow::Result<()> {
    let Forecast { node_group, level, error, is_limited_by_budget, hours } = forecast;
    say!("\nThe forecast for {node_group}. Demand is at {:.0}% of what is usual.", level * 100.0)?;
    match error {
        Some(error) => {
            say!("Over the last week, six hours at a time, it was {:.0}% off.", error * 100.0)?
        }
        None => say!("It is too new for its error to be known.")?,
    }
    if *is_limited_by_budget {
        say!("It rents fewer hosts than the wait target needs, to stay within monthly_budget.")?;
    }
    let rows = hours.chunks(3).filter_map(|hours| {
        let (jobs, hosts) =
            (hours.iter().map(|hour| hour.jobs), hours.iter().map(|hour| hour.hosts));
        Some([
            hours.first()?.at.to_string(),
            jobs.sum::<u32>().to_string(),
            hosts.max()?.to_string(),
        ])
    });
    output::table(["THREE HOURS FROM", "JOBS", "HOSTS"], rows)
}
