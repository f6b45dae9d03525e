//! Changing a pool's labels, which GitHub takes only when a scale set is created.

use nix::sys::signal::Signal;
use tartfleet_sim::{
    JobSpec,
    github::{Effect, Endpoint, Flow, GroupId, JobState, Records, RestFault, Scope, Settings},
};
use tartfleet_tests::{Deployment, Source, eventually};

use crate::{
    explaining::{url, why_says},
    scale_sets::polled,
};

fn has_labels(records: &Records, labels: &[&str]) -> bool {
    records.scale_set_named("macos").is_some_and(|set| set.labels == labels)
}

fn deletions(fleet: &Deployment) -> usize {
    fleet.github.records().calls_to(Endpoint::DeleteScaleSet).count()
}

/// What `doctor` finds, whether or not every check passes.
async fn doctor(fleet: &Deployment) -> String {
    fleet.admin.examine().await.unwrap().iter().map(|check| format!("{check}\n")).collect()
}

async fn warnings_for(fleet: &Deployment, settings: &str) -> String {
    let (github, keys) = (fleet.github_keys(), fleet.pool_keys());
    let yaml = format!("github: {{{github}}}\npools: [{{name: macos, {keys}, {settings}}}]");
    let warnings = fleet.admin.apply(&yaml, true).await.unwrap().warnings.into_iter();
    warnings.filter(|warning| warning.contains("labels")).collect()
}

async fn restart(fleet: &mut Deployment) {
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
}

async fn new_labels_take_effect_once_the_set_has_finished_its_jobs(flow: Flow) {
    let mut fleet = Deployment::on(Source::ScaleSet(flow), "labels: [old]", 1).await;
    let (long, short) = (fleet.start_endless_job().await, fleet.start_endless_job().await);
    let assigned = fleet.github.queue(JobSpec::new(["old"]));
    eventually("it waits", async || fleet.get("pools").await[0]["queued"] == 1).await;

    assert!(warnings_for(&fleet, "labels: [new]").await.contains("new jobs will wait"));
    assert_eq!(warnings_for(&fleet, "labels: [old], cpu: 6").await, "");
    fleet.apply_pool("labels: [new]").await;
    let difference = "lacks the label new, and still has the label old";
    assert!(fleet.status_says(difference).await.contains("takes no new jobs"));
    assert!(doctor(&fleet).await.contains(difference));
    fleet.github_sees(|records| records.scale_sets[0].capacity() == 0).await;
    let later = fleet.github.queue(JobSpec { name: "later".into(), ..JobSpec::new(["new"]) });
    why_says(&fleet, &url(&fleet, later), &[difference]).await;

    restart(&mut fleet).await;
    fleet.github.release(short).unwrap();
    fleet.github_sees(|records| records.is(assigned, JobState::Completed)).await;
    assert_eq!(deletions(&fleet), 0, "a job is still running");
    fleet.github.release(long).unwrap();
    fleet.assert_all_ran().await;
    assert!(has_labels(&fleet.github.records(), &["macos", "new"]));
    fleet.status_says("No problems.").await;
    assert_eq!(deletions(&fleet), 1);
}

#[tokio::test]
async fn new_labels_take_effect_on_github_com() {
    new_labels_take_effect_once_the_set_has_finished_its_jobs(Flow::GitHubCom).await;
}

#[tokio::test]
async fn new_labels_take_effect_on_ghes() {
    new_labels_take_effect_once_the_set_has_finished_its_jobs(Flow::Ghes).await;
}

#[tokio::test]
async fn a_server_that_obeys_an_update_keeps_its_set() {
    let settings = Settings { updates_labels: true, ..Settings::default() };
    let fleet = Deployment::start(Source::GITHUB_COM, settings, &[]).await.and("", 1).await;
    let before = polled(&fleet).await.id;
    fleet.apply_pool("labels: [new]").await;
    fleet.github.queue(JobSpec::new(["new"]));
    fleet.assert_all_ran().await;
    assert_eq!(polled(&fleet).await.id, before);
}

#[tokio::test]
async fn an_adopted_set_is_recreated_only_on_request() {
    let fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    let acme = Scope::Organisation("acme".into());
    fleet.github.create_scale_set(acme, GroupId::DEFAULT, "macos", &["macos", "old"]).unwrap();
    let mut fleet = fleet.and("labels: [new]", 1).await;
    let cure = "`tartfleet recreate macos`";
    fleet.status_says(cure).await;
    assert!(warnings_for(&fleet, "labels: [other]").await.contains(cure));
    let job = fleet.github.queue(JobSpec::new(["new"]));
    why_says(&fleet, &url(&fleet, job), &["lacks the label new", cure]).await;
    let said = doctor(&fleet).await;
    assert!(said.contains(cure) && said.contains("FAIL") && !said.contains("GHES"), "{said}");

    restart(&mut fleet).await;
    fleet.run_job().await;
    assert_eq!(deletions(&fleet), 0);

    let refusal = fleet.tartfleet(&["recreate", "other"]).await.unwrap_err();
    assert!(refusal.contains("there is no pool other"), "{refusal}");
    fleet.tartfleet(&["recreate", "macos"]).await.unwrap();
    fleet.assert_all_ran().await;
    assert!(fleet.tartfleet(&["get", "audit"]).await.unwrap().contains("recreate macos"));

    // The new set is this cluster's own, so the next change needs no request.
    fleet.apply_pool("labels: [newer]").await;
    fleet.github_sees(|records| has_labels(records, &["macos", "newer"])).await;
}

#[tokio::test]
async fn a_server_that_drops_labels_gets_one_new_set_for_each_change() {
    let settings = Settings { drops_extra_labels: true, ..Settings::default() };
    let fleet = Deployment::start(Source::ScaleSet(Flow::Ghes), settings, &[]).await;
    let mut fleet = fleet.and("labels: [one]", 1).await;
    let flag = "DistributedTask.AllowRunnerScaleSetCustomLabels";
    fleet.status_says(flag).await;
    let first = polled(&fleet).await.id;

    fleet.apply_pool("labels: [two]").await;
    fleet.github_sees(|records| records.scale_sets.iter().any(|set| set.id != first)).await;
    assert!(fleet.status_says(flag).await.contains("lacks the label two"));
    restart(&mut fleet).await;
    fleet.run_job().await;
    fleet.status_says(flag).await;
    assert!(doctor(&fleet).await.contains(flag));
    assert_eq!(deletions(&fleet), 1);
}

#[tokio::test]
async fn the_pool_keeps_working_while_github_refuses_to_change_its_set() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 1).await;
    polled(&fleet).await;
    for endpoint in [Endpoint::UpdateScaleSet, Endpoint::DeleteScaleSet] {
        fleet.github.inject(RestFault::new(Effect::Status(403)).on(endpoint));
    }
    fleet.apply_pool("labels: [new]").await;
    fleet.status_says("could not be deleted: GitHub answered 403").await;
    fleet.run_job().await;

    fleet.github.change_faults(|faults| faults.rest.clear());
    fleet.github.queue(JobSpec::new(["new"]));
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_deletion_whose_answer_is_lost_still_leads_to_one_new_set() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 0).await;
    polled(&fleet).await;
    fleet.github.inject(RestFault::new(Effect::ActThenStatus(502)).on(Endpoint::DeleteScaleSet));
    fleet.apply_pool("labels: [new]").await;
    let is_polled = |records: &Records| records.scale_sets.iter().any(|set| set.capacity() > 0);
    let records = fleet
        .github_sees(|records| has_labels(records, &["macos", "new"]) && is_polled(records))
        .await;
    assert_eq!(records.calls_to(Endpoint::CreateScaleSet).count(), 2);
}

#[tokio::test]
async fn a_set_whose_creation_was_not_answered_is_still_ours() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 0).await;
    polled(&fleet).await;
    let lost = RestFault::new(Effect::ActThenStatus(500)).on(Endpoint::CreateScaleSet);
    fleet.github.inject(lost.times(1));
    for label in ["new", "newer"] {
        fleet.apply_pool(&format!("labels: [{label}]")).await;
        let is_polled = |records: &Records| records.scale_sets.iter().any(|set| set.capacity() > 0);
        fleet
            .github_sees(|records| has_labels(records, &["macos", label]) && is_polled(records))
            .await;
    }
}

#[tokio::test]
async fn labels_that_github_refuses_leave_the_pool_with_its_old_ones() {
    let fleet = Deployment::on(Source::GITHUB_COM, "labels: [old]", 1).await;
    polled(&fleet).await;
    fleet.github.inject(RestFault::new(Effect::Status(400)).on(Endpoint::CreateScaleSet).times(1));
    fleet.apply_pool("labels: [new]").await;
    fleet.status_says("GitHub did not accept").await;
    fleet.github.queue(JobSpec::new(["old"]));
    fleet.assert_all_ran().await;
    assert_eq!(deletions(&fleet), 1);
}
