//! Build caches from end to end: the real services and nodes, with moto as the bucket.

use std::fs;

use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{Conclusion, Head, JobState},
};
use tartfleet_tests::{Bucket, Deployment, Source, eventually, metrics_of, on_every_source};

on_every_source!(what_the_default_branch_wrote_reaches_a_pull_request_on_another_node);

/// Every job notes the files that it finds in a cached folder, and then adds one of its own.
async fn apply(fleet: &Deployment, settings: &str, bucket_line: &str) {
    let seen = fleet.path("seen");
    fs::create_dir_all(&seen).unwrap();
    let script = format!(
        "d=~/Library/Caches/Homebrew; mkdir -p $d; ls $d >{}/$GITHUB_RUN_ID; echo x >$d/$GITHUB_RUN_ID",
        seen.display()
    );
    let keys = fleet.pool_keys().replace(", warm: 0", "");
    let pool =
        |name| format!("{{name: {name}, {keys}, {settings}, cache: {{}}, before_job: '{script}'}}");
    let (github, pools) = (fleet.github_keys(), ["macos", "other"].map(pool).join(", "));
    fleet.apply(&format!("github: {{{github}}}\npools: [{pools}]\n{bucket_line}")).await.unwrap();
}

struct Ran {
    /// The name of the file that it wrote.
    file: String,
    found: Vec<String>,
    why: String,
}

/// Runs a job, and waits until its node has settled what becomes of its writes.
async fn run(fleet: &Deployment, spec: JobSpec) -> Ran {
    let id = fleet.github.queue(spec);
    let records = fleet.github_sees(|records| records.is(id, JobState::Completed)).await;
    let job = records.jobs.iter().find(|job| job.id == id).unwrap();
    let mut ours = None;
    eventually("the job's clone has a fate", async || {
        let runners = fleet.admin.runners(true).await.unwrap().into_iter().map(|view| view.runner);
        ours = runners
            .filter(|runner| Some(runner.name.as_str()) == job.runner_name.as_deref())
            .filter(|runner| {
                let report = runner.cache.as_ref().and_then(|used| used.report.as_ref());
                runner.phase.has_ended() && report.is_some_and(|report| report.fate.is_some())
            })
            .find_map(|runner| runner.job);
        ours.is_some()
    })
    .await;
    let file = job.run_id().to_string();
    let found = fs::read_to_string(fleet.path("seen").join(&file)).unwrap();
    let why = fleet.tartfleet(&["why", ours.unwrap().as_str()]).await.unwrap();
    Ran { file, found: found.lines().map(Into::into).collect(), why }
}

fn push() -> JobSpec {
    JobSpec::new(["macos"])
}

fn pull_request(head: Head) -> JobSpec {
    JobSpec { event: "pull_request".into(), branch: "topic".into(), head, ..push() }
}

async fn until_nodes_hold(fleet: &Deployment, masters: usize) {
    eventually("the nodes hold the masters", async || {
        let nodes = fleet.admin.nodes().await.unwrap().into_iter();
        let caches = nodes.filter_map(|node| node.status?.caches);
        caches.map(|caches| caches.masters.len()).sum::<usize>() == masters
    })
    .await;
}

async fn what_the_default_branch_wrote_reaches_a_pull_request_on_another_node(source: Source) {
    let (bucket, mut fleet) = (Bucket::new().await, Deployment::on(source, "", 0).await);
    apply(&fleet, "warm: 0", &bucket.line("")).await;
    fleet.add_node(Behaviour::default()).await;
    let main = run(&fleet, push()).await;
    assert!(main.found.is_empty());
    assert!(main.why.contains("was cold") && main.why.contains("writes were kept"), "{}", main.why);

    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    fleet.add_node(Behaviour::default()).await;
    until_nodes_hold(&fleet, 2).await;
    let review = run(&fleet, pull_request(Head::Branch)).await;
    assert_eq!(review.found, [main.file]);
    assert!(review.why.contains("on mac-2") && review.why.contains("was warm"), "{}", review.why);

    let caches = fleet.get("caches").await;
    let counts = ["nodes", "warm_jobs", "cold_jobs"].map(|key| caches[0][key].as_u64());
    assert_eq!(counts, [2, 1, 1].map(Some), "{caches:?}");
    fleet.status_says("No problems").await;
    assert!(!fleet.logs().contains("X-Amz-Signature"));

    assert!(!bucket.keys().await.is_empty());
    fleet.tartfleet(&["cache", "clear", "acme/app"]).await.unwrap();
    until_nodes_hold(&fleet, 0).await;
    eventually("the bucket is empty", async || bucket.keys().await.is_empty()).await;
    assert!(run(&fleet, pull_request(Head::Branch)).await.found.is_empty());
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn only_passing_jobs_of_the_default_branch_are_kept_and_strangers_see_nothing() {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "", 0).await;
    apply(&fleet, "warm: 1", "").await;
    fleet.add_node(Behaviour::default()).await;
    let kept = [run(&fleet, push()).await.file];

    let readers = [
        JobSpec { result: Conclusion::Failure, ..push() },
        pull_request(Head::Branch),
        JobSpec { branch: "topic".into(), ..push() },
        JobSpec { head: Head::Tag, ..push() },
    ];
    let strangers = [
        pull_request(Head::Fork),
        JobSpec { head: Head::Fork, event: "pull_request".into(), ..push() },
        JobSpec { event: "pull_request_target".into(), ..push() },
        JobSpec { repository: "acme/another".into(), ..push() },
        JobSpec::new(["other"]),
    ];
    for spec in strangers {
        let ran = run(&fleet, spec.clone()).await;
        assert!(ran.found.is_empty(), "{spec:?} found {:?}", ran.found);
    }
    for spec in readers.into_iter().chain([pull_request(Head::Branch)]) {
        let ran = run(&fleet, spec.clone()).await;
        assert_eq!(ran.found, kept, "{spec:?}: {}", ran.why);
        assert!(ran.why.contains("not kept"), "{}", ran.why);
    }
    let metrics = metrics_of(&mut fleet.controller).await;
    assert!(
        metrics.contains(r#"tartfleet_cache_jobs_total{pool="macos",result="denied"} 3"#),
        "{metrics}"
    );
    fleet.status_says("No problems").await;
}
