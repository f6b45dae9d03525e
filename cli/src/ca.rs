//! `ca`: replacing the cluster's CA, with no job stopped and no member joined again.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use serde_json::json;
use tartfleet_model::access::{Credential, short_id};
use tartfleet_proto::{Authority, ControllerArgs, wire::Wire};
use tokio::time::{sleep, timeout};

use crate::{
    admin::Admin,
    output::{self, Output, say},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// On a controller: add a new CA, to which every node and service then moves by itself
    Rotate {
        #[command(flatten)]
        folder: Folder,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        controller: ControllerArgs,
    },
    /// List who has yet to move to the new CA
    Status {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        controller: ControllerArgs,
    },
    /// Move your own credentials to the new CA. They expire when they would have
    Renew {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        controller: ControllerArgs,
    },
    /// On a controller: stop trusting the old CA, and delete its key
    Finish {
        #[command(flatten)]
        folder: Folder,
        /// Lock out the nodes and services that have not moved
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        controller: ControllerArgs,
    },
}

#[derive(clap::Args)]
pub struct Folder {
    /// The private folder of the cluster's CA [default: DATA_DIR/ca]
    #[arg(long, env = "TARTFLEET_CA_DIR", value_name = "DIR")]
    ca_dir: Option<PathBuf>,
}

impl Folder {
    fn path(self, admin: &Admin) -> anyhow::Result<PathBuf> {
        self.ca_dir.map_or_else(|| Ok(admin.data_dir()?.join("ca")), Ok)
    }
}

impl Command {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        match self {
            Self::Rotate { folder, output, controller } => {
                let folder = folder.path(admin)?;
                let authority = Authority::begin_rotation(&folder)?;
                until_taken_up(&authority, admin, &controller).await;
                let pin = authority.pin().to_string();
                output.show(&json!({"rotating": true, "pin": pin}), || {
                    say!("Added a new CA to {}. Copy that folder to any other controllers now.", folder.display())?;
                    say!("Nodes and services move within a minute, and people with `tartfleet ca renew`.")?;
                    say!("If EC2 instances join, put this pin in their launch template:\n  {pin}")?;
                    say!("Then see `tartfleet ca status`, and run `tartfleet ca finish`.")
                })
            }
            Self::Status { output, controller } => {
                let bundle = admin.client(&controller)?.trust_bundle().await?;
                let behind = Vec::<Credential>::from_wire(bundle.behind)?;
                output.show(&json!({"rotating": bundle.is_rotating, "behind": behind}), || {
                    match (bundle.is_rotating, behind.is_empty()) {
                        (false, _) => say!("No rotation is under way."),
                        (true, true) => say!("A rotation is under way, and nobody is behind."),
                        (true, false) => list("These have not been seen on the new CA:", &behind),
                    }
                })
            }
            Self::Renew { output, controller } => {
                let (client, mut credentials) = admin.open(&controller)?;
                client.renew(&mut credentials, Some(&admin.context_dir()?)).await?;
                output.show(&json!({"renewed": true}), || {
                    say!("Your credentials are from the newest CA.")
                })
            }
            Self::Finish { folder, force, output, controller } => {
                let folder = folder.path(admin)?;
                let authority = Authority::load(&folder)?;
                ensure!(
                    authority.is_rotating(),
                    "no rotation is under way; run `tartfleet ca rotate` first"
                );
                let bundle = admin.client(&controller)?.trust_bundle().await?;
                ensure!(
                    bundle.ca_pem == authority.pem(),
                    "the leading controller has not taken up this folder; copy it there, and wait a moment"
                );
                let behind = Vec::<Credential>::from_wire(bundle.behind)?;
                let machines = behind.iter().filter(|credential| !credential.role.is_person());
                let machines = Vec::from_iter(
                    machines
                        .map(|credential| format!("the {} {}", credential.role, credential.name)),
                );
                ensure!(
                    force || machines.is_empty(),
                    "{} would be locked out; wait a minute, upgrade or remove those, or give --force",
                    machines.join(", ")
                );
                until_taken_up(&authority.finish_rotation(&folder)?, admin, &controller).await;
                output.show(&json!({"rotating": false, "behind": behind}), || {
                    say!(
                        "The old CA is retired. Copy {} to any other controllers now.",
                        folder.display()
                    )?;
                    if behind.is_empty() {
                        Ok(())
                    } else {
                        list("These may have to join again:", &behind)
                    }
                })
            }
        }
    }
}

/// Waits briefly for the controller to load the changed folder, so that `ca status` shows the
/// change. A controller that has only a copy of the folder, or is not running, loads it later.
async fn until_taken_up(authority: &Authority, admin: &Admin, controller: &ControllerArgs) {
    let has_it = async || {
        let bundle = admin.client(controller).ok()?.trust_bundle().await.ok()?;
        (bundle.ca_pem == authority.pem()).then_some(())
    };
    let wait = async {
        while has_it().await.is_none() {
            sleep(Duration::from_millis(200)).await;
        }
    };
    timeout(Duration::from_secs(5), wait).await.ok();
}

fn list(heading: &str, credentials: &[Credential]) -> anyhow::Result<()> {
    say!("{heading}")?;
    let row = |credential: &Credential| {
        [short_id(&credential.key).into(), credential.role.to_string(), credential.name.to_string()]
    };
    output::table(["ID", "ROLE", "NAME"], credentials.iter().map(row))
}
