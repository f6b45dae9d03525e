//! `backup` and `restore`.

use std::{fs::File, io::Read, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;
use tartfleet_proto::ControllerArgs;
use tartfleet_service::files::write_private;
use tartfleet_store::backup::{HEADING, MAX_BYTES, unpack};
use tokio::time::timeout;

use crate::{
    admin::Admin,
    fleet_file::{difference, summary},
    output::{Output, say, with_spinner},
};

const NEW_TERM: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    file: PathBuf,
    /// Show what it would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Args {
    pub async fn back_up(self, admin: &Admin) -> anyhow::Result<()> {
        let (path, name) = (std::path::absolute(&self.file)?, self.file.display());
        // The file is replaced rather than written into, which would destroy a device or a pipe.
        ensure!(path.is_file() || !path.exists(), "{name} is not a file");
        let mut start = Vec::new();
        if let Ok(old) = File::open(&path) {
            old.take(HEADING.len() as u64).read_to_end(&mut start)?;
        }
        ensure!(
            HEADING.as_bytes().starts_with(&start),
            "{name} is there already, and is not a backup"
        );
        let backup = with_spinner("Backing up", admin.client(&self.controller)?.backup()).await?;
        let records = unpack(&backup).context("the controller's backup cannot be read")?.len();
        write_private(&path, backup).with_context(|| format!("cannot write {name}"))?;
        self.output.show(&json!({"file": name.to_string(), "records": records}), || {
            say!(
                "Wrote {records} records to {name}. It has the fleet with each pool's env, but \
                 neither the CA nor the secrets folder."
            )
        })
    }
}

impl RestoreArgs {
    pub async fn restore(self, admin: &Admin) -> anyhow::Result<()> {
        let (mut backup, name) = (Vec::new(), self.file.display());
        File::open(&self.file)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut backup))
            .with_context(|| format!("cannot read {name}"))?;
        unpack(&backup).with_context(|| format!("cannot restore {name}"))?;
        let client = admin.client(&self.controller)?;
        let outcome =
            with_spinner("Restoring", client.restore(backup.into(), self.dry_run)).await?;
        let (lines, kept) = (difference(&outcome.before, &outcome.after), &outcome.kept_groups);
        let (dry_run, changes) = (self.dry_run, &outcome.changes);
        let report = json!({
            "dry_run": dry_run, "difference": lines, "changes": changes, "kept_node_groups": kept,
        });
        self.output.show(&report, || {
            match format!("{lines}{}", summary(changes)).trim_end() {
                "" => say!("No changes to the fleet.")?,
                text => say!("{text}")?,
            }
            kept.iter().try_for_each(|group| {
                say!("Node group {group} is not in the backup, and stays with its hosts.")
            })
        })?;
        if self.dry_run {
            return self.output.tell("Not restored, as this is a dry run.");
        }
        let led = with_spinner("Waiting for a leader", timeout(NEW_TERM, client.wait_for_leader()));
        led.await.context(
            "the backup is stored, and no controller leads on it yet; see `tartfleet status`",
        )?;
        self.output.tell(&format!("Restored {name}. Running jobs go on."))
    }
}
