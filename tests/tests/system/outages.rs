//! GitHub and SQS failing, limiting calls, and muddling their events.

use std::time::Duration;

use tartfleet_sim::{
    JobSpec,
    github::{Effect, Hook, JobState, RestFault, Settings, WebhookFaults},
};
use tartfleet_tests::{Deployment, Queue, SECRET, Source, eventually, on_every_source};

async fn an_outage_stops_no_job_and_the_backlog_clears_afterwards(source: Source) {
    let flags = ["--sweep-interval=1s"];
    let fleet = Deployment::start(source, Settings::default(), &flags)
        .await
        .and("idle_timeout: 2s", 1)
        .await;
    let running = fleet.start_endless_job().await;
    fleet.github.change_faults(|faults| {
        faults.rest = vec![RestFault::new(Effect::Status(503))];
        faults.webhooks.drop = 1.0;
    });
    for _ in 0..3 {
        fleet.github.queue(JobSpec::new(["macos"]));
    }
    fleet.status_says("calls to GitHub keep failing").await;
    fleet.github.change_faults(|faults| *faults = Default::default());
    fleet.github_sees(|records| records.count(JobState::Completed) == 3).await;
    fleet.github.release(running).unwrap();
    fleet.assert_all_ran().await;
    fleet.status_says("No problems.").await;
}

async fn a_rate_limit_is_waited_out_and_costs_no_vm(source: Source) {
    let fleet = Deployment::on(source, "", 1).await;
    let pause = Duration::from_secs(4);
    for effect in [Effect::RateLimit(pause), Effect::SecondaryRateLimit(pause)] {
        fleet.github.inject(RestFault::new(effect).on(source.jit_endpoint()).times(1));
    }
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    let records = fleet.github.records();
    let calls: Vec<_> = records.calls_to(source.jit_endpoint()).map(|call| call.at).collect();
    assert_eq!(
        (calls.len(), fleet.nodes[0].mac.record().unwrap().without_test_vms().booted().len()),
        (3, 1)
    );
    // A reset time is in whole seconds.
    assert!(
        calls.windows(2).all(|pair| pair[1].duration_since(pair[0]).as_secs() >= 3),
        "{calls:?}"
    );
}

async fn five_hundred_jobs_each_run_once_through_a_muddled_and_failing_github(source: Source) {
    let settings = Settings {
        calls_per_hour: 1_000_000,
        session_timeout: Duration::from_secs(5),
        ..Settings::default()
    };
    let fleet = Deployment::start(source, settings, &["--sweep-interval=2s"]).await;
    fleet.github.change_faults(|faults| {
        let muddled =
            WebhookFaults { drop: 0.2, repeat: 0.2, reorder: 0.2, ..WebhookFaults::default() };
        (faults.webhooks, faults.feed.items, faults.feed.drop_takes_message) =
            (muddled, muddled, 0.5);
        // Each strikes what those before it have spared, which comes to a tenth of all calls.
        let second = Duration::from_secs(1);
        let shares = [
            (Effect::Status(502), 0.045),
            (Effect::ActThenStatus(500), 0.04),
            (Effect::RateLimit(second), 0.01),
            (Effect::SecondaryRateLimit(second), 0.01),
        ];
        faults.rest = shares.map(|(effect, share)| RestFault::new(effect).share(share)).into();
    });
    let fleet = fleet.and("idle_timeout: 10s", 10).await;
    for batch in 0..10 {
        for number in 0..50 {
            fleet
                .github
                .queue(JobSpec::new(["macos"]).lasting(Duration::from_millis(number % 5 * 50)));
        }
        fleet.github_sees(|records| records.count(JobState::Completed) >= batch * 50 + 10).await;
    }
    fleet.assert_all_ran().await;
}

on_every_source!(
    an_outage_stops_no_job_and_the_backlog_clears_afterwards,
    a_rate_limit_is_waited_out_and_costs_no_vm,
    five_hundred_jobs_each_run_once_through_a_muddled_and_failing_github
);

#[tokio::test]
async fn sweeps_leave_the_allowance_to_starts_and_status_shows_what_is_left() {
    let settings = Settings { calls_per_hour: 100, ..Settings::default() };
    let mut fleet = Deployment::start(Source::Webhooks, settings, &["--sweep-interval=10ms"]).await;
    (0..50).for_each(|number| fleet.github.add_repository(&format!("acme/quiet-{number}")));
    let pool = |name| {
        let github = fleet.github_keys().replace("acme", name);
        format!(
            "{{name: for-{name}, labels: [macos], {}, github: {{{github}}}}}",
            fleet.pool_keys()
        )
    };
    (0..50).for_each(|number| fleet.github.add_repository(&format!("beta/quiet-{number}")));
    let pools = ["acme", "beta", "gamma", "delta"].map(pool).join(", ");
    fleet.apply(&format!("pools: [{pools}]")).await.unwrap();
    fleet.add_node(Default::default()).await;
    for _ in 0..4 {
        fleet.github.queue(JobSpec::new(["macos"]));
    }
    fleet.assert_all_ran().await;
    let allowance = fleet.admin.status().await.unwrap().apis[0].allowance.unwrap();
    assert!(allowance.remaining >= 80, "four scopes share one budget: {allowance:?}");
    fleet.status_says("it is behind").await;
    fleet.status_says(" of 100").await;
}

#[tokio::test]
async fn an_outage_of_sqs_stops_no_job_and_its_backlog_clears() {
    let (mut fleet, queue) = tokio::join!(Deployment::new(), Queue::new());
    let (url, relay) = queue.behind_relay().await;
    let (github, pool) = (fleet.github_keys(), fleet.pool_keys());
    let yaml = format!(
        "github: {{{github}, sqs_queue_url: '{url}'}}\npools: [{{name: macos, {pool}, idle_timeout: 2s}}]"
    );
    fleet.apply(&yaml).await.unwrap();
    fleet.add_node(Default::default()).await;
    fleet.until_scopes_are_swept().await;
    queue.forward(fleet.github.capture_webhooks(Hook::signed(SECRET)));
    let running = fleet.start_endless_job().await;
    assert!(fleet.tartfleet(&["doctor"]).await.unwrap().contains("messages wait"));

    relay.send_replace(false);
    let queued = fleet.github.queue(JobSpec::new(["macos"]));
    fleet.status_says("  - queue http").await;
    assert!(fleet.github.records().is(queued, JobState::Queued));
    relay.send_replace(true);
    fleet.github_sees(|records| records.is(queued, JobState::Completed)).await;
    fleet.github.release(running).unwrap();
    fleet.assert_all_ran().await;
    eventually("the queue is empty", async || queue.is_empty().await).await;
}
