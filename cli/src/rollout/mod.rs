//! `rollout`: watching and steering a pool's move to a new revision, and a node group's to a new AMI.
//!
//! `print` formats a rollout and its history.

mod print;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
pub use print::print;
use print::{headline, print_ami, print_history};
use serde::Serialize;
use tartfleet_model::base::{GroupName, ImageRef, PoolName, brief, parse_duration};
use tartfleet_model::rollout::{PauseState, RevisionNumber, RolloutAction, RolloutView, Stage};
use tartfleet_model::view::AmiRolloutView;
use tartfleet_proto::{Client, ControllerArgs};
use tokio::time::{Instant, sleep};

use crate::{
    admin::Admin,
    output::{self, Format, Output, say, with_spinner},
};

const ASK_EVERY: Duration = Duration::from_millis(250);
/// How long a wait goes on with no controller answering, as in a failover.
const OUTAGE: Duration = Duration::from_mins(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far each new image or AMI has got, and its jobs' results beside the old one's
    Status {
        #[command(flatten)]
        target: Target,
        /// Wait until it is done. It fails if the rollout halts, is undone, or is paused for being slow
        #[arg(long, short, alias = "watch")]
        wait: bool,
        /// Fail after waiting this long, as in 2h
        #[arg(long, requires = "wait", value_name = "TIME", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// List a pool's last few revisions, and how many nodes still hold each
    History(Target),
    /// Keep the new image at its present share of jobs, or replace no more instances
    Pause(Target),
    /// Go on after a pause, or start again from the beginning after a halt or an undo
    Resume(Target),
    /// Give every new job the new image, as soon as its smoke test has passed. For a node group,
    /// vouch for its set-up, so that it buys and replaces hosts without waiting for a job to pass
    Promote(Target),
    /// Give every new job the old image and its settings, at once
    Undo {
        #[command(flatten)]
        target: Target,
        /// Go back to this revision, which `rollout history` lists
        #[arg(long, alias = "to-revision", requires = "pool", value_name = "REVISION")]
        to: Option<u32>,
        /// Undo every pool whose fleet.yaml names this image, in place of one pool
        #[arg(long, conflicts_with_all = ["pool", "node_group", "to"])]
        image: Option<ImageRef>,
    },
    /// Look a pool's tag up now, and start a rollout if it has moved
    Refresh(Target),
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
        use Command::*;
        let (Status { target, .. }
        | Undo { target, .. }
        | History(target)
        | Pause(target)
        | Resume(target)
        | Promote(target)
        | Refresh(target)) = &self;
        let client = &admin.client(&target.controller)?;
        let mut failure = None;
        match &self {
            Status { wait: true, timeout, .. } => failure = target.wait(client, *timeout).await?,
            Status { .. } => {}
            History(_) => return target.history(client).await,
            Pause(_) => target.steer(client, RolloutAction::Pause).await?,
            Resume(_) => target.steer(client, RolloutAction::Resume).await?,
            Promote(_) => target.steer(client, RolloutAction::Promote).await?,
            Undo { image: Some(image), .. } => return target.undo_all(client, image).await,
            Undo { to: Some(number), .. } => {
                client.undo_to(target.pool()?, RevisionNumber(*number)).await?
            }
            Undo { .. } => target.steer(client, RolloutAction::Undo).await?,
            Refresh(_) => {
                failure = with_spinner("Asking the registry", target.refresh(client)).await?
            }
        }
        target.show(&target.views(client).await?)?;
        failure.map_or(Ok(()), |why| bail!(why))
    }
}

impl View {
    fn headline(&self) -> String {
        match self {
            Self::Pool(view) => {
                format!("{} {} of {} nodes have it.", headline(view), view.fetched, view.nodes)
            }
            Self::Group(AmiRolloutView { node_group, rollout, hosts, up_to_date, .. }) => {
                format!(
                    "Node group {node_group}: {}, with {up_to_date} of {hosts} hosts.",
                    rollout.stage
                )
            }
        }
    }

    /// `None` while it is under way, and otherwise whether it got there.
    fn verdict(&self) -> Option<bool> {
        match self {
            Self::Pool(view) => match view.rollout.brake {
                Some(PauseState::Halted | PauseState::Undone) => Some(false),
                _ if view.rollout.slowdown.is_some() => Some(false),
                _ => (view.rollout.stage == Stage::Done && (view.fetched > 0 || view.nodes == 0))
                    .then_some(true),
            },
            Self::Group(view) if view.rollout.is_halted() => Some(false),
            Self::Group(view) => (view.rollout.stage == Stage::Done).then_some(true),
        }
    }
}

impl Target {
    fn pool(&self) -> anyhow::Result<&PoolName> {
        self.pool.as_ref().context("name a pool; `tartfleet get pools` lists them")
    }

    async fn steer(&self, client: &Client, steer: RolloutAction) -> anyhow::Result<()> {
        match &self.node_group {
            Some(group) => Ok(client.steer_ami_rollout(group, steer).await?),
            None => {
                let pool = self.pool.as_ref().context("name a pool, or give --node-group")?;
                Ok(client.steer_rollout(pool, steer).await?)
            }
        }
    }

    async fn undo_all(&self, client: &Client, image: &ImageRef) -> anyhow::Result<()> {
        let has_it = |view: &RolloutView| {
            view.rollout.new.image == *image || view.rollout.new.reference() == image
        };
        let pools = Vec::from_iter(client.rollouts().await?.into_iter().filter(has_it));
        ensure!(
            !pools.is_empty(),
            "no pool has the image {image}; `tartfleet get pools` shows theirs"
        );
        let mut left = Vec::new();
        for RolloutView { rollout, .. } in &pools {
            // Skip revisions with the same image, as the last change may have been to the settings
            // alone.
            let mut earlier = rollout
                .old
                .iter()
                .chain(rollout.history.iter().filter(|revision| revision.is_trusted));
            match earlier.find(|revision| revision.reference() != rollout.new.reference()) {
                Some(to) if client.undo_to(&rollout.pool, to.number).await.is_ok() => {}
                _ => left.push(rollout.pool.as_str()),
            }
        }
        let views = client.rollouts().await?.into_iter().filter(has_it);
        self.show(&Vec::from_iter(views.map(|view| View::Pool(view.into()))))?;
        ensure!(
            left.is_empty(),
            "these pools were not undone; see their `rollout history`: {}",
            left.join(", ")
        );
        Ok(())
    }

    /// Returns why the tag could not be looked up, if it could not.
    async fn refresh(&self, client: &Client) -> anyhow::Result<Option<String>> {
        self.steer(client, RolloutAction::Refresh).await?;
        loop {
            let Some(View::Pool(view)) = self.views(client).await?.pop() else { return Ok(None) };
            match view.tag.unwrap_or_default() {
                tag if tag.is_being_looked_up => sleep(ASK_EVERY).await,
                tag if tag.looked_up.is_none() => {
                    return Ok(Some("the leader has changed; try again".into()));
                }
                tag => return Ok(tag.error.map(|_| "the tag could not be looked up".into())),
            }
        }
    }

    /// Returns why the wait failed, if it did.
    async fn wait(
        &self,
        client: &Client,
        timeout: Option<Duration>,
    ) -> anyhow::Result<Option<String>> {
        let (began, mut answered, mut said) = (Instant::now(), None::<Instant>, Vec::new());
        loop {
            match self.views(client).await {
                Ok(views) => {
                    let verdicts = Vec::from_iter(views.iter().map(View::verdict));
                    if verdicts.contains(&Some(false)) {
                        return Ok(Some("the rollout has stopped before it was done".into()));
                    } else if !verdicts.contains(&None) {
                        return Ok(None);
                    }
                    let lines = Vec::from_iter(views.iter().map(View::headline));
                    for line in lines
                        .iter()
                        .filter(|line| self.output.format != Format::Json && !said.contains(*line))
                    {
                        say!("{line}")?;
                    }
                    answered = Some(Instant::now());
                    said = lines;
                }
                Err(_) if answered.is_some_and(|at| at.elapsed() < OUTAGE) => {}
                Err(error) => return Err(error),
            }
            if let Some(timeout) = timeout.filter(|timeout| began.elapsed() >= *timeout) {
                return Ok(Some(format!("the rollout was not done within {}", brief(timeout))));
            }
            sleep(ASK_EVERY).await;
        }
    }

    async fn history(&self, client: &Client) -> anyhow::Result<()> {
        self.pool()?;
        let Some(View::Pool(view)) = self.views(client).await?.pop() else { return Ok(()) };
        let mut revisions = Vec::from_iter(view.rollout.revisions());
        revisions.sort_by_key(|revision| revision.number);
        self.output.show(&revisions, || print_history(&view))
    }

    fn show(&self, views: &[View]) -> anyhow::Result<()> {
        if self.output.format == Format::Json {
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

    /// Returns the target's rollout, or every rollout if no target is named.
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
