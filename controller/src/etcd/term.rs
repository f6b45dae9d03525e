//! A term on etcd: its lease, its reads and its fenced writes.

use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Client, Compare, CompareOp, GetOptions, Txn, TxnOp, TxnOpResponse};
use tartfleet_store::{Error, Term, Transaction};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::{Keys, LEASE, call};

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// etcd keeps every old value until it is told not to, and stops taking writes when it is full.
const COMPACT_EVERY: Duration = Duration::from_mins(5);
const PAGE_KEYS: i64 = 2000;
const PAGE_BYTES: usize = 256 << 20;

pub struct EtcdTerm {
    client: Client,
    keys: Keys,
    lease: i64,
    /// The create revision of our leader key.
    fence: i64,
    ended: CancellationToken,
}

impl EtcdTerm {
    /// `asked` is when the lease was asked for, which is no later than etcd counts it from.
    pub fn start(client: Client, keys: Keys, lease: i64, asked: Instant, fence: i64) -> Self {
        let ended = CancellationToken::new();
        let (renewer, compactor, guard) = (client.clone(), client.clone(), ended.clone());
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            let _ends_the_term = guard.drop_guard();
            keep_lease(renewer, lease, asked).await;
        }));
        let compaction = compact(compactor, keys.leader.clone(), fence);
        tokio::spawn(ended.clone().run_until_cancelled_owned(compaction));
        Self { client, keys, lease, fence, ended }
    }
}

impl Drop for EtcdTerm {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

#[async_trait]
impl Term for EtcdTerm {
    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let mut client = self.client.kv_client().max_decoding_message_size(PAGE_BYTES);
        let prefix = &self.keys.records;
        // '0' is the character after the '/' that ends the prefix.
        let end = format!("{}0", prefix.trim_end_matches('/'));
        let (mut from, mut rows) = (prefix.clone(), Vec::new());
        // Only the leader writes, so the pages agree without being read at one revision.
        loop {
            let options = GetOptions::new().with_range(end.as_str()).with_limit(PAGE_KEYS);
            let page = call(client.get(from.as_str(), Some(options))).await?;
            for row in page.kvs() {
                let key = String::from_utf8_lossy(row.key());
                rows.push((key.strip_prefix(prefix).unwrap_or(&key).into(), row.value().into()));
                from = format!("{key}\0");
            }
            if !page.more() {
                return Ok(rows);
            }
        }
    }

    async fn commit(&self, transaction: &Transaction) -> Result<(), Error> {
        let Keys { leader, committed, records } = &self.keys;
        let mut writes = vec![TxnOp::put(committed.as_str(), transaction.number.to_string(), None)];
        writes.extend(transaction.writes.iter().map(|(key, value)| match value {
            Some(value) => TxnOp::put(format!("{records}{key}"), value.as_slice(), None),
            None => TxnOp::delete(format!("{records}{key}"), None),
        }));
        let previous = transaction.number.saturating_sub(1).to_string();
        let fenced = Txn::new()
            .when([
                Compare::create_revision(leader.as_str(), CompareOp::Equal, self.fence),
                Compare::value(committed.as_str(), CompareOp::Equal, previous),
            ])
            .and_then(writes)
            .or_else([TxnOp::get(leader.as_str(), None)]);
        let answer = call(self.client.kv_client().txn(fenced)).await?;

        // If we still lead, it was the count that differed: an earlier try went through.
        let still_leading = |response: &TxnOpResponse| {
            matches!(response, TxnOpResponse::Get(leader)
                if leader.kvs().iter().any(|key| key.create_revision() == self.fence))
        };
        if answer.succeeded() || answer.op_responses().iter().any(still_leading) {
            Ok(())
        } else {
            self.ended.cancel();
            Err(Error::Deposed)
        }
    }

    async fn ended(&self) {
        self.ended.cancelled().await;
    }

    async fn resign(&self) {
        self.ended.cancel();
        if let Err(error) = call(self.client.clone().lease_revoke(self.lease)).await {
            debug!(%error, "cannot give up the lease, which will run out by itself");
        }
    }
}

/// Returns when the lease is gone, or may be.
async fn keep_lease(mut client: Client, lease: i64, mut renewed: Instant) {
    loop {
        let renew = async {
            sleep(RENEW_EVERY).await;
            let asked = Instant::now();
            let ttl = call(async {
                let (mut keeper, mut answers) = client.lease_keep_alive(lease).await?;
                keeper.keep_alive().await?;
                Ok(answers.message().await?.map(|answer| answer.ttl()))
            });
            (asked, ttl.await)
        };
        match timeout_at(renewed + LEASE, renew).await {
            Ok((asked, Ok(Some(1..)))) => renewed = asked,
            Ok((_, Ok(None))) => {}
            Ok((_, Err(error))) => warn!(%error, "cannot renew the leader's lease"),
            Ok((_, Ok(Some(_)))) | Err(_) => return,
        }
    }
}

/// Each round drops the history from before the round before.
async fn compact(mut client: Client, any_key: String, mut revision: i64) {
    loop {
        sleep(COMPACT_EVERY).await;
        if let Err(error) = call(client.compact(revision, None)).await {
            debug!(%error, "cannot compact etcd, as is usual if it was done already");
        }
        let answer = call(client.get(any_key.as_str(), None)).await.ok();
        revision = answer.and_then(|it| Some(it.header()?.revision())).unwrap_or(revision);
    }
}
