//! `tarter doctor`: the node's checks, on demand.

use std::path::Path;

use anyhow::Context;
use tartfleet_model::base::{Check, CheckState, ClusterId, ImageRef, VMS_PER_NODE};
use tartfleet_service::clock::system_time;
use tokio_util::sync::CancellationToken;

use super::{
    boot_test::{BootTest, Conditions},
    daemon_checks,
    findings::Findings,
    host_checks::check_host,
    pending,
    saved::SavedHealth,
};
use crate::{
    Options,
    caches::volume,
    checkpoints::{Checkpoints, is_in_use},
    guest::Boots,
    host::room::Reserve,
    survey::{check_tart, running_macos_vms},
    tart::{Listing, Tart},
};

/// Returns the checks of the daemon that runs on `state_dir`, because its flags and its view of the
/// keychain are the ones that count. With no daemon, this runs the checks itself, and boots `image`
/// or else one that Tart has.
pub async fn doctor(
    options: &Options,
    state_dir: &Path,
    cluster: Option<ClusterId>,
    image: Option<ImageRef>,
    interrupted: CancellationToken,
) -> anyhow::Result<Vec<Check>> {
    let running = is_in_use(state_dir);
    let saved = SavedHealth::load(state_dir);
    let daemon = match running {
        true => {
            daemon_checks::of_running_daemon(saved.as_ref().map(|saved| saved.alive), system_time())
        }
        false => daemon_checks::of_absent_daemon(saved.is_some()),
    };
    let tart = Tart::new(options);
    let caches = volume::check(tart.tools()).await;
    if let Some(saved) = saved.filter(|_| running) {
        let mut checks = [saved.checks, saved.daemon_checks].concat();
        // Only the daemon knows why it could not make the volume.
        if checks.iter().all(|check| check.name != caches.name) {
            checks.push(caches);
        }
        return Ok([checks, vec![daemon]].concat());
    }
    let ((tart_check, listing), host, space) =
        tokio::join!(check_tart(&tart), check_host(tart.tools(), &tart, options), tart.space());
    let mut checks = vec![tart_check, Reserve::new(options).check(space, 0, &tart.home())];
    checks.extend(host.checks);
    checks.push(pending("clock", "it is compared with the controller's while tarter runs"));

    let well = checks.iter().all(|check| check.state != CheckState::Failed);
    let untested = |why| vec![pending("boot", format!("no test VM was booted, as {why}"))];
    let boot = match (cluster, listing.filter(|_| well)) {
        (_, None) => untested("another check fails"),
        (None, _) => untested("this Mac has not joined a cluster"),
        _ if running => untested("tarter is running"),
        (Some(cluster), Some(listing)) => {
            let others = running_macos_vms(&tart, &listing, |_| true).await.len();
            let full = others >= VMS_PER_NODE as usize;
            match choose_image(&tart, &listing, image).await? {
                None => {
                    untested("there is no image here; pull one, or name a local VM with --image")
                }
                Some(_) if full => untested("two VMs are running"),
                Some(image) => {
                    // Keeps a daemon from starting, and taking the test VM for a leftover.
                    let _lock = Checkpoints::open(state_dir)?;
                    let mut test = BootTest::new(&tart, &cluster, 1);
                    let conditions = Conditions {
                        boots: &Boots::new(options),
                        isolation: host.protection.isolation(options),
                        is_ec2: host.is_ec2,
                        is_idle: others == 0,
                        limit: options.start_timeout,
                    };
                    let boot = test.boot(&image, &conditions);
                    let result = interrupted.run_until_cancelled(boot).await;
                    test.clear().await.context("cannot delete the test VM")?;
                    let mut findings = Findings::default();
                    match result.context("interrupted")? {
                        Ok(running) => findings.booted(running),
                        Err(error) => findings.test_failed(error),
                    }
                    let [mut boot, slots] = findings.checks(true);
                    // The daemon only warns of this, so that one bad image cannot stop every node.
                    // Here it is a failure.
                    if boot.state == CheckState::Warning {
                        boot.state = CheckState::Failed;
                    }
                    vec![boot, slots]
                }
            }
        }
    };
    Ok([checks, boot, vec![caches, daemon]].concat())
}

/// Chooses an image to boot a test VM from. It must be on this Mac already, as a clone would
/// otherwise pull it.
pub async fn choose_image(
    tart: &Tart,
    listing: &Listing,
    named: Option<ImageRef>,
) -> anyhow::Result<Option<ImageRef>> {
    let mut here = listing.iter().filter_map(|(name, _)| name.parse::<ImageRef>().ok());
    let Some(image) = named else { return Ok(here.find(|image| !image.is_local())) };
    let pinned = tart.pin(&image, listing).await?;
    Ok(Some(pinned.with_context(|| format!("{image} is not on this Mac"))?.parse()?))
}
