//! Copying masters through the bucket: which, when, and within what bounds.

use std::time::Duration;

use tartfleet_harness::{TestCluster, script::*};
use tartfleet_model::{base::*, cache::*, fleet::Fleet, github::RunOrigin, node::Admission};

use crate::caches::{Caching, caching, master, push};

const GIB: ByteSize = ByteSize::gib(1);

fn with_bucket(name: &str, daily_gib: u64) -> Fleet {
    let bucket = CacheBucket::new(name.parse().unwrap(), "us-east-1".parse().unwrap());
    let bucket = CacheBucket { daily_traffic: ByteSize::gib(daily_gib), ..bucket };
    Fleet { cache_bucket: Some(bucket), ..pool("cache: {}") }
}

trait Transfers {
    fn transfer(&mut self, node: &str) -> Option<Transfer>;
    fn put(&mut self, node: &str, master: Master);
    fn finish(&mut self, node: &str, outcome: TransferOutcome) -> Transfer;
    fn publish_cache(&mut self, repository_id: u64, jobs: u64, size: ByteSize) -> Master;
    fn add_node(&mut self, name: &str, room: ByteSize);
    fn skip(&mut self, time: Duration);
}

impl Transfers for TestCluster {
    fn transfer(&mut self, node: &str) -> Option<Transfer> {
        self.assigned(node).transfer
    }

    fn put(&mut self, node: &str, master: Master) {
        let masters = &mut self.caches(node).masters;
        masters.retain(|other| other.cache != master.cache);
        masters.push(master);
        self.heartbeat();
    }

    fn finish(&mut self, node: &str, outcome: TransferOutcome) -> Transfer {
        let (assigned, now) = (self.assigned(node), self.now);
        let transfer = assigned.transfer.unwrap();
        let sha256 = transfer.is_upload().then(|| "a".repeat(64).parse().unwrap());
        let status = self.caches(node);
        status.masters.retain(|master| !assigned.evict.contains(&master.cache));
        status.transfer =
            Some(TransferReport { id: transfer.id, outcome, sha256, error: "503".into() });
        match outcome == TransferOutcome::Done && !transfer.is_upload() {
            true => self.put(node, transfer.master.downloaded(now)),
            false => self.heartbeat(),
        }
        transfer
    }

    /// Runs a repository's jobs, and has mac-1 upload its master.
    fn publish_cache(&mut self, repository_id: u64, jobs: u64, size: ByteSize) -> Master {
        let origin = RunOrigin { repository_id, head_repository_id: Some(repository_id), ..push() };
        let run = |job| {
            self.run_whole(100 * repository_id + job, origin.clone(), false, CloneFate::Promoted)
        };
        let id = (0..jobs).map(run).max().unwrap();
        let master = master(&id, size, repository_id, self.now);
        self.put("mac-1", master.clone());
        assert!(self.finish("mac-1", TransferOutcome::Done).is_upload());
        master
    }

    fn add_node(&mut self, name: &str, room: ByteSize) {
        self.join(name);
        self.mac(name).status.caches = Some(CacheStatus { room, ..CacheStatus::default() }.into());
        self.heartbeat();
    }

    fn skip(&mut self, time: Duration) {
        self.now = self.now + time;
        self.heartbeat();
    }
}

#[test]
fn a_new_node_downloads_the_busiest_caches_that_fit_one_at_a_time() {
    let mut world = caching(with_bucket("caches", 250), 1);
    let [_, busiest, busy] =
        [(1, 1), (2, 3), (3, 2)].map(|(id, jobs)| world.publish_cache(id, jobs, GIB));
    world.add_node("mac-2", ByteSize::gib(2));
    assert_eq!(world.finish("mac-2", TransferOutcome::Done).master, busiest);
    assert_eq!(world.finish("mac-2", TransferOutcome::Done).master, busy);
    world.wait(600);
    assert_eq!(world.transfer("mac-2"), None);
    assert_eq!(world.transfer("mac-1"), None);

    // Only a far busier cache takes another's room.
    let hot = world.publish_cache(4, 6, GIB);
    assert_eq!(world.assigned("mac-2").evict, [busy.cache]);
    assert_eq!(world.transfer("mac-2").unwrap().master, hot);
}

#[test]
fn a_node_gets_urls_for_its_own_transfer_alone_and_objects_are_kept_only_while_needed() {
    let mut world = caching(with_bucket("caches", 250), 1);
    world.publish_cache(1, 1, Transfer::PART + ByteSize(7));
    let stored = world.cluster.stored_cache_objects();
    world.add_node("mac-2", GIB);
    let id = world.transfer("mac-2").unwrap().id;
    let part = |world: &TestCluster, node: &str, part| {
        world.cluster.cache_part(&node.parse().unwrap(), id, part)
    };
    let last = part(&world, "mac-2", 1).unwrap();
    assert_eq!(last.length, ByteSize(7));
    assert!(!last.is_upload && stored.contains(&last.object));
    assert_eq!([part(&world, "mac-2", 2), part(&world, "mac-1", 0)], [None, None]);

    world.cluster.clear_caches(None, None, world.now);
    world.settle();
    assert_eq!(part(&world, "mac-2", 0), None);
    assert_eq!(world.transfer("mac-2"), None);
    assert!(world.cluster.cache_objects().is_empty());
}

#[test]
fn only_a_master_that_was_built_upon_the_buckets_replaces_it() {
    let mut world = caching(with_bucket("caches", 250), 1);
    let first = world.publish_cache(1, 1, GIB);
    for node in ["mac-2", "mac-3"] {
        world.add_node(node, ByteSize::gib(9));
        world.finish(node, TransferOutcome::Done);
    }
    let child = |lineage, now| {
        Master::promoted(first.cache.clone(), Some(&first.downloaded(now)), GIB, lineage, now)
    };
    world.put("mac-2", child(2, world.now));
    assert_eq!(world.transfer("mac-2"), None, "it is too soon for a master of this size");
    world.skip(Duration::from_hours(1));
    world.put("mac-3", child(3, world.now));
    assert_eq!(world.transfer("mac-3"), None, "only one node uploads a cache at a time");
    assert!(world.finish("mac-2", TransferOutcome::Done).is_upload());
    world.skip(Duration::from_hours(1));
    assert_eq!(world.transfer("mac-3"), None, "it lacks what mac-2 wrote");
    assert_eq!(world.cluster.stored_cache_objects().len(), 1);

    // A thin master that began empty gives way at once, however new it is.
    world.put("mac-3", master(&first.cache, ByteSize::mib(10), 4, world.now));
    assert!(!world.transfer("mac-3").unwrap().is_upload());
}

#[test]
fn a_full_master_replaces_a_thin_one_that_reached_the_bucket_first() {
    let mut world = caching(with_bucket("caches", 250), 1);
    let thin = world.publish_cache(1, 1, ByteSize::mib(1));
    world.add_node("mac-2", ByteSize::gib(9));
    world.finish("mac-2", TransferOutcome::Done);
    let full = master(&thin.cache, GIB, 2, world.now);
    world.skip(Duration::from_hours(1));
    let newer = Master::promoted(thin.cache.clone(), Some(&thin), thin.size, 0, world.now);
    world.put("mac-1", newer);
    world.finish("mac-1", TransferOutcome::Done);
    world.finish("mac-2", TransferOutcome::Done);

    world.put("mac-2", full.clone());
    world.skip(Duration::from_mins(1));
    assert!(world.finish("mac-2", TransferOutcome::Done).is_upload());
    assert_eq!(world.finish("mac-1", TransferOutcome::Done).master, full);
}

#[test]
fn a_damaged_or_missing_object_is_uploaded_again() {
    let mut world = caching(with_bucket("caches", 250), 1);
    world.publish_cache(1, 1, GIB);
    world.add_node("mac-2", GIB);
    world.finish("mac-2", TransferOutcome::Damaged);
    assert!(world.finish("mac-1", TransferOutcome::Done).is_upload());

    let stored = world.cluster.stored_cache_objects();
    world.cluster.cache_objects_missing(&stored);
    world.settle();
    assert!(world.finish("mac-1", TransferOutcome::Done).is_upload());

    world.cluster.apply(with_bucket("another", 250), world.now);
    world.settle();
    assert!(world.transfer("mac-1").unwrap().is_upload());
}

#[test]
fn failing_transfers_slow_down_become_a_problem_and_stay_within_the_daily_traffic() {
    let mut world = caching(with_bucket("caches", 10), 1);
    world.publish_cache(1, 1, GIB);
    world.add_node("mac-2", GIB);
    let mut began = Vec::new();
    for minute in 0..24 * 60 {
        if world.transfer("mac-2").is_some() {
            world.finish("mac-2", TransferOutcome::Failed);
            began.push(minute);
            assert_eq!(world.has_problem("mac-2: it cannot copy caches: 503"), began.len() >= 3);
        }
        world.skip(Duration::from_mins(1));
    }
    assert_eq!(began.len(), 10);
    assert!(began[9] - began[8] > 15, "{began:?}");
    assert!(world.has_problem("would exceed cache_bucket.daily_traffic"));
    world.skip(Duration::from_mins(30));
    world.finish("mac-2", TransferOutcome::Done);
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn an_upload_passes_to_another_node_when_its_own_falls_silent_and_a_closed_node_downloads_nothing()
{
    let mut world = caching(with_bucket("caches", 250), 3);
    let closed = "mac-3".parse().unwrap();
    world.cluster.set_admission(&closed, Admission::Cordoned, false, world.now).unwrap();
    let id = world.run_whole(1, push(), false, CloneFate::Promoted);
    world.put("mac-1", master(&id, GIB, 1, world.now));
    world.put("mac-2", master(&id, GIB, 2, world.now));
    assert_eq!(world.transfer("mac-2"), None);
    world.cut_off(&"mac-1".parse().unwrap());
    world.wait(300);
    assert!(world.finish("mac-2", TransferOutcome::Done).is_upload());
    assert_eq!(world.cluster.cache_objects().len(), 1);
    assert_eq!(world.transfer("mac-3"), None);
}
