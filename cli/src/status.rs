//! `status`: the fleet on one screen, problems first.

use tartfleet_model::base::{Time, brief};
use tartfleet_model::view::{ApiView, FleetStatus, NodeCounts, SourceView};
use tartfleet_proto::ControllerArgs;
use tartfleet_service::now;

use crate::{
    admin::Admin,
    output::{self, Output, or_dash, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 1 if there is any problem
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let status = admin.client(&self.controller)?.status().await?;
        let shown = self.output.show(&status, || print(&status, now()));
        // This comes first, as a reader that closes the pipe counts as a success.
        anyhow::ensure!(!self.check || status.problems.is_empty(), "the fleet has problems");
        shown
    }
}

fn print(status: &FleetStatus, now: Time) -> anyhow::Result<()> {
    match status.problems.len() {
        0 => say!("No problems.")?,
        1 => say!("1 problem:")?,
        count => say!("{count} problems:")?,
    }
    output::problems(&status.problems)?;
    let NodeCounts { total, schedulable, slots, slots_used } = status.nodes;
    say!(
        "\nNodes open to work: {schedulable} of {total}. Their slots in use: {slots_used} of {slots}."
    )?;
    if status.pools.is_empty() {
        return Ok(());
    }

    say!("")?;
    let pools = status.pools.iter().map(|pool| {
        let [starting, idle, busy] =
            [pool.starting, pool.idle, pool.busy].map(|count| count.to_string());
        [
            pool.name.to_string(),
            pool.queued_text(),
            starting,
            idle,
            busy,
            output::warm(pool),
            output::note(pool),
        ]
    });
    output::table(["POOL", "QUEUED", "STARTING", "IDLE", "BUSY", "WARM", "NOTE"], pools)?;

    say!("")?;
    let sources = status.sources.iter().map(|SourceView { name, last_answered, .. }| {
        let answered = last_answered.map(|at| format!("{} ago", brief(now.since(at))));
        [name.clone(), answered.unwrap_or("not yet".into())]
    });
    output::table(["SOURCE", "LAST ANSWERED"], sources)?;

    say!("")?;
    let apis = status.apis.iter().map(|ApiView { scope, allowance, .. }| {
        let left =
            allowance.map(|allowance| format!("{} of {}", allowance.remaining, allowance.limit));
        [
            scope.clone(),
            or_dash(left),
            or_dash(allowance.map(|allowance| brief(allowance.resets.since(now)))),
        ]
    });
    output::table(["API", "CALLS LEFT", "RESETS IN"], apis)
}
