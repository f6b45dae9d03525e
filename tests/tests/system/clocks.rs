//! `tartfleet up`, which is a controller and a node, on a machine whose system time is wrong.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal;
use tartfleet_model::base::CheckState;
use tartfleet_service::{Daemon, files::write_private};
use tartfleet_sim::{JobSpec, Mac};
use tartfleet_tests::eventually;

use crate::{
    members::denied,
    up::{Up, assert_all_ran, github, start_endless_job},
};

/// `offset` is as in `+400d`.
fn set_time(up: &Up, offset: &str) {
    write_private(&up.path("offset"), format!("{offset}\n")).unwrap();
}

async fn start_at(up: &Up, mac: &Mac, offset: &str) -> Daemon {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let library =
        folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    let variables = [
        ("LD_PRELOAD", library.expect("libfaketime is missing")),
        ("FAKETIME_TIMESTAMP_FILE", up.path("offset")),
        ("FAKETIME_NO_CACHE", PathBuf::from("1")),
        ("FAKETIME_DONT_FAKE_MONOTONIC", PathBuf::from("1")),
    ];
    set_time(up, offset);
    up.spawn(up.up_on(mac).envs(variables).arg("--heartbeat-interval=2s")).await
}

async fn until_status_says(up: &Up, words: &str) {
    eventually(words, async || {
        up.tartfleet(&["status"]).await.is_ok_and(|text| text.contains(words))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs libfaketime; .ci/run runs it"]
async fn a_step_either_way_ends_no_job_and_lifts_no_revocation() {
    let github = github().await;
    let (up, mac) = Up::with_mac(&github, "warm: 0, job_timeout: 1h");
    let _running = start_at(&up, &mac, "+0").await;
    let leaver = up.join_admin("leaver").await;
    up.tartfleet(&["revoke", "leaver"]).await.unwrap();
    let running = [start_endless_job(&github).await, start_endless_job(&github).await];
    github.queue(JobSpec::new(["macos"]));

    for (offset, way) in [("+400d", "ahead"), ("-400d", "behind")] {
        set_time(&up, offset);
        until_status_says(&up, "system time has moved by").await;
        eventually("the node has seen it", async || {
            let status = up.admin().nodes().await.unwrap().remove(0).status.unwrap_or_default();
            status
                .checks
                .iter()
                .any(|check| check.state == CheckState::Warning && check.detail.contains(way))
        })
        .await;
    }
    set_time(&up, "+0");
    assert!(denied(leaver.pools().await));
    assert_eq!(up.admin().jobs(false).await.unwrap().len(), 3);
    running.into_iter().for_each(|job| github.release(job).unwrap());
    assert_all_ran(&github).await;
    until_status_says(&up, "No problems.").await;
    mac.power_off().unwrap();
}

#[tokio::test]
#[ignore = "needs libfaketime; .ci/run runs it"]
async fn a_start_at_a_wrong_time_does_no_harm_and_is_mended_with_the_clock() {
    let github = github().await;
    let (up, mac) = Up::with_mac(&github, "warm: 0, job_timeout: 1h");
    let mut daemon = start_at(&up, &mac, "+0").await;
    let leaver = up.join_admin("leaver").await;
    up.tartfleet(&["revoke", "leaver"]).await.unwrap();
    let job = start_endless_job(&github).await;

    for offset in ["+400d", "-400d"] {
        daemon.stop(Signal::SIGTERM).await.unwrap();
        daemon = start_at(&up, &mac, offset).await;
        for words in ["listening for jobs", "connected to the controller"] {
            eventually(words, async || daemon.logs().contains(words)).await;
        }
        set_time(&up, "+0");
        eventually("it starts again", async || {
            daemon.logs().matches("tartfleet is up").count() == 2
        })
        .await;
        until_status_says(&up, "No problems.").await;
        eventually("she is still locked out", async || denied(leaver.pools().await)).await;
    }
    github.queue(JobSpec::new(["macos"]));
    github.release(job).unwrap();
    assert_all_ran(&github).await;
    mac.power_off().unwrap();
}
