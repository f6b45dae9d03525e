//! Pages of clusters that are too large, or too old, to run in a test.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::time::Duration;

use tartfleet_core::{Cluster, ProcessStatus, Settings, Token};
use tartfleet_dashboard::{JobReport, Page, Reader, Reading};
use tartfleet_harness::build::ready_image;
use tartfleet_model::access::{Credential, Role, Scope};
use tartfleet_model::base::{
    Check, CheckState, ClusterId, GroupName, JobId, Memory, Resources, Time,
};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::github::GitHubJobId;
use tartfleet_model::host::{Forecast, ForecastHour, GroupPlan, ScalingPlan};
use tartfleet_model::job::{Job, JobEvent, JobState};
use tartfleet_model::node::{Admission, ImageReport, ImageState, NodeStatus};

const FLEET: &str = "
github: {url: https://github.com/acme, token_file: token, webhook_secret_file: secret}
pools: [{name: macos, image: xcode, demand: webhook}]
node_groups:
  - {name: m2, cpu: 12, memory: 32GiB, max_hosts: 9, price_per_hour: 1.56,
     ec2: {region: us-east-1, auto_scaling_group: macs}}
";

fn now() -> Time {
    "2026-08-20T09:00:00Z".parse().unwrap()
}

fn cluster() -> Cluster {
    let id = ClusterId::new([1; 4]);
    let mut cluster = Cluster::load(id, "ca", Settings::default(), [], 0, now()).unwrap();
    cluster.apply(Fleet::parse(FLEET).unwrap(), now());
    cluster
}

fn page(cluster: &Cluster, target: &str) -> String {
    page_at(cluster, &Reader::local(), target, now())
}

/// Only our own ids are looked up.
fn page_at(cluster: &Cluster, reader: &Reader, target: &str, now: Time) -> String {
    let page = match Page::read(target, reader, cluster, ProcessStatus::default(), now).unwrap() {
        Reading::Page(page) => page,
        Reading::Screenshot(_) => panic!("there is no node to ask"),
        Reading::Job(request) => {
            let job = cluster.find_job(&request.name.parse().unwrap()).unwrap();
            let why = cluster.explain(job.clone(), now);
            Page::of_job(
                JobReport { why, is_followed: true, log: None, has_screenshot: false },
                now,
            )
        }
    };
    page.render(reader)
}

fn add_nodes(cluster: &mut Cluster, count: u32) {
    let (hash, expires) = (String::from("token"), Time::MAX);
    let role = Role::Node;
    cluster.add_token(Token {
        hash: hash.clone(),
        role,
        expires,
        uses_left: count,
        lifetime: None,
        scope: Default::default(),
    });
    for number in 0..count {
        let name = format!("mac-{number:04}").parse().unwrap();
        cluster.join(&hash, role, &name, &format!("key-{number}"), now()).unwrap();
        let (stream, capacity) =
            (cluster.connect(&name), Resources::of_mac(12, Memory::from_gib(32)));
        cluster.report(&name, stream, NodeStatus { capacity, ..NodeStatus::default() }, now());
    }
}

fn job(number: u64) -> Job {
    Job {
        id: JobId::new(number),
        github_id: Some(GitHubJobId(number)),
        gitlab_id: None,
        pool: None,
        state: JobState::Queued,
        repository: "acme/app".into(),
        name: format!("build {number}"),
        branch: None,
        run_id: number,
        labels: ["macos".parse().unwrap()].into(),
        runner: None,
        conclusion: None,
        queued_at: now(),
        started_at: None,
        completed_at: None,
    }
}

fn queue(cluster: &mut Cluster, jobs: impl IntoIterator<Item = Job>) {
    for job in jobs {
        let origin = "https://github.com".into();
        cluster.job_event(JobEvent { job, origin, enterprise: None }, now());
    }
}

#[test]
fn pages_of_five_thousand_nodes_stay_small_and_put_those_out_of_service_first() {
    let mut cluster = cluster();
    add_nodes(&mut cluster, 5000);
    queue(&mut cluster, (0..5000).map(job));
    cluster.set_admission(&"mac-4321".parse().unwrap(), Admission::Cordoned, false, now()).unwrap();

    for (target, words) in [
        ("/", r#"<ul class="macs"><li class="card mac" id="node-mac-4321""#),
        ("/", "First 24 of 5000"),
        ("/nodes", "1 to 120 of 5000"),
        ("/nodes?skip=4920", "4921 to 5000 of 5000"),
        ("/nodes?find=cordoned", "1 to 1 of 1<"),
        ("/jobs", "1 to 120 of 5000"),
        ("/jobs?find=build+499", "1 to 11 of 11<"),
    ] {
        let page = page(&cluster, target);
        assert!(page.contains(words), "{target}: {page}");
        assert!(page.len() < 100_000, "{target} has {} bytes", page.len());
    }
}

#[test]
fn a_node_says_that_it_is_drained_and_what_it_is_too_small_for() {
    let mut cluster = cluster();
    add_nodes(&mut cluster, 1);
    cluster.apply(Fleet::parse(&FLEET.replace("demand:", "cpu: 16, demand:")).unwrap(), now());
    cluster.set_admission(&"mac-0000".parse().unwrap(), Admission::Draining, false, now()).unwrap();
    let page = page(&cluster, "/nodes");
    assert!(page.contains("drained") && page.contains("Too small for macos"), "{page}");
}

#[test]
fn each_node_gives_its_own_reason_and_a_silent_one_says_for_how_long() {
    let mut cluster = cluster();
    add_nodes(&mut cluster, 2);
    let reasons = [("mac-0000", "it is locked"), ("mac-0001", "there is none")];
    for (name, detail) in reasons {
        let (name, check) =
            (name.parse().unwrap(), Check::new("keychain", CheckState::Failed, detail));
        let stream = cluster.connect(&name);
        cluster.report(
            &name,
            stream,
            NodeStatus { checks: vec![check], ..NodeStatus::default() },
            now(),
        );
    }
    for (name, detail) in reasons {
        let page = page(&cluster, &format!("/nodes?find={name}"));
        assert!(
            page.contains(&format!("keychain: {detail}")) && !page.contains("Silent"),
            "{page}"
        );
    }

    let after = |seconds| now() + Duration::from_secs(seconds);
    (1..=70).for_each(|second| drop(cluster.reconcile(after(second))));
    let page = page_at(&cluster, &Reader::local(), "/nodes", after(70));
    assert!(page.contains("Silent for 1m10s") && !page.contains("keychain"), "{page}");
}

#[test]
fn a_search_finds_jobs_in_no_pool_but_not_the_echoes_of_ours() {
    let mut cluster = cluster();
    let in_no_pool = |id, job| Job { id: JobId::new(id), labels: [].into(), ..job };
    queue(&mut cluster, [job(1), in_no_pool(2, job(1)), in_no_pool(3, job(3))]);
    let page = page(&cluster, "/jobs?find=build");
    assert_eq!([1, 2, 3].map(|id| page.contains(JobId::new(id).as_str())), [true, false, true]);
}

#[test]
fn rows_show_their_branch_and_a_search_takes_words_from_several_columns() {
    let mut cluster = cluster();
    let on = |id, name: &str, branch: &str| Job {
        name: name.into(),
        branch: Some(branch.into()),
        ..job(id)
    };
    let failed = Job {
        state: JobState::Completed,
        conclusion: Some("failure".into()),
        ..on(3, "shard 3", "main")
    };
    queue(&mut cluster, [on(1, "shard 1", "feature/login"), on(2, "shard 2", "fix-3"), failed]);
    assert!(page(&cluster, "/jobs").contains("feature/login"));
    for (search, found) in [
        ("acme/app+feature/login", [true, false, false]),
        ("shard+3", [false, false, true]),
        ("failed", [false, false, true]),
        ("acme/app+nowhere", [false, false, false]),
    ] {
        let page = page(&cluster, &format!("/jobs?find={search}"));
        assert_eq!([1, 2, 3].map(|id| page.contains(JobId::new(id).as_str())), found, "{search}");
        assert_eq!(page.contains("paste its URL"), !found.contains(&true), "{search}");
    }
}

#[test]
fn a_job_that_its_scale_set_has_not_been_offered_is_listed() {
    let mut cluster = cluster();
    cluster.apply(Fleet::parse(&FLEET.replace(", demand: webhook", "")).unwrap(), now());
    queue(&mut cluster, [job(1), Job { labels: ["linux".parse().unwrap()].into(), ..job(2) }]);
    let page = page(&cluster, "/jobs");
    assert_eq!([1, 2].map(|id| page.contains(JobId::new(id).as_str())), [true, false]);
}

#[test]
fn a_node_is_found_by_a_label_as_the_command_prints_it() {
    let mut cluster = cluster();
    add_nodes(&mut cluster, 2);
    let name = "mac-0001".parse().unwrap();
    let (stream, labels) = (
        cluster.connect(&name),
        [("chip".parse().unwrap(), "m2-pro".parse().unwrap())].into_iter().collect(),
    );
    cluster.report(&name, stream, NodeStatus { labels, ..NodeStatus::default() }, now());
    assert!(page(&cluster, "/nodes?find=chip%3Dm2-pro").contains("1 to 1 of 1<"));
}

#[test]
fn an_image_that_no_node_can_fetch_is_a_fault_with_a_cure() {
    let mut cluster = cluster();
    add_nodes(&mut cluster, 1);
    let failed = ImageReport { state: ImageState::Failed, ..ready_image("xcode".parse().unwrap()) };
    let (name, capacity) =
        ("mac-0000".parse().unwrap(), Resources::of_mac(12, Memory::from_gib(32)));
    let status = NodeStatus { capacity, images: vec![failed], ..NodeStatus::default() };
    let stream = cluster.connect(&name);
    cluster.report(&name, stream, status, now());
    cluster.reconcile(now());
    let page = page(&cluster, "/rollouts");
    assert!(page.contains("badge bad") && page.contains("Cure: "), "{page}");
}

#[test]
fn hosts_says_why_it_has_no_plan() {
    assert!(page(&cluster(), "/hosts").contains("because no scaler is running"));
}

#[test]
fn only_a_page_in_a_session_names_its_reader_and_can_sign_them_out() {
    let who = Credential {
        key: "key".into(),
        name: "ada".parse().unwrap(),
        role: Role::Viewer,
        scope: Scope::Fleet,
        expires: Time::MAX,
        revoked: None,
    };
    let page = |reader| page_at(&cluster(), &reader, "/", now());
    let in_session = page(Reader::in_session(&who));
    assert!(in_session.contains(r#"method="post" action="/logout""#) && in_session.contains("ada"));
    assert!(!page(Reader::of(&who)).contains("/logout"));
}

#[test]
fn a_job_with_no_name_goes_by_its_id() {
    let (mut cluster, id) = (cluster(), JobId::new(1));
    queue(&mut cluster, [Job { name: " ".into(), ..job(1) }]);
    assert!(page(&cluster, "/jobs").contains(&format!(">{id}</a>")));
    assert!(page(&cluster, &format!("/jobs/{id}")).contains(&format!("<title>{id} · ")));
}

#[test]
fn the_forecast_is_drawn_beside_its_node_group() {
    let (mut cluster, name) = (cluster(), "m2".parse::<GroupName>().unwrap());
    let hour = |hour| {
        let at = now() + Duration::from_hours(1) * hour;
        ForecastHour { at, jobs: hour % 24 * 10, hosts: hour % 24 / 3 }
    };
    let forecast = Forecast {
        node_group: name.clone(),
        level: 1.2,
        error: Some(0.15),
        is_limited_by_budget: false,
        hours: (0..48).map(hour).collect(),
    };
    let why = "the forecast".into();
    let group = GroupPlan {
        times: "a scrub took 1h the one time".into(),
        name,
        hosts: 2,
        wanted: 3,
        why,
        min_hosts: 0,
        max_hosts: 9,
    };
    let (groups, forecasts) = (vec![group], vec![forecast]);
    cluster.set_has_scaler(true);
    cluster.set_plan(ScalingPlan { at: now(), groups, forecasts, ..ScalingPlan::default() });

    let page = page(&cluster, "/hosts");
    for words in ["Jobs an hour, from now to 48h ahead, at most 230", "peak 7", "120%", "15% off"] {
        assert!(page.contains(words), "{words}: {page}");
    }
}
