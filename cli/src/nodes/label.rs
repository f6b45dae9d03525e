//! `label`: sets and removes nodes' labels from the centre.

use anyhow::ensure;
use serde_json::json;
use tartfleet_model::base::NodeName;
use tartfleet_model::operations::LabelChange;
use tartfleet_proto::ControllerArgs;

use super::selection::Selection;
use crate::{admin::Admin, output::Output};

#[derive(clap::Args)]
pub struct Args {
    /// The nodes' names, and then KEY=VALUE to set a label or KEY- to remove one
    #[arg(required = true, value_name = "NODE|KEY=VALUE|KEY-")]
    words: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Let a label that has a value get another
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let is_name = |word: &&String| !word.contains('=') && !word.ends_with('-');
        let names = self.words.iter().take_while(is_name).map(|word| word.parse());
        let names: Vec<NodeName> = names.collect::<Result<_, _>>()?;
        let changes = self.words.iter().skip(names.len()).map(|word| word.parse());
        let changes: Vec<LabelChange> = changes.collect::<Result<_, _>>()?;
        ensure!(!changes.is_empty(), "give a label to set as KEY=VALUE, or one to remove as KEY-");

        let client = admin.client(&self.controller)?;
        let nodes = self.selection.nodes(&names, &client).await?;
        let changed = client.label(&nodes, &changes, self.overwrite).await?;
        let results = nodes.iter().map(|node| {
            let state = if changed.contains(node) { "labelled" } else { "unchanged" };
            (json!({"node": node, "state": state}), format!("{node} is {state}."))
        });
        self.selection.report(self.output, results.collect())
    }
}
