//! Runs jobs on a released version, on each store, and replaces every program in turn with this
//! one's. It fails if a job is disturbed or a record is lost.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod site;

use std::{collections::BTreeSet, path::PathBuf};

use clap::Parser;
use tartfleet_core::Record;
use tartfleet_sim::{
    aws::{Aws, GroupSpec, Settings},
    github::JobState,
};
use tartfleet_store::backup::unpack;
use tartfleet_tests::{Etcd, PATIENCE, eventually};

use crate::site::{
    Site,
    Version::{self, *},
};

#[derive(Parser)]
struct Cli {
    /// The folder with the released programs
    released: PathBuf,
}

const NODE_GROUP: &str = "node_groups: [{name: m2, cpu: 12, memory: 32GiB, min_hosts: 1, \
    max_hosts: 1, price_per_hour: 1.5, ec2: {region: us-east-1, auto_scaling_group: macs}}]";

#[tokio::main]
async fn main() {
    let released = std::path::absolute(Cli::parse().released).unwrap();
    on_one_file(Site::new(released.clone(), "").await).await;
    on_etcd(Site::new(released, NODE_GROUP).await).await;
}

async fn on_one_file(mut site: Site) {
    let flags = [&["up", "--config=fleet.yaml"][..], &site.listeners()].concat().join(" ");
    let flags = format!("{flags} {}", site.add_mac("data"));
    site.start("up", "tartfleet", "data", &flags, &[]).await;
    site.join_node("mac-1").await;
    site.join_node("mac-2").await;
    upgrade(site, "one file", &["up", "mac-1", "mac-2"]).await;
}

async fn on_etcd(mut site: Site) {
    let (etcd, aws) = (Etcd::new().await, Aws::start(Settings::instant()).await.unwrap());
    aws.add_group("us-east-1", "macs", GroupSpec::default());
    site.run(Released, "tartfleet-controller", "data", "init").await.unwrap();
    let flags = format!("run --etcd={} --secrets-dir=. {}", etcd.url, site.listeners().join(" "));
    site.start("controller", "tartfleet-controller", "data", &flags, &[]).await;
    site.tartfleet(Released, "apply -f fleet.yaml").await;
    for role in ["scheduler", "scaler"] {
        let program = format!("tartfleet-{role}");
        site.join(&program, role, role).await;
        site.start(
            role,
            &program,
            role,
            "run --http=127.0.0.1:0",
            &[("AWS_ENDPOINT_URL", aws.url())],
        )
        .await;
    }
    site.join_node("mac-1").await;
    site.join_node("mac-2").await;
    site.join_node("mac-3").await;
    eventually("an instance is launched", async || !aws.records().instances.is_empty()).await;
    upgrade(site, "etcd", &["controller", "scheduler", "scaler", "mac-1", "mac-2", "mac-3"]).await;
    let records = aws.records();
    assert_eq!((records.hosts.len(), records.instances.len()), (1, 1), "a host was disowned");
}

/// It needs three Macs, as one that still has an old version's VM gives that no neighbour.
async fn upgrade(mut site: Site, store: &str, order: &[&str]) {
    site.join("tartfleet", "viewer", "leaver").await;
    site.tartfleet(Released, "revoke leaver").await;
    site.run_jobs().await;
    let long = site.start_endless_jobs().await;
    let before = kept(&site, Released, "released.backup").await;
    for name in order {
        site.queue_jobs();
        site.replace(name).await;
        site.run_jobs().await;
        println!("On {store}: {name} is replaced, and jobs run.");
    }
    let contexts = async |version| -> Vec<serde_json::Map<_, _>> {
        serde_json::from_str(&site.tartfleet(version, "context list -o json").await).unwrap()
    };
    // The list has gained each context's addresses, and must be the same otherwise.
    let mut current = contexts(Current).await;
    current.iter_mut().for_each(|context| drop(context.remove("controllers")));
    assert_eq!(contexts(Released).await, current);
    let lost = &before - &kept(&site, Current, "current.backup").await;
    assert!(lost.is_empty(), "these records are lost: {lost:?}");

    // What the released version stored is still good for a restore, and under a new CA.
    site.tartfleet(Current, "ca rotate").await;
    site.tartfleet(Current, "ca finish").await;
    site.tartfleet(Current, "restore released.backup").await;
    site.run_jobs().await;
    long.into_iter().for_each(|job| site.github.release(job).unwrap());
    let ended = site
        .github
        .wait_until(PATIENCE, |records| records.count(JobState::Completed) == records.jobs.len());
    let jobs = ended.await.unwrap().jobs;
    jobs.iter().for_each(|job| assert_eq!((job.times_run, job.killed), (1, false), "{job:?}"));
    eventually("the ledger has every job", async || {
        site.tartfleet(Current, "export").await.lines().count() == jobs.len() + 1
    })
    .await;
    println!(
        "On {store}: {} jobs each ran once, and {} records were kept.",
        jobs.len(),
        before.len()
    );
}

/// Opens every record of a new backup, and returns the keys of those that are to last.
async fn kept(site: &Site, version: Version, file: &str) -> BTreeSet<String> {
    site.tartfleet(version, &format!("backup {file}")).await;
    let rows = unpack(&std::fs::read(site.path(file)).unwrap()).unwrap();
    let records =
        rows.into_iter().map(|(key, value)| (Record::decode(&value).unwrap().kind(), key));
    let passing = ["runner", "registration", "job", "token", "past"];
    records.filter(|(kind, _)| !passing.contains(kind)).map(|(_, key)| key).collect()
}
