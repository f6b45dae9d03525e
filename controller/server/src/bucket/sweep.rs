//! The leader's task that deletes the cluster's unused objects, and notices missing ones.

use std::{collections::BTreeSet, mem, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use tartfleet_core::backoff;
use tartfleet_model::cache::{CacheBucket, TransferId};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{
    Buckets,
    error::Error,
    keys::{Object, Prefix},
    s3::S3,
};
use crate::leader::Leader;

const INTERVAL: Duration = Duration::from_mins(10);
const SLOWEST_RETRY: Duration = Duration::from_mins(2);
/// How often the cluster is asked whether an upload has gone out of use.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const DELETIONS_AT_ONCE: usize = 8;

/// Runs for the whole term.
pub async fn run(buckets: &Buckets, leader: &Leader) {
    let mut fleets = leader.fleet.subscribe();
    loop {
        let bucket = fleets.borrow_and_update().cache_bucket.clone();
        let keep = async {
            match &bucket {
                Some(bucket) => keep_swept(buckets, leader, bucket).await,
                None => std::future::pending().await,
            }
        };
        let changed = async { fleets.wait_for(|fleet| fleet.cache_bucket != bucket).await.is_ok() };
        tokio::select! {
            biased;
            true = changed => {}
            () = keep => return,
        }
        // This spares what is in use, as the new settings may lead to the same bucket.
        if let Some(old) = bucket
            && let Err(error) = sweep(&buckets.s3, leader, &old).await
        {
            warn!(bucket = %old.name, %error, "cannot delete caches from the former bucket");
        }
    }
}

/// Sweeps now, whenever an upload has gone out of use, and at intervals. It never returns.
async fn keep_swept(buckets: &Buckets, leader: &Leader, bucket: &CacheBucket) {
    let mut failures = 0_u32;
    loop {
        // Whatever may be in the bucket after this sweep is either in this set or in `uploads`.
        buckets.uploads.lock().clear();
        let (in_use, stored) =
            leader.read(|cluster| (cluster.cache_objects(), cluster.stored_cache_objects()));
        let swept = sweep(&buckets.s3, leader, bucket).await;
        leader.update(|cluster, _| {
            if cluster.fleet().cache_bucket.as_ref() != Some(bucket) {
                return;
            }
            // Only an upload that had finished before the listing began must be in it.
            if let Ok(listed) = &swept {
                cluster.cache_objects_missing(&(&stored - listed));
            }
            let explain = |error: &Error| format!("{error}; {}", error.cure(bucket));
            cluster.cache_bucket_checked(swept.as_ref().map(drop).map_err(explain));
        });
        match swept {
            Ok(_) => {
                failures = 0;
                until_next_sweep(buckets, leader, in_use).await;
            }
            Err(error) => {
                warn!(bucket = %bucket.name, %error, "cannot sweep the cache bucket");
                failures = failures.saturating_add(1);
                sleep(backoff(failures, SLOWEST_RETRY)).await;
            }
        }
    }
}

async fn until_next_sweep(buckets: &Buckets, leader: &Leader, mut known: BTreeSet<TransferId>) {
    let began = Instant::now();
    while began.elapsed() < INTERVAL {
        sleep(LOOK_EVERY).await;
        known.extend(mem::take(&mut *buckets.uploads.lock()));
        if !known.is_subset(&leader.read(|cluster| cluster.cache_objects())) {
            return;
        }
    }
}

/// Deletes the objects that are not in use, and returns the uploads that the bucket had.
async fn sweep(
    s3: &S3,
    leader: &Leader,
    bucket: &CacheBucket,
) -> Result<BTreeSet<TransferId>, Error> {
    let prefix = leader.read(|cluster| Prefix::of(cluster.id()));
    let mut objects = s3.list(bucket, prefix.as_str(), |key| prefix.object(key)).await?;
    let listed = objects.iter().map(|object| object.upload).collect();
    // This is read after the listing, so it includes an upload that began meanwhile.
    let in_use = leader.read(|cluster| cluster.cache_objects());
    objects.retain(|object| !in_use.contains(&object.upload));
    // Until the store has the decision, the next leader could still want these objects.
    if objects.is_empty() || leader.stored().await.is_err() {
        return Ok(listed);
    }
    let (count, prefix) = (objects.len(), &prefix);
    let delete = |object: Object| async move { s3.delete(bucket, &prefix.key(object)).await };
    stream::iter(objects).map(Ok).try_for_each_concurrent(DELETIONS_AT_ONCE, delete).await?;
    info!(bucket = %bucket.name, objects = count, "deleted caches that are no longer in use");
    Ok(listed)
}
