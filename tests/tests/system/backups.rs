//! `backup` and `restore`, with jobs running.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::json;
use tartfleet_model::{access::Role, node::Admission};
use tartfleet_sim::Behaviour;
use tartfleet_store::backup::{pack, unpack};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source};

use crate::{
    members::{denied, member},
    up::Up,
};

async fn on_file(fleet: &Deployment, command: &str, file: &str) -> Result<String, String> {
    fleet.tartfleet(&[command, fleet.path(file).to_str().unwrap()]).await
}

async fn until_busy(fleet: &Deployment, runners: usize) {
    eventually("the jobs are known to be running", async || {
        let live = fleet.admin.runners(false).await.unwrap_or_default();
        live.iter().filter(|view| view.runner.took_job()).count() == runners
    })
    .await;
}

#[tokio::test]
async fn an_old_backup_brings_back_the_fleet_and_undoes_nothing_that_is_alive_or_revoked() {
    let mut fleet = Deployment::with_pool("max_runners: 7, idle_timeout: 2s", 1).await;
    let leaver = member(&fleet, Role::Admin, "leaver").await;
    let old = fleet.start_endless_job().await;
    on_file(&fleet, "backup", "old").await.unwrap();
    assert_eq!(fs::metadata(fleet.path("old")).unwrap().permissions().mode() & 0o777, 0o600);

    fleet.tartfleet(&["revoke", "leaver"]).await.unwrap();
    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    fleet.apply_pool("max_runners: 9, idle_timeout: 2s").await;
    fleet.add_node(Behaviour::default()).await;
    let new = fleet.start_endless_job().await;
    let file = fleet.path("old").display().to_string();
    let preview = fleet.tartfleet(&["restore", "--dry-run", &file]).await.unwrap();
    assert_eq!(fleet.get("pools").await[0]["max_runners"], 9);
    for said in [preview, on_file(&fleet, "restore", "old").await.unwrap()] {
        let changed = said.lines().filter(|line| line.starts_with(['-', '+']));
        let changed = Vec::from_iter(changed.map(|line| line.replace(' ', "")));
        assert_eq!(changed, ["-max_runners:9", "+max_runners:7"], "{said}");
    }

    assert_eq!(fleet.get("pools").await[0]["max_runners"], 7);
    assert!(denied(leaver.pools().await));
    let audit = fleet.tartfleet(&["get", "audit"]).await.unwrap();
    assert!(
        audit.contains("revoke leaver") && audit.contains("restore: change pool macos"),
        "{audit}"
    );
    until_busy(&fleet, 2).await;
    fleet.run_job().await;
    [old, new].into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
}

async fn a_lost_etcd_is_restored_while_a_node_that_the_backup_lacks_runs_a_job(source: Source) {
    let mut fleet = Deployment::on(source, "idle_timeout: 2s", 1).await;
    let old = fleet.start_endless_job().await;
    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    on_file(&fleet, "backup", "old").await.unwrap();
    fleet.add_node(Behaviour::default()).await;
    let new = fleet.start_endless_job().await;

    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    let everything = json!({"key": "AA==", "range_end": "AA=="});
    fleet.etcd.call("kv/deleterange", everything).await.unwrap();
    fleet.restart_controller();
    until_busy(&fleet, 2).await;
    assert!(fleet.get("pools").await.is_empty());
    on_file(&fleet, "restore", "old").await.unwrap();

    let nodes = fleet.admin.nodes().await.unwrap();
    let admissions: Vec<_> = nodes.iter().map(|view| view.node.admission).collect();
    assert_eq!(admissions, [Admission::Cordoned, Admission::Open]);
    let audit = fleet.admin.audit_log().await.unwrap();
    assert!(audit.len() > 3 && audit.is_sorted_by_key(|entry| entry.at), "{audit:?}");
    let restore = "restore: change github; add pool macos; take node mac-1 out of service again";
    assert_eq!(audit.last().unwrap().action, restore);
    fleet.run_job().await;
    [old, new].into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
}

on_every_source!(a_lost_etcd_is_restored_while_a_node_that_the_backup_lacks_runs_a_job);

#[tokio::test]
async fn a_backup_moves_between_the_two_stores_along_with_its_ca() {
    let fleet = Deployment::new().await;
    let stranger = Up::new(&fleet.github);
    let _running = stranger.start().await;
    stranger.tartfleet(&["backup", fleet.path("other").to_str().unwrap()]).await.unwrap();
    assert!(on_file(&fleet, "restore", "other").await.unwrap_err().contains("another CA"));

    let up = Up::new(&fleet.github);
    fs::create_dir_all(up.path("data/ca")).unwrap();
    for file in fs::read_dir(fleet.path("data/ca")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), up.path("data/ca").join(file.file_name())).unwrap();
    }
    let _running = up.start().await;
    up.tartfleet(&["backup", "from-file"]).await.unwrap();
    fs::copy(up.path("from-file"), fleet.path("from-file")).unwrap();
    let refusal = on_file(&fleet, "restore", "from-file").await.unwrap_err();
    assert!(refusal.contains("needs a secret"), "{refusal}");
    fleet.write_secret("token", "any");
    on_file(&fleet, "restore", "from-file").await.unwrap();
    assert_eq!(fleet.get("pools").await[0]["name"], "at-home");

    fleet.apply_pool("").await;
    on_file(&fleet, "backup", "from-etcd").await.unwrap();
    fs::write(up.path("github-token"), "any").unwrap();
    up.tartfleet(&["restore", fleet.path("from-etcd").to_str().unwrap()]).await.unwrap();
    assert!(up.tartfleet(&["get", "pools"]).await.unwrap().contains("macos"));
}

#[tokio::test]
async fn a_damaged_or_newer_backup_is_refused_and_changes_nothing() {
    let fleet = Deployment::with_pool("max_runners: 7", 0).await;
    let good = fleet.admin.backup().await.unwrap();
    fleet.apply_pool("max_runners: 9").await;
    let text = String::from_utf8(good.clone()).unwrap();
    let with_row =
        |value: &str| pack(unpack(&good).unwrap().into_iter().chain([("x".into(), value.into())]));
    let last_line = text.trim_end().rfind('\n').unwrap() + 1;
    for (file, cause) in [
        (Vec::new(), "not a tartfleet backup"),
        (good[..good.len() / 2].into(), "cut short"),
        (good[..last_line].into(), "cut short"),
        (text.replace(r#""max_runners":7"#, r#""max_runners":8"#).into(), "damaged"),
        (text.replacen("backup 1", "backup 2", 1).into(), "has format 2"),
        (with_row(r#"{"format":3,"record":{}}"#), "cannot read x in the backup: it has format 3"),
        (with_row(r#"{"format":1,"record":{"quota":1}}"#), r#"a "quota" record"#),
    ] {
        fs::write(fleet.path("bad"), &file).unwrap();
        let by_command = on_file(&fleet, "restore", "bad").await.unwrap_err();
        let by_controller = fleet.admin.restore(file.into(), false).await.unwrap_err().to_string();
        assert!(by_command.contains(cause), "{by_command}");
        assert!(by_controller.contains(cause), "{by_controller}");
    }
    assert_eq!(fleet.get("pools").await[0]["max_runners"], 9);
}

#[tokio::test]
async fn a_backup_replaces_only_a_backup() {
    let fleet = Deployment::with_pool("", 0).await;
    let back_up =
        async |name| fleet.tartfleet(&["backup", fleet.path(name).to_str().unwrap()]).await;
    assert!(back_up("fleet.yaml").await.unwrap_err().contains("is not a backup"));
    back_up("nightly").await.unwrap();
    back_up("nightly").await.unwrap();
}
