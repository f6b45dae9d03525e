//! The cache bucket, in moto: transfers, who gets a URL, the sweep, and `doctor`.
//!
//! No job runs here. The store is given a cache's record, and each node is played by the test, with
//! `tarter`'s own code for transfers.

use std::{fs::File, os::unix::fs::FileExt};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::json;
use tarter::caches::transfer::{TransferError, download, upload};
use tartfleet_model::access::Role;
use tartfleet_model::base::{ByteSize, CheckState, Checksum, Memory, Resources};
use tartfleet_model::cache::{
    CacheSettings, CacheStatus, Master, Transfer, TransferId, TransferOutcome, TransferReport,
};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::node::NodeStatus;
use tartfleet_proto::{Assignments, Authority, Client};
use tartfleet_service::now;
use tartfleet_tests::{AWS_SECRET_KEY, Bucket, Deployment, eventually, in_time};
use tokio::sync::watch;
use tonic::Code;

use crate::members::member;

const CACHE: &str = "cache-0123456789abcdef";

fn yaml(fleet: &Deployment, bucket_line: &str) -> String {
    let (github, pool) = (fleet.github_keys(), fleet.pool_keys());
    format!("github: {{{github}}}\npools: [{{name: macos, {pool}, cache: {{}}}}]\n{bucket_line}")
}

/// A cluster whose pool has one cache, of which there is no master yet.
async fn with_a_cache(bucket_line: &str) -> Deployment {
    let mut fleet = Deployment::new().await;
    let yaml = yaml(&fleet, bucket_line);
    fleet.apply(&yaml).await.unwrap();
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();

    let parsed = Fleet::parse(&yaml).unwrap();
    let origin = parsed.pools_with_source().next().unwrap().1.origin().to_owned();
    let cache = json!({
        "id": CACHE,
        "owner": {"pool": "macos", "origin": origin, "repository_id": 1},
        "repository": "acme/app",
        "settings": CacheSettings::default(),
        "last_used": now(),
        "days": [],
    });
    let rows = fleet.etcd.dump().await;
    let folder = rows.iter().find_map(|(key, _)| key.strip_suffix("/fleet")).unwrap();
    let row = json!({
        "key": BASE64_STANDARD.encode(format!("{folder}/caches/{CACHE}")),
        "value": BASE64_STANDARD.encode(json!({"format": 1, "record": {"cache": cache}}).to_string()),
    });
    fleet.etcd.call("kv/put", row).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet
}

async fn restart(fleet: &mut Deployment) {
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
}

fn prefix(fleet: &Deployment) -> String {
    let authority = Authority::load(&fleet.path("data/ca")).unwrap();
    format!("tartfleet/{}/", authority.fingerprint().cluster())
}

async fn is_in_bucket(fleet: &Deployment) -> bool {
    fleet.admin.caches().await.unwrap()[0].in_bucket.is_some()
}

/// A file that is empty but for a word at each end.
fn image(length: u64) -> File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(b"head", 0).unwrap();
    file.write_all_at(b"tail", length - 4).unwrap();
    file
}

struct Mac {
    client: Client,
    status: watch::Sender<NodeStatus>,
    assignments: Assignments,
}

impl Mac {
    /// It holds `image` as the cache's master, if there is one.
    async fn join(fleet: &Deployment, name: &str, image: Option<&File>) -> Self {
        let master = image.map(|image| {
            let size = ByteSize(image.metadata().unwrap().len());
            Master::promoted(CACHE.parse().unwrap(), None, size, 1, now())
        });
        let (room, masters) = (ByteSize::gib(100), Vec::from_iter(master));
        let status = watch::Sender::new(NodeStatus {
            capacity: Resources::of_mac(12, Memory::from_gib(32)),
            caches: Some(CacheStatus { room, masters, ..CacheStatus::default() }.into()),
            ..NodeStatus::default()
        });
        let client = member(fleet, Role::Node, name).await;
        let assignments = client.attend(&status.subscribe()).await.unwrap();
        Self { client, status, assignments }
    }

    async fn next_transfer(&mut self) -> Transfer {
        loop {
            let assignment = in_time(self.assignments.next()).await.unwrap();
            if let Some(transfer) = assignment.caches.transfer {
                return transfer;
            }
        }
    }

    fn report_upload(&self, id: TransferId, sha256: Checksum) {
        let (outcome, sha256) = (TransferOutcome::Done, Some(sha256));
        let report = TransferReport { id, outcome, sha256, error: String::new() };
        self.status.send_modify(|status| status.caches.as_mut().unwrap().transfer = Some(report));
    }

    async fn download(&self, transfer: &Transfer) -> Result<File, TransferError> {
        let file = tempfile::tempfile().unwrap();
        download(&self.client, transfer, file.try_clone().unwrap()).await.map(|()| file)
    }
}

/// Has a new node upload `image`. Returns that node, and the upload's id.
async fn publish(fleet: &Deployment, image: File) -> (Mac, TransferId) {
    let mut writer = Mac::join(fleet, "writer", Some(&image)).await;
    let transfer = writer.next_transfer().await;
    writer.report_upload(transfer.id, upload(&writer.client, &transfer, image).await.unwrap());
    eventually("the bucket has the cache", async || is_in_bucket(fleet).await).await;
    (writer, transfer.id)
}

#[tokio::test]
async fn a_master_of_two_parts_reaches_another_node_and_clearing_deletes_it() {
    let bucket = Bucket::new().await;
    let fleet = with_a_cache(&bucket.line("bandwidth: 1GiB")).await;
    let length = Transfer::PART.0 + 1000;
    let (_writer, id) = publish(&fleet, image(length)).await;
    assert_eq!(bucket.keys().await, [0, 1].map(|part| format!("{}{id}/{part}", prefix(&fleet))));

    let mut reader = Mac::join(&fleet, "reader", None).await;
    let transfer = reader.next_transfer().await;
    let (copy, mut word) = (reader.download(&transfer).await.unwrap(), [0; 4]);
    assert_eq!(copy.metadata().unwrap().len(), length);
    for (at, expected) in [(0, b"head"), (length - 4, b"tail")] {
        copy.read_exact_at(&mut word, at).unwrap();
        assert_eq!(&word, expected);
    }

    fleet.admin.clear_caches(None, None).await.unwrap();
    eventually("the bucket is empty", async || bucket.keys().await.is_empty()).await;
    let logs = fleet.logs();
    assert!(!logs.contains("X-Amz-") && !logs.contains(AWS_SECRET_KEY));
}

#[tokio::test]
async fn a_changed_or_missing_object_is_damaged_and_an_outage_is_not() {
    let bucket = Bucket::new().await;
    let mut fleet = with_a_cache(&bucket.line("")).await;
    let (_writer, id) = publish(&fleet, image(8)).await;
    let key = format!("{}{id}/0", prefix(&fleet));
    let mut reader = Mac::join(&fleet, "reader", None).await;
    let transfer = reader.next_transfer().await;
    let fails = async |outcome, words: &str| {
        let error = reader.download(&transfer).await.unwrap_err();
        assert!(error.outcome == outcome && error.message.contains(words), "{words}: {error:?}");
        assert!(!error.message.contains("X-Amz-"), "{error}");
    };
    bucket.put(&key, "headtaiL").await;
    fails(TransferOutcome::Damaged, "SHA-256").await;
    bucket.put(&key, "headtail and more").await;
    fails(TransferOutcome::Damaged, "not 8 bytes").await;
    bucket.delete(&key).await;
    fails(TransferOutcome::Damaged, "NoSuchKey").await;
    bucket.put(&key, "headtail").await;
    reader.download(&transfer).await.unwrap();

    drop(bucket);
    fails(TransferOutcome::Failed, "cannot reach the bucket").await;
    restart(&mut fleet).await;
    fleet.has_problem("cannot reach S3").await;
    assert!(is_in_bucket(&fleet).await, "a failed listing does not mean that it is gone");
    assert!(!fleet.logs().contains("X-Amz-"));

    fleet.apply(&yaml(&fleet, "")).await.unwrap();
    eventually("the problem has gone with the bucket", async || {
        !fleet.tartfleet(&["status"]).await.unwrap().contains("cannot reach S3")
    })
    .await;
}

#[tokio::test]
async fn a_node_gets_urls_only_for_the_parts_of_its_own_transfer() {
    let bucket = Bucket::new().await;
    let fleet = with_a_cache(&bucket.line("")).await;
    let mut writer = Mac::join(&fleet, "writer", Some(&image(8))).await;
    let id = writer.next_transfer().await.id;
    let url = writer.client.fetch_cache_url(id, 0).await.unwrap();
    let object = format!("/{}/{}{id}/0?", Bucket::NAME, prefix(&fleet));
    for words in [&*object, "X-Amz-Expires=900&", "X-Amz-SignedHeaders=content-length%3Bhost&"] {
        assert!(url.contains(words), "{words}: {url}");
    }

    let other = member(&fleet, Role::Node, "other").await;
    let (own, unknown) = (&writer.client, TransferId(!id.0));
    for (node, id, part) in [(&other, id, 0), (own, id, 1), (own, id, u32::MAX), (own, unknown, 0)]
    {
        let refusal = node.fetch_cache_url(id, part).await.unwrap_err();
        assert_eq!(refusal.code(), Some(Code::NotFound), "{id}, part {part}");
    }
}

#[tokio::test]
async fn the_sweep_deletes_only_this_clusters_unused_objects_and_notices_a_missing_one() {
    let bucket = Bucket::new().await;
    let mut fleet = with_a_cache(&bucket.line("")).await;
    let (_writer, id) = publish(&fleet, image(8)).await;
    let prefix = prefix(&fleet);
    let in_use = format!("{prefix}{id}/0");
    let mut kept = vec![
        "backups/0000000000000001/0".to_owned(),
        "tartfleet/00000000/0000000000000001/0".to_owned(),
        format!("{}x/0000000000000001/0", prefix.trim_end_matches('/')),
        format!("{prefix}0000000000000001/notes"),
        format!("{prefix}1/0"),
    ];
    // These fill several pages of a listing, before and after the object that is in use.
    let unused = (0..12).flat_map(|number| [number, u64::MAX - number]);
    for key in unused.map(|id| format!("{prefix}{}/0", TransferId(id))).chain(kept.clone()) {
        bucket.put(&key, "x").await;
    }
    kept.push(in_use.clone());
    kept.sort();
    restart(&mut fleet).await;
    eventually("only what is in use or foreign is left", async || bucket.keys().await == kept)
        .await;
    assert!(is_in_bucket(&fleet).await);

    bucket.delete(&in_use).await;
    restart(&mut fleet).await;
    eventually("the object is missed", async || !is_in_bucket(&fleet).await).await;
}

#[tokio::test]
async fn a_bucket_is_emptied_when_the_fleet_stops_naming_it_and_not_when_its_limits_change() {
    let bucket = Bucket::new().await;
    let fleet = with_a_cache(&bucket.line("")).await;
    let (_writer, id) = publish(&fleet, image(8)).await;
    // The deletion of this object shows that a sweep has run.
    bucket.put(&format!("{}{}/0", prefix(&fleet), TransferId(!id.0)), "x").await;
    fleet.apply(&yaml(&fleet, &bucket.line("bandwidth: 10MiB"))).await.unwrap();
    let in_use = [format!("{}{id}/0", prefix(&fleet))];
    eventually("only the cache is left", async || bucket.keys().await == in_use).await;

    fleet.apply(&yaml(&fleet, "")).await.unwrap();
    eventually("the bucket is empty", async || bucket.keys().await.is_empty()).await;
}

#[tokio::test]
async fn doctor_tries_the_bucket_and_fails_one_that_is_missing_or_that_anyone_can_read() {
    let (bucket, fleet) = tokio::join!(Bucket::new(), Deployment::new());
    let examine = async || {
        let mut checks = fleet.admin.examine().await.unwrap();
        checks.retain(|check| check.name.starts_with("cache bucket"));
        checks
    };
    let states = async || Vec::from_iter(examine().await.iter().map(|check| check.state));
    fleet.apply(&yaml(&fleet, &bucket.line("").replace(Bucket::NAME, "misspelt"))).await.unwrap();
    let check = examine().await.remove(0);
    assert!(check.state == CheckState::Failed && check.detail.contains("NoSuchBucket"), "{check}");
    assert!(check.cure.unwrap().contains("create the bucket misspelt"));
    fleet.has_problem("NoSuchBucket").await;

    fleet.apply(&yaml(&fleet, &bucket.line(""))).await.unwrap();
    assert_eq!(states().await, [CheckState::Passed, CheckState::Passed]);
    bucket.set_policy("Allow", "s3:GetObject").await;
    assert_eq!(states().await, [CheckState::Passed, CheckState::Failed]);
    assert_eq!(bucket.keys().await, [""; 0], "doctor deletes what it has put");

    bucket.set_policy("Deny", "s3:DeleteObject").await;
    let check = examine().await.remove(0);
    assert_eq!(check.state, CheckState::Failed);
    assert!(check.cure.unwrap().contains("s3:DeleteObject on acme-caches/tartfleet/*"));
}
