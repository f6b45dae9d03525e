//! The etcd back end, for 3.4 and later.
//!
//! The leader holds the key `leader` under a lease. Each transaction is fenced by that key's create
//! revision, and by `committed`, the number of the one before it.

mod term;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, PutOptions, Txn, TxnOp, WatchOptions,
};
use tartfleet_store::{Error, Store, Term};
use term::EtcdTerm;
use tokio::time::{Instant, timeout};

/// How long a dead leader keeps its place. A standby holds a webhook for longer than this.
const LEASE: Duration = Duration::from_secs(6);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch can go silent without an error, so a standby also looks this often.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub struct EtcdStore {
    client: Client,
    keys: Keys,
}

#[derive(Clone)]
struct Keys {
    leader: String,
    committed: String,
    records: String,
}

impl EtcdStore {
    /// Does not wait for etcd to answer. Every key goes under `prefix`.
    pub async fn connect(endpoints: &[String], prefix: &str) -> anyhow::Result<Self> {
        let options = ConnectOptions::new()
            .with_connect_timeout(CALL_TIMEOUT)
            .with_keep_alive(CALL_TIMEOUT, CALL_TIMEOUT)
            .with_require_leader(true);
        let client = Client::connect(endpoints, Some(options)).await;
        let key = |name| format!("{}/{name}", prefix.trim_end_matches('/'));
        Ok(Self {
            client: client.context("--etcd takes URLs such as http://127.0.0.1:2379")?,
            keys: Keys {
                leader: key("leader"),
                committed: key("committed"),
                records: key("records/"),
            },
        })
    }

    async fn campaign(&self, address: &str) -> Result<Option<EtcdTerm>, Error> {
        let mut client = self.client.clone();
        let asked = Instant::now();
        let lease = call(client.lease_grant(LEASE.as_secs().cast_signed(), None)).await?.id();
        let Keys { leader, committed, .. } = &self.keys;
        let claim = Txn::new()
            .when([Compare::create_revision(leader.as_str(), CompareOp::Equal, 0)])
            .and_then([
                TxnOp::put(leader.as_str(), address, Some(PutOptions::new().with_lease(lease))),
                TxnOp::put(committed.as_str(), "0", None),
            ]);
        let answer = call(client.txn(claim)).await?;
        let revision = answer.header().filter(|_| answer.succeeded()).map(|it| it.revision());
        Ok(revision.map(|fence| EtcdTerm::start(client, self.keys.clone(), lease, asked, fence)))
    }

    async fn wait_for_vacancy(&self) -> Result<(), Error> {
        let mut client = self.client.clone();
        loop {
            let answer = call(client.get(self.keys.leader.as_str(), None)).await?;
            if answer.kvs().is_empty() {
                return Ok(());
            }
            let next = answer.header().map_or(0, |header| header.revision() + 1);
            let options = WatchOptions::new().with_start_revision(next);
            let change = async {
                let mut watch = client.watch(self.keys.leader.as_str(), Some(options)).await?;
                while watch.message().await?.is_some_and(|answer| answer.events().is_empty()) {}
                Ok(())
            };
            timeout(LOOK_AGAIN, change).await.unwrap_or(Ok(())).map_err(unavailable)?;
        }
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn lead(&self, address: &str) -> Result<Arc<dyn Term>, Error> {
        loop {
            self.wait_for_vacancy().await?;
            if let Some(term) = self.campaign(address).await? {
                return Ok(Arc::new(term));
            }
        }
    }

    async fn leader(&self) -> Result<Option<String>, Error> {
        let answer = call(self.client.clone().get(self.keys.leader.as_str(), None)).await?;
        Ok(answer.kvs().first().map(|leader| String::from_utf8_lossy(leader.value()).into_owned()))
    }
}

async fn call<T>(call: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T, Error> {
    let answer = timeout(CALL_TIMEOUT, call).await.context("etcd does not answer");
    answer.map_err(Error::Unavailable)?.map_err(unavailable)
}

fn unavailable(error: etcd_client::Error) -> Error {
    Error::Unavailable(match error {
        etcd_client::Error::GRpcStatus(status) => anyhow::anyhow!("etcd: {}", status.message()),
        other => other.into(),
    })
}
