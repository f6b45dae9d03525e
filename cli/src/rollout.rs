//! `rollout`: watching and steering a pool's move to a new image.

use tartfleet_model::{Hold, PoolName, Release, RolloutView, Stage, Steer, printable};
use tartfleet_proto::ControllerArgs;

use crate::{
    admin::Admin,
    output::{self, Format, Output, say},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far the new image has got, and its jobs' results beside the old one's
    Status {
        /// [default: every pool]
        pool: Option<PoolName>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        controller: ControllerArgs,
    },
    /// Keep the new image at its present share of jobs
    Pause(Target),
    /// Go on after a pause, or start again from the canary after a halt or an undo
    Resume(Target),
    /// Give every new job the old image, at once
    Undo(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// As `tartfleet get pools` names it
    pool: PoolName,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Command {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let (steer, Target { pool, controller }) = match self {
            Self::Pause(target) => (Steer::Pause, target),
            Self::Resume(target) => (Steer::Resume, target),
            Self::Undo(target) => (Steer::Undo, target),
            Self::Status { pool, output, controller } => {
                return status(admin.client(&controller)?.rollouts().await?, pool, output.format);
            }
        };
        let client = admin.client(&controller)?;
        client.steer_rollout(&pool, steer).await?;
        status(client.rollouts().await?, Some(pool), Format::Text)
    }
}

fn status(
    mut views: Vec<RolloutView>,
    pool: Option<PoolName>,
    format: Format,
) -> anyhow::Result<()> {
    if let Some(pool) = pool {
        views.retain(|view| view.rollout.pool == pool);
        anyhow::ensure!(
            !views.is_empty(),
            "there is no pool called {pool}; `tartfleet get pools` lists them"
        );
    }
    if format == Format::Json {
        return output::json(&views);
    }
    for (index, view) in views.iter().enumerate() {
        if index > 0 {
            say!("")?;
        }
        print(view)?;
    }
    Ok(())
}

fn print(
    RolloutView { rollout, share, nodes, holding, fetching }: &RolloutView,
) -> anyhow::Result<()> {
    let (pool, stage) = (&rollout.pool, rollout.stage);
    match rollout.hold {
        None if stage == Stage::Done => say!("{pool} runs {}.", rollout.new.reference())?,
        None => say!("{pool}: {stage}. The new image gets {share}% of jobs.")?,
        Some(Hold::Paused) => {
            say!("{pool}: paused at {stage}. The new image gets {share}% of jobs.")?
        }
        Some(hold) => {
            say!("{pool}: {hold}. Jobs get the old image until you change the image, or resume.")?
        }
    }
    if let Some(failure) = &rollout.last_failure {
        say!("Its last failed start: {}", printable(failure, 1000))?;
    }
    say!("{holding} of {nodes} nodes hold {}.", rollout.new.reference())?;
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
