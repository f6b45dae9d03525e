//! `rollout`: watching and steering a pool's move to a new image, and a node group's to a new AMI.

use anyhow::{Context, ensure};
use serde::Serialize;
use tartfleet_model::{
    AmiRolloutView, Brake, GroupName, PoolName, Release, RolloutView, Stage, Steer, Tally,
    printable,
};
use tartfleet_proto::{Client, ControllerArgs};

use crate::{
    admin::Admin,
    output::{self, Format, Output, say},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far each new image or AMI has got, and its jobs' results beside the old one's
    Status(Target),
    /// Keep the new image at its present share of jobs, or replace no more instances
    Pause(Target),
    /// Go on after a pause, or start again from the canary after a halt or an undo
    Resume(Target),
    /// Give every new job the old image, at once
    Undo(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// As `tartfleet get pools` names it
    pool: Option<PoolName>,
    /// A node group, in place of a pool
    #[arg(long, value_name = "NAME", conflicts_with = "pool")]
    node_group: Option<GroupName>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(Serialize)]
#[serde(untagged)]
enum View {
    Pool(Box<RolloutView>),
    Group(AmiRolloutView),
}

impl Command {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let (steer, target) = match self {
            Self::Pause(target) => (Some(Steer::Pause), target),
            Self::Resume(target) => (Some(Steer::Resume), target),
            Self::Undo(target) => (Some(Steer::Undo), target),
            Self::Status(target) => (None, target),
        };
        let client = admin.client(&target.controller)?;
        match (steer, &target.node_group) {
            (Some(steer), Some(group)) => client.steer_ami_rollout(group, steer).await?,
            (Some(steer), None) => {
                let pool = target.pool.as_ref().context("name a pool, or give --node-group")?;
                client.steer_rollout(pool, steer).await?;
            }
            (None, _) => {}
        }
        let views = target.views(&client).await?;
        if target.output.format == Format::Json {
            return output::json(&views);
        }
        for (index, view) in views.iter().enumerate() {
            if index > 0 {
                say!("")?;
            }
            match view {
                View::Pool(view) => print(view)?,
                View::Group(view) => print_ami(view)?,
            }
        }
        Ok(())
    }
}

impl Target {
    /// Every rollout, if it names none.
    async fn views(&self, client: &Client) -> anyhow::Result<Vec<View>> {
        let (mut pools, mut groups) = (client.rollouts().await?, client.ami_rollouts().await?);
        if let Some(pool) = &self.pool {
            pools.retain(|view| view.rollout.pool == *pool);
            let lists = "`tartfleet get pools` lists them, and a node group needs --node-group";
            ensure!(!pools.is_empty(), "there is no pool called {pool}; {lists}");
            groups.clear();
        }
        if let Some(group) = &self.node_group {
            groups.retain(|view| view.node_group == *group);
            ensure!(!groups.is_empty(), "there is no node group called {group}");
            pools.clear();
        }
        let pools = pools.into_iter().map(|view| View::Pool(view.into()));
        Ok(pools.chain(groups.into_iter().map(View::Group)).collect())
    }
}

fn print_ami(view: &AmiRolloutView) -> anyhow::Result<()> {
    let AmiRolloutView { node_group: group, rollout, hosts, outdated, up_to_date } = view;
    let (stage, template) = (rollout.stage, &rollout.template);
    match (rollout.brake, &rollout.failure) {
        _ if template.is_empty() => {
            return say!("Node group {group} has not been seen by a scaler.");
        }
        (_, Some(failure)) => say!(
            "Node group {group}: halted, as {failure}. It launches nothing until you change {template}, or resume."
        )?,
        (None, _) if stage == Stage::Done => return say!("Node group {group} runs {template}."),
        (None, _) => say!("Node group {group}: {stage}, on the way to {template}.")?,
        (Some(brake), _) => {
            say!("Node group {group}: {brake} at {stage}, on the way to {template}.")?
        }
    }
    say!(
        "Of its {hosts} hosts, {up_to_date} are in service on that, and {outdated} are outdated."
    )?;
    let row = |which: &str, Tally { jobs_passed, jobs_failed, .. }| {
        [which.into(), jobs_passed.to_string(), jobs_failed.to_string()]
    };
    output::table(
        ["NODES", "JOBS PASSED", "FAILED"],
        [row("old", rollout.old), row("new", rollout.new)],
    )
}

pub fn print(
    RolloutView { rollout, share, nodes, fetched, fetching }: &RolloutView,
) -> anyhow::Result<()> {
    let (pool, stage) = (&rollout.pool, rollout.stage);
    match rollout.brake {
        None if stage == Stage::Done => say!("{pool} runs {}.", rollout.new.image)?,
        // It moves on within a moment.
        None if stage == Stage::Fetching && *fetched > 0 => say!("{pool}: beginning its canary.")?,
        None => say!("{pool}: {stage}. The new image gets {share}% of jobs.")?,
        Some(Brake::Paused) => {
            say!("{pool}: paused at {stage}. The new image gets {share}% of jobs.")?
        }
        Some(brake) => {
            say!("{pool}: {brake}. Jobs get the old image until you change the image, or resume.")?
        }
    }
    if let Some(failure) = &rollout.last_failure {
        say!("Its last failed start: {}", printable(failure, 1000))?;
    }
    say!("{fetched} of {nodes} nodes have {}.", rollout.new.reference())?;
    fetching.iter().try_for_each(|line| say!("  {}", printable(line, 400)))?;
    let Some(old) = &rollout.old else { return Ok(()) };
    let row = |which: &str, Release { image, tally, .. }: &Release| {
        let counts =
            [tally.jobs_started, tally.failed_starts, tally.jobs_passed, tally.jobs_failed];
        let [started, failed_starts, passed, failed] = counts.map(|count| count.to_string());
        [format!("{which} {image}"), failed_starts, started, passed, failed]
    };
    output::table(
        ["IMAGE", "FAILED STARTS", "JOBS", "PASSED", "FAILED"],
        [row("old", old), row("new", &rollout.new)],
    )
}
