//! `token create` and `token ca`.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tartfleet_model::{Role, time::parse_duration};
use tartfleet_proto::ControllerArgs;

use crate::{admin::Admin, output::say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token for `tarter join`, `tartfleet-scheduler join` or `tartfleet join`
    Create {
        /// What its holder joins as
        #[arg(long, default_value = "node", value_parser = roles())]
        role: Role,
        /// How long it works for
        #[arg(long, default_value = "1h", value_name = "TIME", value_parser = parse_duration)]
        ttl: Duration,
        /// How many may join with it [default: any number]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        uses: Option<u32>,
        #[command(flatten)]
        controller: ControllerArgs,
    },
    /// Print the pin of the cluster's CA, for `tarter join --ec2`. It is no secret
    Ca,
}

fn roles() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(["node", "scheduler", "scaler", "admin"]).try_map(|role| role.parse())
}

impl Command {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        match self {
            Self::Ca => say!("{}", admin.credentials()?.pin()?),
            Self::Create { role, ttl, uses, controller } => {
                let client = admin.client(&controller)?;
                say!("{}", client.create_token(role, ttl, uses.unwrap_or(u32::MAX)).await?)
            }
        }
    }
}
