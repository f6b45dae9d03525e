//! Fleets near and past what a store takes.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use tartfleet_core::Record;
use tartfleet_model::fleet::Fleet;
use tartfleet_store::{
    Store, Transaction,
    backup::{pack, unpack},
    rewrite,
    writes::batches,
};
use tartfleet_tests::{Deployment, Etcd};

use crate::stores::connect;

/// The pool `macos` and so many more, which all share a script of so many bytes.
fn sharing(fleet: &Deployment, pools: usize, script_bytes: usize) -> String {
    let (github, keys, script) = (fleet.github_keys(), fleet.pool_keys(), "#".repeat(script_bytes));
    let others = (1..pools).map(|n| format!("- {{name: p{n}, {keys}, before_job: *script}}\n"));
    format!(
        "github: {{{github}}}\npools:\n- {{name: macos, {keys}, before_job: &script '{script}'}}\n{}",
        String::from_iter(others)
    )
}

/// A record as release 0.1.0 wrote it, whatever its size.
fn unpacked(fleet: &Fleet) -> Vec<u8> {
    json!({"format": 1, "record": {"fleet": fleet}}).to_string().into()
}

async fn restart(fleet: &mut Deployment) {
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
}

#[tokio::test]
async fn pools_that_share_a_script_are_stored_backed_up_and_restored() {
    let mut fleet = Deployment::with_pool("", 1).await;
    for (pools, script_bytes) in [(40, 50_000), (500, 4000)] {
        fleet.apply(&sharing(&fleet, pools, script_bytes)).await.unwrap();
        let backup = fleet.admin.backup().await.unwrap();
        fleet.apply_pool("").await;
        fleet.admin.restore(backup.into(), false).await.unwrap();
        restart(&mut fleet).await;
        assert_eq!(fleet.admin.pools().await.unwrap().len(), pools);
        fleet.run_job().await;
    }
    let audit = fleet.tartfleet(&["get", "audit"]).await.unwrap();
    assert!(audit.contains("remove pool p499"), "the audit log names every change");
}

#[tokio::test]
async fn a_fleet_that_no_store_takes_is_refused_by_check_apply_and_restore() {
    let fleet = Deployment::with_pool("", 1).await;
    let pools = String::from_iter((0..9000).map(|n| format!("- {{name: p{n}, image: x}}\n")));
    let refusal =
        fleet.apply(&format!("github: {{{}}}\npools:\n{pools}", fleet.github_keys())).await;
    let file = fleet.path("fleet.yaml").display().to_string();
    assert!(refusal.as_ref().unwrap_err().contains("the limit is 1000 KiB"), "{refusal:?}");
    assert_eq!(fleet.tartfleet(&["check", "-f", &file]).await, refusal);

    let mut large = Fleet::parse(&sharing(&fleet, 40, 1)).unwrap();
    large
        .pools
        .iter_mut()
        .for_each(|pool| pool.before_job = Some(pool.name.as_str().repeat(30_000)));
    let rows = unpack(&fleet.admin.backup().await.unwrap()).unwrap().into_iter();
    let rows = rows
        .map(|(key, value)| if key == "fleet" { (key, unpacked(&large)) } else { (key, value) });
    fs::write(fleet.path("backup"), pack(rows)).unwrap();
    let refusal = fleet.tartfleet(&["restore", fleet.path("backup").to_str().unwrap()]).await;
    assert!(refusal.unwrap_err().contains("nothing was restored: its fleet is too large"));
    fleet.run_job().await;
    fleet.status_says("No problems.").await;
}

#[tokio::test]
async fn an_etcd_with_lower_limits_refuses_a_large_fleet_and_takes_all_else() {
    let mut fleet = Deployment::new().await;
    fleet.etcd.kill().await;
    fleet.etcd.start_with(&["--max-request-bytes=100000", "--max-txn-ops=4"]).await;
    restart(&mut fleet).await;
    let fleet = fleet.and("", 1).await;
    let refusal = fleet.apply(&sharing(&fleet, 1, 150_000)).await.unwrap_err();
    assert!(refusal.contains("--max-request-bytes"), "{refusal}");
    fleet.apply(&sharing(&fleet, 20, 10)).await.unwrap();
    fleet.run_job().await;
    fleet.status_says("No problems.").await;
}

#[tokio::test]
async fn a_write_that_the_store_will_never_take_fails_alone() {
    let mut etcd = Etcd::new().await;
    etcd.kill().await;
    etcd.start_with(&["--max-request-bytes=100000"]).await;
    let term = connect(&etcd, "/test").await.lead("a").await.unwrap();
    let sizes = [("a", 1), ("past etcd's", 200_000), ("b", 1), ("past ours", 2 << 20), ("c", 1)];
    let writes = sizes.map(|(key, size)| (key.to_owned(), Some(vec![b'x'; size])));
    let refusals = rewrite::commit(&*term, writes.into()).await.unwrap();
    assert_eq!(
        Vec::from_iter(refusals.iter().map(|refusal| &refusal.0)),
        ["past etcd's", "past ours"]
    );
    assert_eq!(
        Vec::from_iter(term.list().await.unwrap().into_iter().map(|row| row.0)),
        ["a", "b", "c"]
    );
}

#[tokio::test]
async fn a_cluster_that_the_first_release_left_in_a_restore_comes_back() {
    let mut fleet = Deployment::with_pool("", 0).await;
    let large = Fleet::parse(&sharing(&fleet, 40, 50_000)).unwrap();
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    let term = connect(&fleet.etcd, "/tartfleet").await.lead("a").await.unwrap();
    let key = Record::Fleet(large.clone()).key().to_string();
    for (number, batch) in (1..).zip(batches(rewrite::stage([(key, Some(unpacked(&large)))]))) {
        term.commit(&Transaction { number, writes: batch.into_iter().collect() }).await.unwrap();
    }
    term.resign().await;
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    assert_eq!(fleet.admin.pools().await.unwrap().len(), 40);
}
