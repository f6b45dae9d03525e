//! `plan`: what the scaler is doing, or in a dry run would do, and why.

use tartfleet_model::{GroupPlan, Plan, Time, printable, time::brief};
use tartfleet_proto::ControllerArgs;
use tartfleet_service::now;

use crate::{
    admin::Admin,
    output::{self, Format, Output, say},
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
        match self.output.format {
            Format::Json => output::json(&plan),
            Format::Text => print(&plan, now()),
        }
    }
}

fn print(plan: &Plan, now: Time) -> anyhow::Result<()> {
    let groups =
        plan.groups.iter().map(|GroupPlan { name, hosts, wanted, why, min_hosts, max_hosts }| {
            let [hosts, wanted, min, max] =
                [hosts, wanted, min_hosts, max_hosts].map(u32::to_string);
            [name.to_string(), hosts, wanted, min, max, why.clone()]
        });
    output::table(["NODE GROUP", "HOSTS", "WANTED", "MIN", "MAX", "WHY"], groups)?;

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
    if !plan.prospects.is_empty() {
        say!("\nPools that wait for room:")?;
    }
    for it in &plan.prospects {
        say!("  - {}: {}", it.pool, printable(&it.problem.what, 1000))?;
    }
    if !plan.problems.is_empty() {
        say!("\nProblems:")?;
    }
    output::problems(&plan.problems)
}
