//! Every kind of stored record, and the key that each is stored under.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use tartfleet_model::access::{AuditEntry, Credential};
use tartfleet_model::base::{
    CacheId, GroupId, HoldId, HostName, JobId, NodeName, PoolName, RunnerName, Time,
};
use tartfleet_model::fleet::{Fleet, packing::unpack};
use tartfleet_model::github::ScaleSetName;
use tartfleet_model::host::{Group, Host};
use tartfleet_model::login::Login;
use tartfleet_model::rollout::{Rollout, TemplateId};
use tartfleet_model::runner::{Hold, Runner};
use tartfleet_model::view::Event;

use crate::{
    encoding::{Envelope, FORMAT, encode},
    settings::Ca,
    state::{
        access::{Holders, Lockout, Token},
        caches::Cache,
        former_pools::FormerPool,
        history::Past,
        images::StoredTemplate,
        jobs::JobRecord,
        ledger::{Page, Usage},
        nodes::NodeRecord,
        notifications::Announced,
        registrations::Registration,
        sources::github::ScaleSet,
    },
    table::Changed,
};

#[derive(
    Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Record {
    /// The fingerprint of the first CA of the cluster that the store belongs to.
    Authority(String),
    Ca(Ca),
    Fleet(Fleet),
    /// What `tartfleet up` last found in its file, which a later `apply` may have replaced.
    ConfigFile(Fleet),
    FormerPool(FormerPool),
    Node(NodeRecord),
    Runner(Runner),
    Registration(Registration),
    Rollout(Rollout),
    Template(StoredTemplate),
    ScaleSet(ScaleSet),
    Job(JobRecord),
    Token(Token),
    Credential(Credential),
    Lockout(Lockout),
    Login(Login),
    Audit(AuditEntry),
    Past(Past),
    Group(Group),
    Host(Host),
    ReleasedHost(Host),
    Event(Event),
    Ledger(Page),
    Usage(Usage),
    Hold(Hold),
    Cache(Cache),
    Announced(Announced),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Authority,
    Ca,
    Fleet,
    ConfigFile,
    FormerPool(u64),
    Node(NodeName),
    Runner(RunnerName),
    Registration(RunnerName),
    Rollout(PoolName),
    Template(TemplateId),
    ScaleSet(ScaleSetName),
    Job(JobId),
    Token(String),
    Credential(String),
    Lockout((Holders, NodeName)),
    Login(String),
    Audit(u64),
    Past(u64),
    Group(GroupId),
    Host(HostName),
    ReleasedHost(HostName),
    Event(u64),
    Ledger(u64),
    Usage(Time),
    Hold(HoldId),
    Cache(CacheId),
    Announced,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "changes are short-lived, and most are puts")]
pub enum Change {
    Put(Record),
    Delete(Key),
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it has format {0}, and this release reads up to {FORMAT}; upgrade tartfleet")]
    Newer(u32),
    #[error("it is a {0:?} record, which only a newer release knows; upgrade tartfleet")]
    UnknownKind(String),
    #[error("it is damaged, or a newer release wrote it")]
    Damaged(#[from] serde_json::Error),
    #[error("it belongs to a cluster with another CA; use that cluster's CA folder")]
    OtherCluster,
    #[error(
        "its CA has been rotated, and this CA folder lacks the new one; copy the folder from the controller that has it"
    )]
    OtherCa,
}

impl Record {
    pub const KINDS: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    pub fn kind(&self) -> &'static str {
        self.into()
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Authority(_) => Key::Authority,
            Self::Ca(_) => Key::Ca,
            Self::Fleet(_) => Key::Fleet,
            Self::ConfigFile(_) => Key::ConfigFile,
            Self::FormerPool(former) => Key::FormerPool(former.id),
            Self::Node(node) => Key::Node(node.name.clone()),
            Self::Runner(runner) => Key::Runner(runner.name.clone()),
            Self::Registration(registration) => Key::Registration(registration.runner.clone()),
            Self::Rollout(rollout) => Key::Rollout(rollout.pool.clone()),
            Self::Template(template) => Key::Template(template.id),
            Self::ScaleSet(set) => Key::ScaleSet(set.wanted.name.clone()),
            Self::Job(record) => Key::Job(record.job.id.clone()),
            Self::Token(token) => Key::Token(token.hash.clone()),
            Self::Credential(credential) => Key::Credential(credential.key.clone()),
            Self::Lockout(lockout) => Key::Lockout(lockout.id()),
            Self::Login(login) => Key::Login(login.key.clone()),
            Self::Audit(entry) => Key::Audit(entry.number),
            Self::Past(past) => Key::Past(past.number),
            Self::Group(group) => Key::Group(group.settings.id()),
            Self::Host(host) => Key::Host(host.name.clone()),
            Self::ReleasedHost(host) => Key::ReleasedHost(host.name.clone()),
            Self::Event(event) => Key::Event(event.number),
            Self::Ledger(page) => Key::Ledger(page.first),
            Self::Usage(usage) => Key::Usage(usage.day),
            Self::Hold(hold) => Key::Hold(hold.id.clone()),
            Self::Cache(cache) => Key::Cache(cache.id.clone()),
            Self::Announced(_) => Key::Announced,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, LoadError> {
        let format = serde_json::from_slice::<Envelope<IgnoredAny>>(bytes)?.format;
        if format > FORMAT {
            return Err(LoadError::Newer(format));
        } else if format == 2 {
            let packed: Envelope<Vec<_>> = serde_json::from_slice(bytes)?;
            return Ok(serde_json::from_value(unpack(&packed.record).unwrap_or_default())?);
        }
        serde_json::from_slice::<Envelope<Self>>(bytes).map(|envelope| envelope.record).or_else(
            |error| {
                let outline: Envelope<BTreeMap<String, IgnoredAny>> =
                    serde_json::from_slice(bytes)?;
                let unknown =
                    outline.record.into_keys().find(|kind| !Self::KINDS.contains(&kind.as_str()));
                Err(unknown.map_or(error.into(), LoadError::UnknownKind))
            },
        )
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Authority => f.write_str("authority"),
            Self::Ca => f.write_str("ca"),
            Self::Fleet => f.write_str("fleet"),
            Self::ConfigFile => f.write_str("config-file"),
            Self::FormerPool(id) => write!(f, "former-pools/{id:016x}"),
            Self::Node(name) => write!(f, "nodes/{name}"),
            Self::Runner(name) => write!(f, "runners/{name}"),
            Self::Registration(name) => write!(f, "registrations/{name}"),
            Self::Rollout(pool) => write!(f, "rollouts/{pool}"),
            Self::Template(id) => write!(f, "templates/{:08x}", id.0),
            Self::ScaleSet(name) => write!(f, "scale-sets/{name}"),
            Self::Job(id) => write!(f, "jobs/{id}"),
            Self::Token(hash) => write!(f, "tokens/{hash}"),
            Self::Credential(key) => write!(f, "credentials/{key}"),
            Self::Lockout((holders, name)) => write!(f, "lockouts/{holders}/{name}"),
            Self::Login(key) => write!(f, "logins/{key}"),
            Self::Audit(number) => write!(f, "audit/{number:016x}"),
            Self::Past(number) => write!(f, "history/{number:016x}"),
            Self::Group(id) => write!(f, "node-groups/{id}"),
            Self::Host(name) => write!(f, "hosts/{name}"),
            Self::ReleasedHost(name) => write!(f, "released-hosts/{name}"),
            Self::Event(number) => write!(f, "events/{number:016x}"),
            Self::Ledger(first) => write!(f, "ledger/{first:016x}"),
            Self::Usage(day) => write!(f, "usage/{day}"),
            Self::Hold(id) => write!(f, "holds/{id}"),
            Self::Cache(id) => write!(f, "caches/{id}"),
            Self::Announced => f.write_str("announced"),
        }
    }
}

impl<K, V: Clone> Changed<K, V> {
    /// Adds a table's deletions to the `changes`, and then its writes.
    #[inline]
    pub fn add_to(self, changes: &mut Vec<Change>, key: fn(K) -> Key, record: fn(V) -> Record) {
        // Nearly every table is unchanged after an update.
        if !self.removed.is_empty() || !self.written.is_empty() {
            changes.extend(self.removed.into_iter().map(key).map(Change::Delete));
            let written = self.written.into_iter().map(Arc::unwrap_or_clone);
            changes.extend(written.map(record).map(Change::Put));
        }
    }
}

/// The changes to the ledger's pages, whose order has to be kept.
pub fn page_changes(pages: Vec<(u64, Option<Page>)>) -> impl Iterator<Item = Change> {
    pages.into_iter().map(|(first, page)| match page {
        Some(page) => Change::Put(Record::Ledger(page)),
        None => Change::Delete(Key::Ledger(first)),
    })
}
