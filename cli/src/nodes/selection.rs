//! Choosing nodes by name or by label, and reporting on each.

use anyhow::{bail, ensure};
use serde_json::Value;
use tartfleet_model::base::NodeName;
use tartfleet_model::node::Selector;
use tartfleet_proto::Client;

use crate::output::{Output, say};

#[derive(clap::Args)]
pub struct Selection {
    /// In place of names, the nodes whose labels match, as in chip=m4,team!=payments
    #[arg(short, long, visible_alias = "selector", value_name = "SELECTOR")]
    label: Vec<Selector>,
    /// In place of names, every node
    #[arg(long, conflicts_with = "label")]
    all: bool,
}

impl Selection {
    /// At least one node. The controller checks the `names`.
    pub async fn nodes(
        &self,
        names: &[NodeName],
        client: &Client,
    ) -> anyhow::Result<Vec<NodeName>> {
        match (names.is_empty(), self.is_given()) {
            (true, false) => bail!("name at least one node, or give --label or --all"),
            (false, true) => bail!("give either names, or --label or --all, and not both"),
            (false, false) => {
                let mut seen = std::collections::BTreeSet::new();
                return Ok(names.iter().filter(|name| seen.insert(*name)).cloned().collect());
            }
            (true, true) => {}
        }
        let nodes = client.nodes().await?.into_iter().map(|view| view.node);
        let nodes = nodes.filter(|node| self.label.iter().all(|one| one.matches(&node.labels)));
        let names = Vec::from_iter(nodes.map(|node| node.name));
        let wanted = Vec::from_iter(self.label.iter().map(Selector::to_string)).join(",");
        ensure!(!names.is_empty() || !self.all, "the cluster has no nodes");
        ensure!(
            !names.is_empty(),
            "no node matches {wanted}; `tartfleet get nodes` shows their labels"
        );
        Ok(names)
    }

    /// Prints a line for each node. As JSON, one named node is an object, and anything else a list.
    pub fn report(&self, output: Output, results: Vec<(Value, String)>) -> anyhow::Result<()> {
        let (values, lines): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let text = || lines.iter().try_for_each(|line| say!("{line}"));
        match values.as_slice() {
            [only] if !self.is_given() => output.show(only, text),
            _ => output.show(&values, text),
        }
    }

    fn is_given(&self) -> bool {
        self.all || !self.label.is_empty()
    }
}
