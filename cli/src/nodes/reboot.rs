//! `reboot`. The controller does the work, so this command only asks for it and watches.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tartfleet_model::base::{NodeName, brief, parse_duration, printable};
use tartfleet_model::node::{Health, RebootView};
use tartfleet_model::view::NodeView;
use tartfleet_proto::{Client, ControllerArgs, Error};
use tartfleet_service::now;
use tokio::time::{sleep, timeout};

use super::selection::Selection;
use crate::{
    admin::Admin,
    output::{Output, remark},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// As `tartfleet get nodes` names them
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeName>,
    #[command(flatten)]
    selection: Selection,
    /// How many of them may be out of service at once
    #[arg(long, value_name = "COUNT", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_unavailable: u32,
    /// Why, for `describe node`, the events and the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Return only once every Mac is back. With --wait=false, return at once
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    wait: bool,
    /// Stop waiting after this long, and fail. The reboots go on [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

/// The reboots that are not over yet, each as it was last seen.
type Pending = BTreeMap<NodeName, RebootView>;

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let client = admin.client(&self.controller)?;
        let nodes = self.selection.nodes(&self.nodes, &client).await?;
        let reboots = client.reboot(&nodes, self.max_unavailable, self.reason.clone()).await?;
        let mut pending = Pending::from_iter(nodes.iter().cloned().zip(reboots));
        if self.wait {
            remark!("The controller goes on with this even if the command is stopped.");
            pending.iter().for_each(|(name, view)| show(name, view));
            let limit = self.timeout.unwrap_or(Duration::MAX);
            let Ok(followed) = timeout(limit, follow(&client, &mut pending)).await else {
                let left = Vec::from_iter(pending.keys().map(NodeName::as_str)).join(", ");
                bail!(
                    "gave up waiting for {left} after {}; the controller goes on, and \
                     `tartfleet uncordon NODE` calls off a reboot that has not begun",
                    brief(limit)
                );
            };
            followed?;
        }
        let (state, in_words) =
            if self.wait { ("rebooted", "has rebooted") } else { ("rebooting", "will reboot") };
        let result = |node| (json!({"node": node, "state": state}), format!("{node} {in_words}."));
        self.selection.report(self.output, nodes.iter().map(result).collect())
    }
}

/// Shows the progress of the reboots until all are over, or one has gone wrong.
async fn follow(client: &Client, pending: &mut Pending) -> anyhow::Result<()> {
    let mut is_cut_off = false;
    while !pending.is_empty() {
        sleep(POLL).await;
        let views = match client.nodes().await {
            // The controller may be on the very Mac that is rebooting.
            Err(Error::Unreachable(_)) => {
                if !std::mem::replace(&mut is_cut_off, true) {
                    remark!("Waiting for a controller.");
                }
                continue;
            }
            views => views?,
        };
        is_cut_off = false;
        for (name, last) in pending.clone() {
            let view = views.iter().find(|view| view.node.name == name);
            match progress(view.with_context(|| format!("{name} has been removed"))?, &last)? {
                Some(latest) => {
                    if latest.summary != last.summary {
                        show(&name, &latest);
                    }
                    pending.insert(name, latest);
                }
                None => {
                    pending.remove(&name);
                    remark!("{name}: it is back; {} to go", pending.len());
                }
            }
        }
    }
    Ok(())
}

/// How the reboot that was `last` seen stands now. `None` if the Mac is back.
fn progress(view: &NodeView, last: &RebootView) -> anyhow::Result<Option<RebootView>> {
    let name = &view.node.name;
    if let Some(latest) = view.reboot.as_ref().filter(|latest| latest.reboot.id == last.reboot.id) {
        if let Some(problem) = latest.problem.as_ref().filter(|_| latest.reboot.has_failed()) {
            let cure = problem.cure.as_deref().unwrap_or("see `tartfleet status`");
            bail!("{name}: {}; {}", printable(&problem.what, 1000), printable(cure, 1000));
        }
        return Ok(Some(latest.clone()));
    }
    // A new leader cannot tell how it ended until the node has reported.
    let Some(status) = &view.status else {
        ensure!(view.node.health == Health::Ready, "the reboot of {name} was called off");
        return Ok(Some(last.clone()));
    };
    let boot_id = status.reboot.as_ref().and_then(|status| status.boot_id.as_ref());
    let has_rebooted =
        boot_id.zip(last.reboot.boot_id.as_ref()).is_some_and(|(new, old)| new != old);
    ensure!(has_rebooted, "the reboot of {name} was called off");
    Ok(None)
}

fn show(name: &NodeName, view: &RebootView) {
    remark!("{name}: {}", printable(&view.summary, 1000));
}

/// For `describe node`: the reboot that is due, or else whether one would be refused.
pub fn describe(view: &NodeView) -> String {
    let status = view.status.as_ref().map(|status| status.reboot.as_deref());
    match (&view.reboot, status) {
        (Some(RebootView { reboot, .. }), _) => {
            format!("{} ago, {}", brief(now().since(reboot.asked)), reboot.origin())
        }
        (None, None) => "-".into(),
        (None, Some(None)) => "not possible, as its tarter is too old".into(),
        (None, Some(Some(status))) => match &status.obstacle {
            Some(obstacle) => format!("not possible: {}", obstacle.what),
            None => "possible".into(),
        },
    }
}
