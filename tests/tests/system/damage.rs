//! A damaged `store.redb`, the backups that `up` keeps against that, and a full disk.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use tartfleet_store::{Error, FileStore, Row, Store, rewrite};
use tartfleet_tests::{eventually, program, run};

use crate::{
    members::denied,
    up::{Up, github},
};

const PAGE: usize = 4096;

async fn rows_of(path: &Path) -> anyhow::Result<Vec<Row>> {
    Ok(FileStore::open(path)?.lead("").await?.list().await?)
}

#[tokio::test]
async fn a_damaged_file_is_refused_or_read_rightly() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bad) = (folder.path().join("store"), folder.path().join("bad"));
    let store = FileStore::open(&path).unwrap();
    for round in 0..4 {
        let term = store.lead("").await.unwrap();
        let write =
            |key| (format!("{round}/{key}"), Some(format!("revoked {key} ").repeat(40).into()));
        rewrite::commit(&*term, (0..20).map(write).collect()).await.unwrap();
        term.resign().await;
    }
    let as_killed = fs::read(&path).unwrap();
    drop(store);
    let (as_closed, rows) = (fs::read(&path).unwrap(), rows_of(&path).await.unwrap());

    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for good in [as_killed, as_closed] {
        let used = (0..good.len()).step_by(PAGE).filter(|&at| good[at..at + PAGE] != [0; PAGE]);
        for (at, kind) in used.flat_map(|at| (0..3).map(move |kind| (at, kind))) {
            let mut bytes = good.clone();
            match kind {
                0 => bytes[at..at + PAGE].fill(0),
                1 => bytes[at + rng.usize(..300)] ^= 1 << rng.u8(..8),
                _ => bytes.truncate(at),
            }
            fs::write(&bad, bytes).unwrap();
            match rows_of(&bad).await {
                Ok(read) => assert!(read == rows, "damage {kind} at {at} was read wrongly"),
                Err(error) => {
                    assert!(matches!(error.downcast_ref(), Some(Error::Damaged(_))), "{error:#}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 50, "{refused}");
}

#[tokio::test]
async fn up_names_a_damaged_store_and_the_backup_that_mends_it() {
    let github = github().await;
    let up = Up::new(&github);
    let mut daemon = up.start().await;
    let leaver = up.join_admin("leaver").await;
    up.tartfleet(&["revoke", "leaver"]).await.unwrap();
    daemon.stop(Signal::SIGTERM).await.unwrap();
    daemon = up.start().await;
    let backups =
        || fs::read_dir(up.path("data/backups")).unwrap().map(|entry| entry.unwrap().path());
    let has_it =
        |path: &Path| fs::read_to_string(path).is_ok_and(|text| text.contains("revoke leaver"));
    eventually("a backup has the revocation", async || {
        backups().any(|backup| backup.extension().is_some() && has_it(&backup))
    })
    .await;
    daemon.stop(Signal::SIGTERM).await.unwrap();

    let mut bytes = fs::read(up.path("data/store.redb")).unwrap();
    for at in Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"revoked"))) {
        bytes[at] ^= 1;
    }
    fs::write(up.path("data/store.redb"), bytes).unwrap();
    let refusal = run(&mut up.up(program("tartfleet"))).await.unwrap_err();
    assert!(
        refusal.contains("store.redb is damaged") && !refusal.contains("panicked"),
        "{refusal}"
    );
    let restore =
        refusal.split('`').find_map(|part| part.strip_prefix("tartfleet restore ")).unwrap();

    fs::rename(up.path("data/store.redb"), up.path("damaged")).unwrap();
    assert!(restore.contains(".kept.backup"), "no later backup may push it out: {restore}");
    let _running = up.start().await;
    let is_unrestored = async || up.tartfleet(&["status"]).await.unwrap().contains("store is new");
    eventually("`status` asks for a restore", is_unrestored).await;
    up.tartfleet(&Vec::from_iter(["restore"].into_iter().chain(restore.split(' ')))).await.unwrap();
    eventually("she is locked out", async || denied(leaver.pools().await)).await;
    assert!(!is_unrestored().await);
}

/// A limit on the size of files stands in for a full disk, as it needs no privileges.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_full_disk_up_deletes_the_vm_of_a_job_that_has_ended_and_then_starts() {
    use tartfleet_service::Daemon;
    use tokio::process::Command;

    use crate::up::{assert_all_ran, start_endless_job};

    let github = github().await;
    let (up, mac) = Up::with_mac(&github, "warm: 0");
    let mut daemon = up.start_on(&mac).await;
    let job = start_endless_job(&github).await;
    daemon.stop(Signal::SIGTERM).await.unwrap();
    github.release(job).unwrap();
    assert_all_ran(&github).await;

    let (usual, mut limited) = (up.up_on(&mac), Command::new("/bin/sh"));
    let usual = usual.as_std();
    limited.env_clear().envs(usual.get_envs().map(|(key, value)| (key, value.unwrap())));
    limited
        .current_dir(up.path(""))
        .args(["-c", r#"trap '' XFSZ; ulimit -S -f 1000; exec "$0" "$@""#]);
    limited.arg(usual.get_program()).args(usual.get_args());
    daemon = Daemon::spawn(&mut limited, up.path("log")).unwrap();
    eventually("the VM is deleted", async || mac.vms().unwrap().is_empty()).await;
    assert!(daemon.logs().contains("is full") && !daemon.logs().contains("tartfleet is up"));

    let id = daemon.id().unwrap().to_string();
    run(Command::new("prlimit").args(["--pid", &id, "--fsize=unlimited:"])).await.unwrap();
    github.queue(tartfleet_sim::JobSpec::new(["macos"]));
    assert_all_ran(&github).await;
    mac.power_off().unwrap();
}
