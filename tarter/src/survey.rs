//! A regular look at Tart: whether it works, and which VMs it has that no checkpoint accounts for.

use std::{sync::Arc, time::Duration};

use tartfleet_model::base::{Check, CheckState, RunnerName, count, printable};
use tartfleet_model::node::Assignment;
use tartfleet_model::runner::{LONGEST_JOB, RunnerSpec};
use tartfleet_service::clock::steady;
use tokio::{sync::watch, time::sleep};

use crate::{
    Shared,
    checkpoints::Checkpoint,
    link::heartbeat_interval,
    tart::{self, Details, Listing, State, Tart, TestVm, releases},
};

/// After this many surveys in a row, a failure of `tart list` counts as lasting.
const LASTING: u32 = 3;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// Stands for the pool and the image of a VM whose checkpoint is lost.
const UNKNOWN: &str = "unknown";

/// What one survey found. If the VMs can be neither listed nor read from Tart's folder,
/// `foreign_vms` keeps its last value.
#[derive(Clone)]
pub struct Survey {
    pub check: Check,
    pub tart_version: Option<String>,
    pub foreign_vms: u32,
    /// This cluster's test VMs, running or not. They do not count as foreign.
    pub test_vms: Vec<TestVm>,
    /// Checkpoints made up for this cluster's running VMs that had none.
    pub strays: Vec<Checkpoint>,
    /// In how many surveys in a row `tart list` has failed.
    failed_lists: u32,
}

impl Survey {
    pub fn list_keeps_failing(&self) -> bool {
        self.failed_lists >= LASTING
    }
}

impl Default for Survey {
    fn default() -> Self {
        let check = Check::new("tart", CheckState::Pending, "Tart has not answered yet");
        Self {
            check,
            tart_version: None,
            foreign_vms: 0,
            test_vms: Vec::new(),
            strays: Vec::new(),
            failed_lists: 0,
        }
    }
}

/// Publishes a survey about as often as the node sends a heartbeat, and deletes leftover clones.
pub async fn keep_surveying(
    shared: Arc<Shared>,
    mut assignment: watch::Receiver<Option<Assignment>>,
    surveys: watch::Sender<Survey>,
) {
    loop {
        let Survey { foreign_vms, failed_lists, .. } = *surveys.borrow();
        let failed_lists = failed_lists.saturating_add(1);
        let (version, listing) = tokio::join!(shared.tart.version(), shared.tart.list());
        let check = judge(&shared.tart, &version, &listing, failed_lists >= LASTING).await;
        let (tart_version, listing) = (version.ok().map(|text| printable(&text, 40)), listing.ok());
        let has_listed = listing.as_ref().is_some_and(|listing| listing.tart_error.is_none());
        let failed_lists = if has_listed { 0 } else { failed_lists };
        let mut survey =
            Survey { check, tart_version, foreign_vms, failed_lists, ..Survey::default() };
        let mut leftovers = Vec::new();
        if let Some(listing) = listing {
            let test_vm = |vm: &str| TestVm::recognise(&shared.cluster, vm);
            survey.test_vms = listing.iter().filter_map(|(vm, _)| test_vm(vm)).collect();
            let is_foreign = |vm: &str| ours(&shared, vm).is_none() && test_vm(vm).is_none();
            let foreign = running_macos_vms(&shared.tart, &listing, is_foreign);
            survey.foreign_vms = count(foreign.await);
            for (name, details) in without_checkpoint(&shared, &listing).await {
                match details.state {
                    State::Running => survey.strays.extend(stray_checkpoint(name, &details)),
                    State::Stopped | State::Suspended => leftovers.push(name),
                }
            }
        }
        surveys.send_replace(survey);

        for runner in leftovers.iter().filter(|name| !shared.checkpoints.has(name)) {
            match shared.tart.delete(runner).await {
                Ok(()) => tracing::info!(%runner, "deleted a leftover VM"),
                Err(error) => tracing::warn!(%runner, %error, "cannot delete a leftover VM"),
            }
        }
        let interval = heartbeat_interval(assignment.borrow().as_ref());
        tokio::select! {
            () = sleep(interval.max(SHORTEST_INTERVAL)) => {}
            () = shared.resurvey.notified() => {}
            _ = assignment.wait_for(|new| heartbeat_interval(new.as_ref()) != interval) => {}
        }
    }
}

/// The names of those running VMs that `include` picks and that count against Apple's limit.
/// One that Tart fails to describe is counted.
pub async fn running_macos_vms(
    tart: &Tart,
    listing: &Listing,
    include: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut names = Vec::new();
    for (name, state) in listing.iter() {
        if state == State::Running
            && include(name)
            && tart.get(name).await.map_or(true, |vm| vm.is_some_and(|vm| vm.is_macos()))
        {
            names.push(name.into());
        }
    }
    names
}

fn ours(shared: &Shared, vm: &str) -> Option<RunnerName> {
    vm.parse().ok().filter(|name: &RunnerName| name.as_str() == vm && shared.cluster.owns(name))
}

async fn without_checkpoint(shared: &Shared, listing: &Listing) -> Vec<(RunnerName, Details)> {
    let mut vms = Vec::new();
    for (name, _) in listing.iter() {
        // Asking again rules out a VM that has gone, with its checkpoint, since it was listed.
        if let Some(name) = ours(shared, name).filter(|name| !shared.checkpoints.has(name))
            && let Ok(Some(details)) = shared.tart.get(name.as_str()).await
        {
            vms.push((name, details));
        }
    }
    vms
}

/// Makes up a checkpoint for a running VM that has none. It counts as handed over, because it may
/// have a job.
fn stray_checkpoint(name: RunnerName, details: &Details) -> Option<Checkpoint> {
    let (image, cpu, memory) = (UNKNOWN.parse().ok()?, details.cpu, details.memory());
    let spec = RunnerSpec::new(image, cpu, memory, LONGEST_JOB);
    let mut checkpoint = Checkpoint::new(name, UNKNOWN.parse().ok()?, spec);
    checkpoint.handed_over = Some(steady());
    Some(checkpoint)
}

/// Whether Tart works, and its VMs and images if they can be found out.
pub async fn check_tart(tart: &Tart) -> (Check, Option<Listing>) {
    let (version, listing) = tokio::join!(tart.version(), tart.list());
    (judge(tart, &version, &listing, true).await, listing.ok())
}

/// `is_last_try` says whether the check fails if the VMs cannot be found out, or only warns.
async fn judge(
    tart: &Tart,
    version: &Result<String, tart::Error>,
    listing: &Result<Listing, tart::Error>,
    is_last_try: bool,
) -> Check {
    let mut release = releases::evaluate(version, None);
    if release.state != CheckState::Passed {
        // The remedy depends on the host's macOS.
        release = releases::evaluate(version, tart.tools().macos().await.as_ref());
    }
    evaluate(release, listing, is_last_try)
}

/// Adds what the listing shows to the verdict on Tart's release.
fn evaluate(release: Check, listing: &Result<Listing, tart::Error>, is_last_try: bool) -> Check {
    let (state, detail, cure) = match listing.as_ref().map(|listing| &listing.tart_error) {
        _ if release.state == CheckState::Failed => return release,
        Ok(None) => return release,
        Ok(Some(error)) => (
            CheckState::Warning,
            format!("jobs still run, as tarter reads Tart's folder itself, but {error}"),
            "if this lasts, run `tart list`, and delete the VM or image that it fails on",
        ),
        Err(error) => (
            if is_last_try { CheckState::Failed } else { CheckState::Warning },
            format!("no new VM can start, as Tart's folder cannot be read and {error}"),
            "make `tart list` work for the user that runs tarter",
        ),
    };
    match release.cure {
        Some(upgrade) => Check::new("tart", state, format!("{}; {detail}", release.detail))
            .with_cure(format!("{upgrade}; {cure}")),
        None => Check::new("tart", state, detail).with_cure(cure),
    }
}
