//! A regular look at Tart: whether it works, and which VMs it has that no note accounts for.

use std::{sync::Arc, time::Duration};

use semver::Version;
use tartfleet_model::{
    Assignment, Check, CheckState, LONGEST_JOB, RunnerName, RunnerSpec, count, printable,
};
use tartfleet_service::now;
use tokio::{sync::watch, time::sleep};

use crate::{
    Shared,
    link::heartbeat_interval,
    notes::Note,
    tart::{self, Details, Listing, State, Tart, TestVm},
};

/// The first under a licence with no limit on cores, and whose `exec -i` does not spin.
const OLDEST_TART: Version = Version::new(2, 33, 0);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// Stands for the pool and the image of a VM whose note is lost.
const UNKNOWN: &str = "unknown";

/// After a failed listing, all but `check` is as it was last seen.
#[derive(Clone)]
pub struct Survey {
    pub check: Check,
    pub foreign_vms: u32,
    /// Those of this cluster, running or not. They are not among the foreign ones.
    pub test_vms: Vec<TestVm>,
    /// Notes made up for this cluster's running VMs that had none.
    pub strays: Vec<Note>,
}

impl Default for Survey {
    fn default() -> Self {
        let check = Check::new("tart", CheckState::Pending, "Tart has not answered yet");
        Self { check, foreign_vms: 0, test_vms: Vec::new(), strays: Vec::new() }
    }
}

/// Publishes a survey about as often as the node sends a heartbeat, and deletes leftover clones.
pub async fn keep_surveying(
    shared: Arc<Shared>,
    mut assignment: watch::Receiver<Option<Assignment>>,
    surveys: watch::Sender<Survey>,
) {
    loop {
        let foreign_vms = surveys.borrow().foreign_vms;
        let (check, listing) = check_tart(&shared.tart).await;
        let mut survey = Survey { check, foreign_vms, ..Survey::default() };
        let mut leftovers = Vec::new();
        if let Some(listing) = listing {
            let test_vm = |vm: &str| TestVm::recognise(&shared.cluster, vm);
            survey.test_vms = listing.iter().filter_map(|(vm, _)| test_vm(vm)).collect();
            let is_foreign = |vm: &str| ours(&shared, vm).is_none() && test_vm(vm).is_none();
            let foreign = running_macos_vms(&shared.tart, &listing, is_foreign);
            survey.foreign_vms = count(foreign.await);
            for (name, details) in unnoted(&shared, &listing).await {
                match details.state {
                    State::Running => survey.strays.extend(made_up_note(name, &details)),
                    State::Stopped | State::Suspended => leftovers.push(name),
                }
            }
        }
        surveys.send_replace(survey);

        for runner in leftovers.iter().filter(|name| !shared.notes.has(name)) {
            match shared.tart.delete(runner).await {
                Ok(()) => tracing::info!(%runner, "deleted a leftover VM"),
                Err(error) => tracing::warn!(%runner, %error, "cannot delete a leftover VM"),
            }
        }
        let interval = heartbeat_interval(assignment.borrow().as_ref());
        tokio::select! {
            () = sleep(interval.max(SHORTEST_INTERVAL)) => {}
            () = shared.look_again.notified() => {}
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

async fn unnoted(shared: &Shared, listing: &Listing) -> Vec<(RunnerName, Details)> {
    let mut vms = Vec::new();
    for (name, _) in listing.iter() {
        // Asking again rules out a VM that has gone, with its note, since it was listed.
        if let Some(name) = ours(shared, name).filter(|name| !shared.notes.has(name))
            && let Ok(Some(details)) = shared.tart.get(name.as_str()).await
        {
            vms.push((name, details));
        }
    }
    vms
}

/// It counts as handed over, since nothing says that it was not.
fn made_up_note(name: RunnerName, details: &Details) -> Option<Note> {
    let (image, cpu, memory) = (UNKNOWN.parse().ok()?, details.cpu, details.memory());
    let spec = RunnerSpec::new(image, cpu, memory, LONGEST_JOB);
    let mut note = Note::new(name, UNKNOWN.parse().ok()?, spec);
    note.handed_over = Some(now());
    Some(note)
}

/// Whether Tart works, and its listing if it gave one.
pub async fn check_tart(tart: &Tart) -> (Check, Option<Listing>) {
    let (version, listing) = tokio::join!(tart.version(), tart.list());
    (judge(version, listing.as_ref().err()), listing.ok())
}

fn judge(version: Result<String, tart::Error>, listing_error: Option<&tart::Error>) -> Check {
    let failed =
        |detail: String, cure| Check::new("tart", CheckState::Failed, detail).with_cure(cure);
    let version = match version {
        Ok(version) => printable(&version, 40),
        Err(error) => {
            return failed(
                error.to_string(),
                "run `brew install openai/tools/tart`, or give --tart",
            );
        }
    };
    let built_from_source = version == "SNAPSHOT";
    if !built_from_source && !Version::parse(&version).is_ok_and(|found| found >= OLDEST_TART) {
        let detail = format!("Tart {version} is not {OLDEST_TART} or later");
        return failed(detail, "run `brew upgrade openai/tools/tart`");
    }
    match listing_error {
        Some(error) => {
            failed(error.to_string(), "make `tart list` work for the user that runs tarter")
        }
        None => Check::new("tart", CheckState::Passed, format!("Tart {version}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tart_must_be_recent() {
        for (version, passes) in [
            ("2.32.1", false),
            ("2.4.0", false),
            ("2.33.0", true),
            ("3.0.0", true),
            ("SNAPSHOT", true),
            ("a cake", false),
        ] {
            assert_eq!(judge(Ok(version.into()), None).allows_work(), passes, "{version}");
        }
    }
}
