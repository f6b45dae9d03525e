//! Controllers and schedulers that stop, restart and stand by.

use nix::sys::signal::Signal;
use tartfleet_sim::{
    JobSpec,
    github::{Endpoint, Hook, JobState},
};
use tartfleet_tests::{Deployment, SECRET, Source, eventually, on_every_source};

async fn a_queued_job_and_a_running_one_survive_a_killed_controller(source: Source) {
    let mut fleet = Deployment::on(source, "max_runners: 1, idle_timeout: 2s", 1).await;
    let running = fleet.start_endless_job().await;
    let queued = fleet.github.queue(JobSpec::new(["macos"]));
    fleet
        .github_sees(|records| {
            records.webhooks.iter().filter(|webhook| webhook.answers == [Some(200)]).count() == 3
        })
        .await;

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    // The scheduler's mirror has lost its watch, and has to list again to place this one.
    fleet.apply_pool("max_runners: 2, idle_timeout: 2s").await;
    fleet.github_sees(|records| records.is(queued, JobState::Completed)).await;
    fleet.github.release(running).unwrap();
    fleet.assert_all_ran().await;
    // The new leader closed its predecessor's session, rather than wait for that to run out.
    let closed = fleet.github.records().calls_to(Endpoint::CloseSession).count();
    assert_eq!(closed, usize::from(source != Source::Webhooks));
}

on_every_source!(a_queued_job_and_a_running_one_survive_a_killed_controller);

#[tokio::test]
async fn a_standby_passes_webhooks_on_and_takes_over() {
    let mut fleet = Deployment::with_pool("", 1).await;
    let (standby, webhook_url) = fleet.start_standby().await;
    fleet.github.send_webhooks(&webhook_url, Hook::signed(SECRET).as_form());
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;

    fleet.webhook_url = webhook_url;
    assert_eq!(fleet.post("workflow_job", "{}").await, 400, "the leader's verdict comes back");
    assert!(fleet.controller.stop(Signal::SIGTERM).await.unwrap().success());
    eventually("it leads", async || standby.logs().contains(r#""message":"leading""#)).await;
    assert_eq!(fleet.post("ping", "{}").await, 200, "it has the fleet, and so the secret");
}

#[tokio::test]
async fn a_webhook_is_not_acknowledged_while_etcd_is_down() {
    let mut fleet = Deployment::with_pool("idle_timeout: 2s", 1).await;
    let running = fleet.start_endless_job().await;
    fleet
        .github_sees(|records| {
            records.webhooks.len() == 2
                && records.webhooks.iter().all(|webhook| !webhook.answers.is_empty())
        })
        .await;
    fleet.etcd.kill().await;
    let event = crate::webhooks::event(7, "completed", "acme/app", &["macos"]);
    assert_eq!(fleet.post("workflow_job", event).await, 503);

    fleet.etcd.start().await;
    eventually("webhooks are stored again", async || {
        let event = crate::webhooks::event(8, "completed", "acme/app", &["macos"]);
        fleet.post("workflow_job", event).await == 200
    })
    .await;
    fleet.github.release(running).unwrap();
    fleet.assert_all_ran().await;
}
