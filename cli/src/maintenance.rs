//! `cordon`, `uncordon`, `drain` and `remove`.

use std::time::Duration;

use serde_json::json;
use tartfleet_model::{Admission, NodeName};
use tartfleet_proto::{Client, ControllerArgs, Error};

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
        let mut shown = String::new();
        loop {
            let progress = match holding_up(&client, node).await {
                Ok(None) => return self.target.report("drained", "is drained"),
                Ok(Some(what)) => format!("{node}: waiting for {what}"),
                // A drain can take hours, and outlasts a failover.
                Err(error) if matches!(error.downcast_ref(), Some(Error::Unreachable(_))) => {
                    format!("{node}: waiting for a controller")
                }
                Err(error) => return Err(error),
            };
            if progress != shown {
                remark!("{progress}");
                shown = progress;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// What is still on a draining node; `None` if nothing is.
async fn holding_up(client: &Client, name: &NodeName) -> anyhow::Result<Option<String>> {
    let view = client.nodes().await?.into_iter().find(|view| view.node.name == *name);
    let Some(view) = view else { anyhow::bail!("{name} has been removed") };
    anyhow::ensure!(
        view.node.admission == Admission::Draining,
        "the drain of {name} was called off"
    );
    let status = view.status.unwrap_or_default();
    let held = status.vms.iter().any(|vm| vm.held);
    Ok(match view.node.used.slots.saturating_sub(status.foreign_vms) {
        0 => None,
        _ if held => Some("a held VM; see `tartfleet get holds`".into()),
        1 => Some("1 runner".into()),
        runners => Some(format!("{runners} runners")),
    })
}

impl RemoveArgs {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let NodeArgs { node, controller, .. } = &self.target;
        admin.client(controller)?.remove_node(node, self.force).await?;
        self.target.report("removed", "is removed")
    }
}
