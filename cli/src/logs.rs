//! `logs`: the output of a runner and of its VM.

use futures::StreamExt;
use serde_json::json;
use tartfleet_model::base::printable;
use tartfleet_proto::ControllerArgs;

use crate::{
    admin::Admin,
    output::{Format, Output, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// A runner's name, or a job as `tartfleet why` takes it
    #[arg(value_name = "JOB|RUNNER")]
    target: String,
    /// Go on until the runner has ended
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let mut parts = admin.client(&self.controller)?.log(&self.target, self.follow).await?;
        while let Some(text) = parts.next().await {
            text?.lines().try_for_each(|line| match self.output.format {
                Format::Text | Format::Wide => say!("{}", printable(line, usize::MAX)),
                Format::Json => say!("{}", json!({"line": line})),
            })?;
        }
        Ok(())
    }
}
