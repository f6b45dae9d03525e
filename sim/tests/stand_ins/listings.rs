//! The listings that lead to queued jobs, what they cost, and how they fail.

use reqwest::Method;
use serde_json::{Value, json};
use tartfleet_sim::github::{Effect, JobSpec, RestFault, Settings, Surface};

use crate::api::{Api, RUNNERS, acme, send};

const RUNS: &str = "/repos/acme/app/actions/runs";

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[tokio::test]
async fn a_run_in_progress_can_hold_queued_jobs() {
    let api = Api::new().await;
    let spec = || JobSpec::new(["macos"]);
    let first = api.github.queue(spec());
    let second = api.github.queue(spec().in_run_of(first));
    let third = api.github.queue(spec().in_run_of(second));
    api.github.queue(spec().needing_approval());
    api.github.queue(spec().repository("other/app"));
    api.github.add_repository("acme/docs");
    assert_eq!(
        each(&api.get("/orgs/acme/repos").await.body, "full_name"),
        json!(["acme/app", "acme/docs"])
    );

    let run = api.github.records().jobs[0].run_id();
    let with = async |status| {
        each(&api.get(&format!("{RUNS}?status={status}")).await.body["workflow_runs"], "id")
    };
    assert_eq!(with("queued").await, json!([run]));
    api.github.cancel(first).unwrap();
    assert_eq!((with("queued").await, with("in_progress").await), (json!([]), json!([run])));
    let jobs = api.get(&format!("{RUNS}/{run}/jobs")).await.body;
    assert_eq!(each(&jobs["jobs"], "status"), json!(["completed", "queued", "queued"]));

    for job in [second, third] {
        api.github.cancel(job).unwrap();
    }
    let ended = api.get(&format!("{RUNS}/{run}")).await.body;
    assert!(ended["conclusion"] == "cancelled" && ended["updated_at"].is_string());
    assert_eq!(api.get(&format!("/repos/other/app/actions/runs/{run}/jobs")).await.status, 404);
}

#[tokio::test]
async fn runner_groups_are_paged_unfiltered_and_kept_to_their_scope() {
    let api = Api::new().await;
    let groups: Vec<_> =
        (0..35).map(|n| api.github.add_runner_group(acme(), &format!("g{n}"), Some(&[]))).collect();
    let page = api.get("/orgs/acme/actions/runner-groups?name=g3&page=2").await.body;
    assert_eq!(
        (&page["total_count"], &page["runner_groups"][5]["name"]),
        (&json!(36), &json!("g34"))
    );
    assert_eq!(api.get("/repos/acme/app/actions/runner-groups").await.status, 404);

    let body = json!({"name": "r", "runner_group_id": groups[3], "labels": ["macos"]});
    for (owner, status) in [("other", 404), ("acme", 201)] {
        let path = format!("/orgs/{owner}/actions/runners/generate-jitconfig");
        assert_eq!(send(api.request(Method::POST, &path).json(&body)).await.status, status);
    }
    assert_eq!(api.github.records().registrations[0].group, groups[3]);
}

#[tokio::test]
async fn an_unchanged_answer_and_the_rate_limit_itself_are_free() {
    let api = Api::with(Settings { calls_per_hour: 2, ..Settings::default() }).await;
    let tag = api.get(RUNS).await.headers["etag"].clone();
    let again = || {
        let request = api.request(Method::GET, RUNS).header("if-none-match", &tag);
        send(
            request
                .header("accept", "application/json")
                .header("x-github-api-version", "2022-11-28"),
        )
    };
    let unchanged = again().await;
    assert!(unchanged.status == 304 && unchanged.headers["x-ratelimit-used"] == "1");
    api.github.queue(JobSpec::default());
    assert_eq!(again().await.status, 200);
    assert_eq!(api.get("/rate_limit").await.body["resources"]["core"]["remaining"], 0);
    assert_eq!(again().await.status, 403);

    let requests = api.github.records().requests;
    assert!(requests.iter().map(|request| request.counted).eq([true, false, true, false, false]));
    let headers = json!([requests[1].accept, requests[1].api_version, requests[1].content_type]);
    assert_eq!(headers, json!(["application/json", "2022-11-28", null]));
}

#[tokio::test]
async fn a_listing_can_break_off_or_lead_elsewhere() {
    let api = Api::new().await;
    api.github.inject(RestFault::new(Effect::LaterPagesFail(502)));
    assert_eq!(api.get(RUNNERS).await.status, 200);
    assert_eq!(api.get(&format!("{RUNNERS}?page=2")).await.status, 502);

    api.github.inject(RestFault::new(Effect::ForeignLink));
    let headers = api.get(RUNNERS).await.headers;
    let next = headers["link"].to_str().unwrap().split(['<', '>']).nth(1).unwrap();
    assert!(
        next.starts_with("http://127.0.0.1:")
            && !next.starts_with(&format!("{}/", api.github.url()))
    );
    send(api.client.get(next).bearer_auth("leaked")).await;
    let followed = api.github.records().requests.pop().unwrap();
    assert!(followed.surface == Surface::Elsewhere && followed.has_credentials);
}
