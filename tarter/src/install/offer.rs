//! The part of an install that isolates guests, for `tartfleet up`, which otherwise installs nothing.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
    time::Duration,
};

use anyhow::Context;
use tartfleet_service::files::write_private;
use tokio::time::{sleep, timeout};

use super::{Plan, confirm};
use crate::{
    Options,
    host::tools::Tools,
    isolation::{Isolation, Protection},
    tart::Tart,
};

/// A file of this name in the data folder records that the user has said no.
const DECLINED: &str = "isolation-declined";
/// launchd starts the packet filter's job a moment after it has been loaded.
const TIME_TO_LOAD: Duration = Duration::from_secs(10);

/// Isolates this Mac if `agreed`. Otherwise, asks the user at a terminal whether to, unless it is
/// isolated already or they have declined before.
pub async fn offer_isolation(
    options: &Options,
    data_dir: &Path,
    agreed: bool,
) -> anyhow::Result<()> {
    let (tart, declined) = (Tart::new(options), data_dir.join(DECLINED));
    let tools = Tools::new(&tart);
    let isolation = async || Protection::find(&tools, &tart).await.isolation(options);
    let can_ask = io::stdin().is_terminal() && io::stdout().is_terminal() && !declined.exists();
    let is_wanted = agreed || can_ask && isolation().await == Isolation::OneVm;
    if !is_wanted {
        return Ok(());
    }
    let plan = match Plan::isolate(options, data_dir).await {
        // Nothing can be offered, and the node's own checks say what is missing.
        Err(_) if !agreed => return Ok(()),
        plan => plan.context("cannot isolate this Mac's VMs")?,
    };
    if plan.is_empty() {
        return Ok(());
    }
    let mut out = io::stdout();
    write!(
        out,
        "Until this Mac isolates its VMs, a job can reach the Mac's own ports, and only one VM \
         runs at a time.\nIsolating them needs sudo, and `tarter uninstall` undoes it. It \
         changes:\n{plan}"
    )?;
    if !agreed && !confirm()? {
        write_private(&declined, "")?;
        return Ok(writeln!(out, "Nothing was changed. To do it later, add --isolate.")?);
    }
    plan.apply().await?;
    let in_force = async {
        while isolation().await != Isolation::Isolated {
            sleep(Duration::from_millis(200)).await;
        }
    };
    // If it never comes, the node's `isolation` check says so.
    timeout(TIME_TO_LOAD, in_force).await.ok();
    Ok(())
}
