//! Keeping etcd small, and freeing it when it is full all the same.
//!
//! A full etcd grants no lease, so there may be no leader. Any controller that is refused frees it.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};
use parking_lot::Mutex;
use tartfleet_store::Error;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use super::members::{Failure, Members};

/// The time limit for compacting and defragmenting one member.
const TIME_LIMIT: Duration = Duration::from_mins(2);
/// Defragmenting stalls a member, so an etcd that stays full gets this long between tries.
const REST: Duration = Duration::from_secs(30);

pub struct Space {
    members: Arc<Members>,
    /// Any key that our user may read, for finding out the revision.
    any_key: String,
    freeing: Arc<Semaphore>,
    /// Why the last try to free space failed; `None` if it did not.
    last_error: Mutex<Option<String>>,
}

impl Space {
    pub fn new(members: Arc<Members>, any_key: String) -> Arc<Self> {
        let freeing = Arc::new(Semaphore::new(1));
        Arc::new(Self { members, any_key, freeing, last_error: Mutex::default() })
    }

    /// Compacts etcd at intervals, each time up to the revision that it had one interval earlier.
    pub async fn keep_compacting(self: Arc<Self>, mut revision: i64) {
        loop {
            sleep(self.members.options.compact_interval).await;
            let compact = |mut etcd: Client| async move { etcd.compact(revision, None).await };
            if let Err(error) = self.members.call(compact).await {
                debug!(%error, "cannot compact etcd, as is usual if it was done already");
            }
            revision = self.revision().await.unwrap_or(revision);
        }
    }

    /// The error for a write that failed. If that was for want of space, starts to free some.
    pub fn write_failed(self: &Arc<Self>, failure: Failure) -> Error {
        let Failure::Full = failure else { return failure.into() };
        if let Ok(permit) = self.freeing.clone().try_acquire_owned() {
            let space = self.clone();
            tokio::spawn(async move {
                let result = space.free().await;
                match &result {
                    Ok(()) => info!("etcd was out of space; compacted and defragmented it"),
                    Err(error) => warn!(%error, "cannot free space in etcd"),
                }
                *space.last_error.lock() = result.err().map(|error| error.to_string());
                sleep(REST).await;
                drop(permit);
            });
        }
        Error::Unavailable(match &*self.last_error.lock() {
            None => anyhow!(
                "{failure}, and is being defragmented; if this lasts, raise its --quota-backend-bytes"
            ),
            Some(why) => anyhow!(
                "{failure}, and this controller cannot free any ({why}); \
                 run `etcdctl defrag --cluster`, then `etcdctl alarm disarm`"
            ),
        })
    }

    async fn revision(&self) -> Result<i64, Failure> {
        let get = |mut etcd: Client| async move { etcd.get(self.any_key.as_str(), None).await };
        Ok(self.members.call(get).await?.header().map_or(0, |header| header.revision()))
    }

    async fn free(&self) -> Result<(), Failure> {
        let revision = self.revision().await?;
        let shrink = |mut etcd: Client| async move {
            // This fails if it is done already, and otherwise waits until the pages are free.
            etcd.compact(revision, Some(CompactionOptions::new().with_physical())).await.ok();
            etcd.defragment().await
        };
        // Members are defragmented one at a time, so that the others keep a quorum. One that is
        // down must not stop the rest.
        for member in self.members.all() {
            match timeout(TIME_LIMIT, self.members.call_at(member, &shrink)).await {
                Ok(Ok(_)) => {}
                Ok(Err(Failure::NoAnswer(why))) => {
                    warn!(why, "cannot defragment a member of etcd");
                }
                Ok(Err(refusal)) => return Err(refusal),
                Err(_) => warn!("a member of etcd takes too long to defragment"),
            }
        }
        let disarm = |mut etcd: Client| async move {
            let raised = etcd.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            for alarm in raised.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace)
            {
                let mut options = AlarmOptions::new();
                options.with_member(alarm.member_id());
                etcd.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await?;
            }
            Ok(())
        };
        self.members.call(disarm).await
    }
}
