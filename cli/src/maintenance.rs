//! `cordon`, `uncordon`, `drain` and `remove`.

use std::time::Duration;

use serde_json::json;
use tartfleet_model::base::{JobId, NodeName, RunnerName, Time, brief, printable};
use tartfleet_model::node::Admission;
use tartfleet_proto::{Client, ControllerArgs, Error};
use tartfleet_service::now;

use crate::{
    admin::Admin,
    output::{Output, remark, say},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct NodeArgs {
    /// As `tartfleet get nodes` names it
    node: NodeName,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    target: NodeArgs,
    /// Return only once the node is empty
    #[arg(long)]
    wait: bool,
    /// Stop its running jobs too, which fails them, and delete its held VMs
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    #[command(flatten)]
    target: NodeArgs,
    /// Remove it even though it has VMs. Any job on it is left to finish, and any held VM to expire
    #[arg(long)]
    force: bool,
}

impl NodeArgs {
    pub async fn set(self, admission: Admission, admin: &Admin) -> anyhow::Result<()> {
        admin.client(&self.controller)?.set_admission(&self.node, admission, false).await?;
        match admission {
            Admission::Open => self.report("open", "takes new runners"),
            _ => self.report("cordoned", "takes no new runners"),
        }
    }

    fn report(&self, state: &str, in_words: &str) -> anyhow::Result<()> {
        let node = &self.node;
        self.output.show(&json!({"node": node, "state": state}), || say!("{node} {in_words}."))
    }
}

impl DrainArgs {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let (client, node) = (admin.client(&self.target.controller)?, &self.target.node);
        client.set_admission(node, Admission::Draining, self.force).await?;
        if !self.wait {
            return self.target.report("draining", "is draining");
        }
        let mut shown = Vec::new();
        loop {
            let awaited = match holding_up(&client, node).await {
                Ok(None) => return self.target.report("drained", "is drained"),
                Ok(Some(awaited)) => awaited,
                // A drain can take hours, and outlasts a failover.
                Err(error) if matches!(error.downcast_ref(), Some(Error::Unreachable(_))) => {
                    vec![Awaited::Controller]
                }
                Err(error) => return Err(error),
            };
            if awaited != shown {
                for awaited in &awaited {
                    remark!("{node}: waiting for {}", awaited.describe(&client).await);
                }
                shown = awaited;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// What a drain waits for.
#[derive(PartialEq)]
enum Awaited {
    Controller,
    HeldVm,
    /// `id` is `None` until GitHub has said which job the runner took.
    Job {
        runner: RunnerName,
        id: Option<JobId>,
        started: Time,
    },
    Runner(RunnerName),
    /// A VM that the node reports, and that belongs to no live runner.
    Vm,
}

impl Awaited {
    async fn describe(&self, client: &Client) -> String {
        match self {
            Self::Controller => "a controller".into(),
            Self::HeldVm => "a held VM; see `tartfleet get holds`".into(),
            Self::Runner(name) => format!("runner {name}, which has no job, to stop"),
            Self::Vm => "a VM to stop".into(),
            Self::Job { runner, id, started } => {
                let job = match id {
                    Some(id) => client.explain(id.as_str()).await.ok().map(|why| why.job),
                    None => None,
                };
                let title = match job {
                    Some(job) => format!("{} in {} ({})", job.name, job.repository, job.id),
                    None => format!("the job of runner {runner}"),
                };
                format!(
                    "{}, which started {} ago",
                    printable(&title, 400),
                    brief(now().since(*started))
                )
            }
        }
    }
}

/// What is still on a draining node; `None` if nothing is.
async fn holding_up(client: &Client, name: &NodeName) -> anyhow::Result<Option<Vec<Awaited>>> {
    let view = client.nodes().await?.into_iter().find(|view| view.node.name == *name);
    let Some(view) = view else { anyhow::bail!("{name} has been removed") };
    anyhow::ensure!(
        view.node.admission == Admission::Draining,
        "the drain of {name} was called off"
    );
    let status = view.status.unwrap_or_default();
    if view.node.used.slots <= status.foreign_vms {
        return Ok(None);
    }
    let runners = client.runners(false).await?.into_iter().map(|view| view.runner);
    let runners = runners.filter(|runner| runner.node.as_ref() == Some(name)).map(|runner| {
        match runner.timeline.job_started {
            Some(started) => Awaited::Job { runner: runner.name, id: runner.job, started },
            None => Awaited::Runner(runner.name),
        }
    });
    let held = status.vms.iter().any(|vm| vm.held).then_some(Awaited::HeldVm);
    let awaited = Vec::from_iter(runners.chain(held));
    Ok(Some(if awaited.is_empty() { vec![Awaited::Vm] } else { awaited }))
}

impl RemoveArgs {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let NodeArgs { node, controller, .. } = &self.target;
        admin.client(controller)?.remove_node(node, self.force).await?;
        self.target.report("removed", "is removed")
    }
}
