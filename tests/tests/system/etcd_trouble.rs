//! etcd with a member lost, down, slow, compacted and full, and with its login changed.

use std::{fs, time::Duration};

use etcd_client::{AlarmAction, AlarmType};
use futures::future::join_all;
use serde_json::json;
use tartfleet_sim::{
    JobSpec,
    github::{Hook, JobState, Settings},
};
use tartfleet_tests::{
    Deployment, ETCD_PASSWORD, Fault, Layout, Part, Process, Replicated, SECRET, Source,
    eventually, program, run,
};

use crate::failover::{forgiving, post_job};

/// Posts a webhook to a controller that is well, and returns whether it was acknowledged.
async fn acknowledges(fleet: &Replicated, id: u64) -> bool {
    let well = fleet.controllers.iter().position(|process| process.fault.is_none()).unwrap();
    post_job(&fleet.webhook_urls[well], id, "by-webhook").await == 200
}

#[tokio::test(flavor = "multi_thread")]
async fn losing_one_member_costs_no_term_and_no_webhook() {
    let mut fleet = Replicated::start(forgiving()).await;
    let terms = |fleet: &Replicated| fleet.controllers.iter().map(Process::terms).sum::<usize>();
    let before = terms(&fleet);
    // Whichever member the leader uses, and whichever leads etcd, is struck in its turn.
    for (member, fault) in [Fault::Pause, Fault::Partition, Fault::Kill].into_iter().enumerate() {
        fleet.strike(Part::Etcd, member, fault);
        assert!(acknowledges(&fleet, 9000 + member as u64).await, "{fault:?}");
        fleet.run_job(Source::GITHUB_COM).await;
        // Before 3.5.13, a leader of etcd that wakes revokes the leases that it has not seen renewed.
        fleet.strike(Part::Etcd, member, Fault::Kill);
        fleet.etcd.members[member].cable.mend();
        fleet.etcd.members[member].recover().await;
        fleet.etcd.root(member).await;
    }
    fleet.assert_all_ran().await;
    assert_eq!(terms(&fleet), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_etcd_down_jobs_finish_and_status_says_so_though_none_leads() {
    let mut fleet = Replicated::start(forgiving()).await;
    let running = fleet.start_endless_job(Source::GITHUB_COM).await;
    assert!(acknowledges(&fleet, 9001).await);
    (0..3).for_each(|member| fleet.strike(Part::Etcd, member, Fault::Kill));
    for source in [Source::Webhooks, Source::GITHUB_COM] {
        fleet.github.queue(Replicated::job(source));
    }
    assert!(!acknowledges(&fleet, 9002).await);
    fleet.status_says("no controller is serving").await;
    fleet.status_says("the store is unavailable: etcd at https://127.0.0.1").await;
    fleet.github.release(running).unwrap();
    fleet.until_job(running, JobState::Completed).await;

    for member in &mut fleet.etcd.members {
        member.recover().await;
    }
    fleet.assert_all_ran().await;
    fleet.tartfleet(&["why", "9001"]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_etcd_is_reported_and_jobs_still_run() {
    let fleet = Replicated::start(forgiving()).await;
    fleet.etcd.members.iter().for_each(|process| process.cable.slow(Duration::from_millis(200)));
    let job = fleet.github.queue(Replicated::job(Source::Webhooks));
    let writing = async {
        for id in 9000.. {
            acknowledges(&fleet, id).await;
        }
    };
    tokio::select! {
        () = fleet.status_says("the store is slow") => {}
        () = writing => {}
    }
    fleet.until_job(job, JobState::Completed).await;
    fleet.etcd.members.iter().for_each(|process| process.cable.mend());
    fleet.assert_all_ran().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_after_a_compaction_and_a_new_password() {
    let mut fleet = Replicated::start(forgiving()).await;
    let mut root = fleet.etcd.root(0).await;
    let revision = root.put("another's", "key", None).await.unwrap().header().unwrap().revision();
    root.compact(revision, None).await.unwrap();
    root.user_change_password("tartfleet", "a new password").await.unwrap();
    fleet.status_says("authentication failed").await;

    fs::write(fleet.path("etcd/password"), "a new password\n").unwrap();
    fleet.run_job(Source::Webhooks).await;
    let leader = fleet.active(Part::Controller).await;
    fleet.strike(Part::Controller, leader, Fault::Stop);
    fleet.run_job(Source::GITHUB_COM).await;
    fleet.assert_all_ran().await;
    for logs in fleet.controllers.iter().map(Process::logs) {
        assert!(!logs.contains(ETCD_PASSWORD) && !logs.contains("a new password"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_etcd_is_freed_once_the_user_may_even_though_none_leads() {
    let etcd_flags = &["--quota-backend-bytes=4000000"];
    let mut fleet = Replicated::start(Layout { etcd_flags, ..forgiving() }).await;
    let running = fleet.start_endless_job(Source::Webhooks).await;
    let mut root = fleet.etcd.root(0).await;
    eventually("old revisions fill etcd", async || {
        root.put("another's", vec![0; 200_000], None).await.ok();
        !root.alarm(AlarmAction::Get, AlarmType::None, None).await.unwrap().alarms().is_empty()
    })
    .await;
    fleet.github.queue(Replicated::job(Source::GITHUB_COM));
    assert!(!acknowledges(&fleet, 9001).await);
    fleet.status_says("etcd is out of space, and this controller cannot free any").await;
    let leader = fleet.active(Part::Controller).await;
    fleet.strike(Part::Controller, leader, Fault::Kill);
    fleet.status_says("etcdctl alarm disarm").await;
    fleet.github.release(running).unwrap();
    fleet.until_job(running, JobState::Completed).await;

    fleet.etcd.root(0).await.user_grant_role("tartfleet", "root").await.unwrap();
    fleet.assert_all_ran().await;
}

/// The jobs that come and go together.
const BATCH: u64 = 40;

/// Scaled down: the history is capped at 64 KiB in place of 32 MiB, and compacted five times a second.
async fn assert_size_stays_flat(source: Source, batch: impl AsyncFn(&Deployment, u64)) {
    let flags = ["--history-kib=64", "--etcd-compact-interval=200ms"];
    let settings = Settings { calls_per_hour: 1_000_000, ..Settings::default() };
    let fleet = Deployment::start(source, settings, &flags).await.and("", 0).await;
    // Each source is measured alone.
    let _webhooks = fleet.github.capture_webhooks(Hook::signed(SECRET));
    let load = async |batches: std::ops::Range<u64>| {
        for number in batches {
            batch(&fleet, number).await;
        }
    };
    let in_use = async || -> u64 {
        // etcd works the figure out when it writes.
        fleet.etcd.call("kv/put", json!({"key": "AA=="})).await.unwrap();
        let status = fleet.etcd.call("maintenance/status", json!({})).await.unwrap();
        status["dbSizeInUse"].as_str().unwrap().parse().unwrap()
    };
    load(0..10).await;
    let early = in_use().await;
    load(10..100).await;
    eventually("ten times the jobs take no more room", async || in_use().await <= early * 3 / 2)
        .await;
    println!("{source:?}: {early} bytes after 400 jobs, and {} after 4,000", in_use().await);
    let remembered = fleet.admin.jobs(true).await.unwrap().len();
    assert!((1..400).contains(&remembered), "the history holds {remembered} jobs");
}

#[tokio::test(flavor = "multi_thread")]
async fn sustained_load_by_webhook_leaves_the_size_of_etcd_flat() {
    assert_size_stays_flat(Source::Webhooks, async |fleet, batch| {
        let posts = (1..=BATCH).map(|n| post_job(&fleet.webhook_url, batch * BATCH + n, "macos"));
        assert_eq!(join_all(posts).await, [200; BATCH as usize]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sustained_load_on_a_scale_set_leaves_the_size_of_etcd_flat() {
    assert_size_stays_flat(Source::GITHUB_COM, async |fleet, batch| {
        let live = async || {
            let jobs = fleet.admin.jobs(false).await.unwrap();
            jobs.iter().filter(|job| job.completed_at.is_none()).count()
        };
        // A job that is named like one just cancelled would take over its record.
        let job = |n| JobSpec { name: format!("{batch}.{n}"), ..JobSpec::new(["macos"]) };
        let jobs: Vec<_> = (0..BATCH).map(|n| fleet.github.queue(job(n))).collect();
        eventually("each job is recorded", async || live().await == jobs.len()).await;
        jobs.into_iter().for_each(|job| fleet.github.cancel(job).unwrap());
        eventually("each job has ended", async || live().await == 0).await;
    })
    .await;
}

#[tokio::test]
async fn flags_for_etcd_that_cannot_work_are_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let controller = async |arguments: &str| {
        let mut command = program("tartfleet-controller");
        run(command.current_dir(&folder).arg("--data-dir=.").args(arguments.split(' '))).await
    };
    controller("init").await.unwrap();
    fs::write(folder.path().join("text"), "not a certificate").unwrap();
    for (flags, words) in [
        ("https://127.0.0.1:1", "needs --etcd-ca"),
        ("http://127.0.0.1:1 --etcd-ca=text", "must start with https://"),
        ("https://127.0.0.1:1 --etcd-ca=text", "text is not in PEM form"),
        ("https://127.0.0.1:1 --etcd-ca=missing", "cannot read missing"),
        ("http://127.0.0.1:1 --etcd-user=me --etcd-password-file=text", "--etcd-ca"),
        ("http://me:secret@127.0.0.1:1", "use --etcd-password-file"),
    ] {
        let error = controller(&format!("run --etcd {flags}")).await.unwrap_err();
        assert!(error.contains(words), "{flags}: {error}");
    }
}
