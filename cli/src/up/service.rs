//! `up --install` and `up --uninstall`: has launchd keep `up` running, as `tarter install` does tarter.

use std::{
    io::{self, Write},
    path::Path,
};

use clap::{ArgGroup, ArgMatches};
use tarter::install::{Consent, Flags, Plan, Service};

use super::Lasting;
use crate::fleet_file;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("service").args(["install", "uninstall"]))]
#[command(mut_arg("yes", |flag| flag.requires("service")))]
#[command(mut_arg("dry_run", |flag| flag.requires("service")))]
pub struct ServiceArgs {
    /// Prepare this Mac as `tarter install` does, and have launchd keep `up` going with these flags
    #[arg(long)]
    install: bool,
    /// Put back all that --install changed. VMs, images and the data folder stay
    #[arg(long)]
    uninstall: bool,
    /// Drop the flags of the earlier install, which otherwise stay unless they are given again
    #[arg(long, requires = "service", conflicts_with = "uninstall")]
    reset: bool,
    #[command(flatten)]
    consent: Consent,
}

impl ServiceArgs {
    pub fn is_asked_for(&self) -> bool {
        self.install || self.uninstall
    }

    pub(super) async fn run(
        self,
        args: &Lasting,
        given: &ArgMatches,
        data_dir: &Path,
    ) -> anyhow::Result<()> {
        if self.uninstall {
            let plan = Plan::uninstall(Service::Up, &args.node, data_dir).await?;
            return plan.carry_out(self.consent, "Uninstalled.").await;
        }
        let flags = Flags::gather::<Lasting>(Service::Up, given, self.reset)?;
        let args: Lasting = flags.parse()?;
        // A service that cannot start would say so only in its log.
        let config = args.config()?;
        fleet_file::read(&config)?;
        if args.has_node() {
            args.node.keep_from_guests(&fleet_file::folder_of(&config)?)?;
        }
        let plan =
            Plan::install(Service::Up, &args.node, args.has_node(), data_dir, &flags).await?;
        write!(io::stdout(), "{flags}")?;
        let done = format!(
            "Installed. Stop any `tartfleet up` that you started by hand, and try `tartfleet status`. \
             The log is {}.",
            data_dir.join("up.log").display()
        );
        plan.carry_out(self.consent, &done).await
    }
}
