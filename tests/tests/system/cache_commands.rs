//! Build caches as people see and clear them: in the commands, the dashboard and the metrics.

use serde_json::{Value, json};
use tartfleet_proto::pb::{self, caches_client::CachesClient};
use tartfleet_sim::{JobSpec, github::Access};
use tartfleet_tests::{Deployment, eventually, program};
use tonic::Code;

use crate::{
    dashboard::Site,
    explaining::{url, why_says},
};

async fn say(fleet: &Deployment, line: &str) -> Result<String, String> {
    fleet.tartfleet(&Vec::from_iter(line.split(' '))).await
}

/// The pool and repository of each cache that a command prints.
async fn caches_in(fleet: &Deployment, line: &str) -> Vec<String> {
    let printed = say(fleet, &format!("{line} -o json")).await.unwrap();
    let caches: Vec<Value> = serde_json::from_str(&printed).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut names = Vec::from_iter(
        caches.iter().map(|cache| text(&cache["pool"]) + " " + &text(&cache["repository"])),
    );
    names.sort();
    names
}

/// Runs a job that lasts until it has been granted a cache which is not yet listed.
async fn add_cache(fleet: &Deployment, pool: &str, repository: &str) {
    let before = fleet.get("caches").await.len();
    let job = fleet.github.queue(JobSpec::new([pool]).repository(repository).endless());
    eventually("its cache is listed", async || fleet.get("caches").await.len() > before).await;
    fleet.github.release(job).unwrap();
}

#[tokio::test]
async fn caches_are_listed_found_and_cleared_by_pool_and_repository() {
    let mut fleet = Deployment::with_pool("", 1).await;
    let mut get = program("tartfleet");
    let none = get.args(["get", "caches"]).env("TARTFLEET_DATA_DIR", fleet.path("data")).output();
    assert!(String::from_utf8(none.await.unwrap().stderr).unwrap().contains("`cache: {}`"));
    assert!(say(&fleet, "cache clear --all").await.unwrap().contains("no caches to clear"));

    fleet.apply_pools(&[("macos", "cache: {}"), ("beta", "cache: {}")]).await;
    for (pool, repository) in [("macos", "acme/app"), ("macos", "acme/shop"), ("beta", "acme/app")]
    {
        add_cache(&fleet, pool, repository).await;
    }
    for (line, found) in [
        ("get caches --pool macos", ["macos acme/app", "macos acme/shop"]),
        ("get caches --repo ACME/App", ["beta acme/app", "macos acme/app"]),
        ("get cache acme/app", ["beta acme/app", "macos acme/app"]),
    ] {
        assert_eq!(caches_in(&fleet, line).await, found, "{line}");
    }
    for (line, words) in [
        ("get caches", ["HIT RATE", "acme/shop"]),
        ("describe pool macos", ["Caches:", "acme/shop"]),
        ("describe cache acme/shop", ["20.0 GiB", "Masters:"]),
        ("describe node mac-1", ["Caches:", "Runners"]),
    ] {
        let text = say(&fleet, line).await.unwrap();
        assert!(words.iter().all(|word| text.contains(word)), "{line}:\n{text}");
    }
    let site = Site::of(&mut fleet.controller).await;
    site.shows("/", 200, &["Build caches", "acme/shop"]).await;
    site.shows("/caches?find=beta", 200, &["acme/app", "1 to 1 of 1<"]).await;
    site.shows("/metrics", 200, &[r#"tartfleet_caches{pool="macos"} 2"#]).await;

    for (line, cure) in [
        ("cache clear", "|--all>"),
        ("cache clear --all --pool macos", "cannot be used with"),
        ("cache clear shop", "OWNER/NAME"),
        ("cache clear acme/shpo", "has no cache; the nearest that has one is acme/shop"),
        ("cache clear acme/shop --pool beta", "has no cache in pool beta"),
        ("cache clear --pool mcaos", "the nearest that has one is macos"),
        ("describe cache acme/app", "has several caches"),
    ] {
        let error = say(&fleet, line).await.unwrap_err();
        assert!(error.contains(cure), "{line}: {error}");
    }
    for (pool, all) in [(None, false), (Some(""), false), (Some("macos"), true)] {
        let request =
            pb::ClearCachesRequest { pool: pool.map(String::from), repository: None, all };
        let clear = async |channel| CachesClient::new(channel).clear_caches(request.clone()).await;
        let refusal = fleet.admin.call(clear).await.unwrap_err();
        assert_eq!(refusal.code(), Some(Code::InvalidArgument), "{request:?}");
    }

    let cleared = say(&fleet, "cache clear acme/app --pool beta").await.unwrap();
    assert!(cleared.contains("Cleared this cache") && cleared.contains("beta"), "{cleared}");
    let entry = fleet.get("audit").await.pop().unwrap();
    assert_eq!(entry["action"], json!("cache clear acme/app --pool beta"));
    assert_eq!(caches_in(&fleet, "cache clear --all").await, ["macos acme/app", "macos acme/shop"]);
    assert!(fleet.get("caches").await.is_empty());
}

#[tokio::test]
async fn why_and_a_jobs_page_say_why_it_got_no_cache() {
    let mut fleet = Deployment::with_pool("cache: {}", 1).await;
    let fork = fleet.github.queue(JobSpec::new(["macos"]).pull_request().in_fork().endless());
    why_says(&fleet, &url(&fleet, fork), &["no cache", "fork"]).await;
    let page = format!("/jobs/{}", fleet.get("jobs").await[0]["id"].as_str().unwrap());
    Site::of(&mut fleet.controller).await.shows(&page, 200, &["Build cache", "fork"]).await;

    fleet.github.change_faults(|faults| faults.actions_permission = Access::Forbidden);
    let unread = fleet.github.queue(JobSpec::new(["macos"]).endless());
    why_says(&fleet, &url(&fleet, unread), &["no cache", "Actions: read"]).await;
}

#[tokio::test]
async fn a_warm_job_shows_in_its_story_the_listings_and_the_metrics() {
    let mut fleet = Deployment::with_pool("cache: {}", 1).await;
    fleet.until_nodes_are_tested().await;
    fleet.run_job().await;
    let has_master = async || fleet.get("caches").await.iter().any(|cache| cache["nodes"] == 1);
    eventually("its writes are kept", has_master).await;
    let reader = fleet.github.queue(JobSpec::new(["macos"]).pull_request());
    let words = ["was warm", "with a warm cache (1 job)", "with a cold cache (1 job)"];
    why_says(&fleet, &url(&fleet, reader), &words).await;
    for (line, words) in [
        ("get caches", ["acme/app", "50%"]),
        ("describe node mac-1", ["acme/app", "with room for"]),
        ("describe cache acme/app", ["WRITTEN", "mac-1"]),
    ] {
        let text = say(&fleet, line).await.unwrap();
        assert!(words.iter().all(|word| text.contains(word)), "{line}:\n{text}");
    }
    let counters = [
        r#"tartfleet_cache_jobs_total{pool="macos",result="cold"} 1"#,
        r#"tartfleet_cache_jobs_total{pool="macos",result="warm"} 1"#,
        r#"tartfleet_cache_promotions_total{pool="macos"} 1"#,
    ];
    Site::of(&mut fleet.controller).await.shows("/metrics", 200, &counters).await;
}
