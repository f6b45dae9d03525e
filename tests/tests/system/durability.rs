//! The one-file store under `tartfleet up`: killed, out of room, and from a newer release.

use std::{collections::BTreeSet, fs, sync::Mutex, time::Duration};

use nix::sys::signal::Signal;
use tartfleet_model::access::Role;
use tartfleet_sim::{GitHub, github::Settings};
use tartfleet_store::{FileStore, Store, rewrite};
use tartfleet_tests::{eventually, program, run};

use crate::up::Up;

const HOUR: Duration = Duration::from_hours(1);

/// Tokens serve as writes, each told from the others by its number of uses.
async fn stored_tokens(up: &Up) -> BTreeSet<u32> {
    up.admin().tokens().await.unwrap().iter().map(|token| token.uses_left).collect()
}

#[tokio::test]
async fn every_acknowledged_write_survives_a_kill() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let (up, acknowledged) = (Up::new(&github), Mutex::new(BTreeSet::new()));
    for round in 1..=20 {
        let mut daemon = up.start().await;
        assert!(stored_tokens(&up).await.is_superset(&acknowledged.lock().unwrap()));
        let (admin, goal) = (up.admin(), acknowledged.lock().unwrap().len() + round as usize);
        // The other writers are in the middle of theirs when one of them kills it.
        let write = async |writer: u32| {
            for serial in (round * 10_000 + writer..).step_by(4) {
                let Ok(_) = admin.create_token(Role::Node, HOUR, serial).await else { break };
                let mut acknowledged = acknowledged.lock().unwrap();
                acknowledged.insert(serial);
                if acknowledged.len() >= goal {
                    daemon.signal(Signal::SIGKILL).unwrap();
                }
            }
        };
        futures::future::join_all((0..4).map(write)).await;
        daemon.wait().await.unwrap();
    }
    let _running = up.start().await;
    assert!(stored_tokens(&up).await.is_superset(&acknowledged.lock().unwrap()));
}

/// A limit on the size of files stands in for a full disk, as it needs no privileges.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_store_that_cannot_be_written_says_so_and_resumes_when_it_can() {
    use tokio::process::Command;

    let github = GitHub::start(Settings::default()).await.unwrap();
    let (up, tartfleet) = (Up::new(&github), program("tartfleet"));
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().envs(tartfleet.as_std().get_envs().map(|(key, value)| (key, value.unwrap())));
    shell.args(["-c", r#"echo $$ >pid; trap '' XFSZ; exec "$0" "$@""#]);
    shell.arg(tartfleet.as_std().get_program());
    let mut daemon = up.start_as(shell).await;
    let limit = async |bytes: &str| {
        let pid = fs::read_to_string(up.path("pid")).unwrap();
        let flags = ["--pid", pid.trim(), &format!("--fsize={bytes}:")];
        run(Command::new("prlimit").args(flags)).await.unwrap();
    };
    let admin = up.admin();
    admin.create_token(Role::Node, HOUR, 11).await.unwrap();

    limit("4096").await;
    assert!(admin.create_token(Role::Node, HOUR, 12).await.is_err(), "it was acknowledged");
    let status = up.tartfleet(&["status"]).await.unwrap();
    assert!(status.contains("store.redb") && status.contains("File too large"), "{status}");
    let second = run(&mut up.up(program("tartfleet"))).await.unwrap_err();
    assert!(second.contains("another process is using it"), "{second}");

    limit("unlimited").await;
    admin.create_token(Role::Node, HOUR, 13).await.unwrap();
    assert!(!up.tartfleet(&["status"]).await.unwrap().contains("store.redb"));
    daemon.stop(Signal::SIGKILL).await.unwrap();
    let _running = up.start().await;
    assert!(stored_tokens(&up).await.is_superset(&[11, 13].into()));
}

#[tokio::test]
async fn a_store_from_a_newer_release_is_refused() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    for (record, cause) in [
        (r#"{"format":3,"record":{}}"#, "it has format 3, and this release reads up to 2; upgrade"),
        (r#"{"format":1,"record":{"quota":1}}"#, "only a newer release knows; upgrade"),
    ] {
        let up = Up::new(&github);
        fs::create_dir(up.path("data")).unwrap();
        let term = FileStore::open(&up.path("data/store.redb")).unwrap().lead("").await.unwrap();
        rewrite::commit(&*term, vec![("x".into(), Some(record.into()))]).await.unwrap();
        drop(term);
        let refusal = run(&mut up.up(program("tartfleet"))).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn the_members_inside_up_leave_no_credentials_and_cannot_be_revoked() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let up = Up::new(&github);
    for _ in 0..2 {
        let mut daemon = up.start().await;
        eventually("it schedules", async || daemon.logs().contains("is the active one")).await;
        assert!(up.tartfleet(&["revoke", "up"]).await.unwrap_err().contains("no credentials"));
        let listed = up.admin().credentials().await.unwrap();
        assert_eq!(
            Vec::from_iter(listed.iter().map(|credential| credential.name.as_str())),
            ["admin"]
        );
        assert!(daemon.stop(Signal::SIGTERM).await.unwrap().success());
    }
}
