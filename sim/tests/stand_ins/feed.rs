//! A scale set's messages, in both flows and under each fault.

use reqwest::Method;
use serde_json::{Value, json};
use tartfleet_sim::github::{
    Endpoint, Flaw, Flow, GroupId, JobSpec, JobState, Settings, WebhookFaults,
};

use crate::api::{acme, send};
use crate::listener::{Listener, SOON, assigned, brisk, items, kinds, text};

#[tokio::test]
async fn assignments_stop_at_the_capacity_and_repeat_until_acknowledged() {
    let listener = Listener::with(brisk()).await;
    let jobs = [listener.queue(), listener.queue(), listener.queue()];
    assert_eq!(listener.poll(0).await.status, 202);
    let message = listener.poll(2).await.body;
    assert_eq!((assigned(&message), &items(&message)[0]["runnerRequestId"]), (2, &json!(0)));
    assert!(text(&message["body"]).contains("JobForecast"), "an item of unknown type");

    listener.api.github.cancel(jobs[0]).unwrap();
    let again = listener.polling(2).query(&[("lastMessageId", &message["messageId"])]);
    assert_eq!(send(again).await.body, message);
    listener.acknowledge(&message).await;
    let next = listener.next(1).await;
    assert_eq!(kinds(&next), ["JobCompleted", "JobAssigned"]);
    assert_eq!(
        json!([items(&next)[0]["result"], items(&next)[0]["runnerName"]]),
        json!(["canceled", ""])
    );
    assert_eq!(assigned(&next), 2, "a lower capacity takes nothing back");
    assert_eq!(listener.api.github.records().scale_sets[0].capacities, [0, 2, 1]);

    let url = text(&listener.session["messageQueueUrl"]);
    for careless in [format!("{url}/1"), format!("{}/1", url.split_once('?').unwrap().0)] {
        assert_ne!(
            send(listener.api.client.delete(careless).bearer_auth(listener.queue_token()))
                .await
                .status,
            204
        );
    }
}

#[tokio::test]
async fn an_open_poll_is_answered_when_a_job_comes_and_a_backlog_is_cut_short() {
    let listener = Listener::with(Settings::default()).await;
    let poll = tokio::spawn(send(listener.polling(500)));
    listener.api.until(|seen| seen.scale_sets[0].capacity() == 500).await;
    for _ in 0..500 {
        listener.queue();
    }
    let message = poll.await.unwrap().body;
    assert_eq!((items(&message).len(), assigned(&message)), (50, 500));
    listener.acknowledge(&message).await;
    listener.api.github.cancel(listener.api.github.records().jobs[0].id).unwrap();
    assert_eq!(kinds(&listener.next(500).await), ["JobCompleted"]);
}

#[tokio::test]
async fn an_untaken_assignment_is_cancelled_twice_and_made_anew() {
    let listener =
        Listener::with(Settings { reassign_after: SOON, reassign_pause: SOON, ..brisk() }).await;
    let job = listener.queue();
    let mut heard = Vec::new();
    while heard.len() < 5 {
        heard.extend(items(&listener.next(1).await));
    }
    let results: Value = heard.iter().map(|item| item["result"].clone()).collect();
    assert_eq!(results, json!([null, "canceled", null, "canceled", null]));
    assert!(heard[0]["jobId"] == heard[1]["jobId"] && heard[0]["jobId"] != heard[2]["jobId"]);
    for _ in 0..2 {
        assert_eq!(listener.poll(1).await.status, 202, "the third assignment stands");
    }
    assert!(listener.api.github.records().is(job, JobState::Queued));
}

#[tokio::test]
async fn ghes_assigns_only_what_is_acquired_with_the_queue_token() {
    let listener = Listener::with(Settings { flow: Flow::Ghes, ..brisk() }).await;
    for _ in 0..60 {
        listener.queue();
    }
    let (first, second) = (listener.next(100).await, listener.next(100).await);
    assert_eq!((assigned(&first), kinds(&second)), (0, vec!["JobAvailable".to_owned(); 10]));
    let offered = send(listener.admin(Method::GET, &listener.path("/acquirablejobs"))).await;
    assert_eq!(offered.body["count"], 60);

    let request = &items(&first)[0]["runnerRequestId"];
    let acquire = |token| {
        send(
            listener
                .call(Method::POST, &listener.path("/acquirejobs"), token)
                .json(&json!([request, 7])),
        )
    };
    assert_eq!(acquire(&listener.admin_token).await.status, 401);
    assert_eq!(acquire(listener.queue_token()).await.body, json!({"count": 1, "value": [request]}));
    assert_eq!(acquire(listener.queue_token()).await.body["count"], 0);
    let message = listener.next(100).await;
    assert_eq!((assigned(&message), kinds(&message)), (1, vec!["JobAssigned".to_owned()]));
}

#[tokio::test]
async fn an_offer_that_is_not_acquired_is_repeated() {
    let listener =
        Listener::with(Settings { flow: Flow::Ghes, reassign_after: SOON, ..brisk() }).await;
    listener.queue();
    assert_eq!(items(&listener.next(1).await)[0], items(&listener.next(1).await)[0]);
}

#[tokio::test]
async fn a_set_hears_only_of_jobs_that_its_labels_and_group_admit() {
    let listener = Listener::with(brisk()).await;
    let github = &listener.api.github;
    let group = github.add_runner_group(acme(), "app only", Some(&["acme/app"]));
    assert_ne!(group, GroupId::DEFAULT);
    send(listener.admin(Method::PATCH, &listener.path("")).json(&json!({"runnerGroupId": group})))
        .await;
    github.queue(JobSpec::new(["mac", "self-hosted"]));
    github.queue(JobSpec::new(["mac"]).repository("acme/other"));
    github.queue(JobSpec::new(["XCODE"]));
    let message = listener.next(9).await;
    assert_eq!((assigned(&message), &items(&message)[0]["requestLabels"]), (1, &json!(["XCODE"])));
}

#[tokio::test]
async fn items_are_dropped_repeated_delayed_and_reordered() {
    let listener = Listener::with(brisk()).await;
    let calm = WebhookFaults { lateness: SOON, ..WebhookFaults::default() };
    let queue_under = |items, drop_takes_message| {
        listener.api.github.change_faults(|faults| {
            (faults.feed.items, faults.feed.drop_takes_message) = (items, drop_takes_message);
        });
        listener.queue()
    };
    assert_eq!(listener.poll(9).await.status, 202);

    queue_under(WebhookFaults { drop: 1.0, ..calm }, 0.0);
    let message = listener.next(9).await;
    assert_eq!((assigned(&message), text(&message["body"])), (1, ""));
    queue_under(WebhookFaults { drop: 1.0, ..calm }, 1.0);
    assert_eq!(listener.poll(9).await.status, 202);
    assert_eq!(assigned(&listener.on_session(Method::PATCH).await.body), 2);

    queue_under(WebhookFaults { repeat: 1.0, ..calm }, 0.0);
    let mut heard = Vec::new();
    while heard.len() < 2 {
        heard.extend(items(&listener.next(9).await));
    }
    assert_eq!(heard[0], heard[1]);

    let job = queue_under(WebhookFaults { reorder: 1.0, ..calm }, 0.0);
    listener.api.github.cancel(job).unwrap();
    assert_eq!(kinds(&listener.next(9).await), ["JobCompleted", "JobAssigned"]);

    let began = std::time::Instant::now();
    queue_under(WebhookFaults { delay: 1.0, ..calm }, 0.0);
    assert_eq!(kinds(&listener.next(9).await), ["JobAssigned"]);
    assert!(began.elapsed() >= SOON);
}

#[tokio::test]
async fn messages_can_be_flawed() {
    let listener = Listener::with(brisk()).await;
    let flawed = async |flaw: Flaw| {
        listener.api.github.inject_flaw(flaw.times(1));
        listener.queue();
        listener.next(9).await
    };
    let zero = flawed(Flaw::ZeroStatistics).await;
    assert_eq!((assigned(&zero), items(&zero).len()), (0, 1));
    assert_eq!(flawed(Flaw::NoStatistics).await.get("statistics"), None);
    assert!(serde_json::from_str::<Value>(text(&flawed(Flaw::Unparseable).await["body"])).is_err());
    assert_ne!(flawed(Flaw::UnknownMessage).await["messageType"], zero["messageType"]);

    listener.api.github.inject_flaw(Flaw::EmptyAnswer.times(1));
    let empty = listener.poll(9).await;
    assert_eq!((empty.status, empty.bytes.len()), (200, 0));
    assert_eq!(assigned(&listener.next(9).await), 4);
}

#[tokio::test]
async fn a_feed_can_hang_or_overlook_a_rise_in_capacity() {
    let listener = Listener::with(brisk()).await;
    let github = &listener.api.github;
    github.change_faults(|faults| faults.feed.rise_goes_unnoticed = true);
    listener.queue();
    assert_eq!((listener.poll(0).await.status, listener.poll(5).await.status), (202, 202));

    github.change_faults(|faults| faults.feed.hangs = true);
    listener.queue();
    let _hung = tokio::spawn(listener.polling(6).send());
    listener.api.until(|seen| seen.scale_sets[0].capacity() == 6).await;
    github.change_faults(|faults| faults.feed.hangs = false);
    assert_eq!(assigned(&listener.next(6).await), 2);
    let records = github.records();
    let statuses = records.calls_to(Endpoint::GetMessage).map(|poll| poll.status);
    assert!(statuses.eq([Some(202), Some(202), None, Some(200)]));
}
