//! Conversions between `model` and the generated messages. Whatever arrives is checked here.
//!
//! - `records`: the table of structs and plain enums.
//! - `choices`: the enums whose variants hold data.
//! - `newer`: tolerates the values that a newer release may send.

mod choices;
pub mod newer;
mod records;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tartfleet_model::base::{
    AmiId, ByteSize, CacheId, Checksum, Comparison, FolderName, GroupId, GroupName, HoldId, HostId,
    HostName, HostPath, ImageRef, InstanceId, Invalid, JobId, Label, Memory, Money, NodeLabel,
    NodeName, PoolName, Repository, RepositoryPattern, RunnerName, Shared, Time,
};
use tartfleet_model::cache::{CachePath, CacheStatus, CacheUse, TransferId};
use tartfleet_model::fleet::{NodeGroup, Scaling};
use tartfleet_model::github::GitHubJobId;
use tartfleet_model::gitlab::GitLabJobId;
use tartfleet_model::host::{Rates, Samples};
use tartfleet_model::node::{BootId, RebootId, RebootStatus, Reservations, Selector};
use tartfleet_model::rollout::{RevisionNumber, TemplateId};
use tartfleet_model::runner::{DiskSize, DisplaySize};
use tartfleet_model::source::SourceKind;

/// A value that travels as `P`.
pub trait Wire<P>: Sized {
    fn to_wire(&self) -> P;
    fn from_wire(wire: P) -> Result<Self, Malformed>;
}

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the message lacks a valid {0}")]
    Missing(&'static str),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl From<Malformed> for tonic::Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

impl<P, T: Wire<P>> Wire<Option<P>> for Option<T> {
    fn to_wire(&self) -> Option<P> {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Option<P>) -> Result<Self, Malformed> {
        wire.map(T::from_wire).transpose()
    }
}

impl<P, T: Wire<P>> Wire<Vec<P>> for Vec<T> {
    fn to_wire(&self) -> Vec<P> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Vec<P>) -> Result<Self, Malformed> {
        // `collect` would allocate room for at least four items, which adds up over every list of
        // every node's status.
        let mut items = Self::with_capacity(wire.len());
        for item in wire {
            items.push(T::from_wire(item)?);
        }
        Ok(items)
    }
}

impl<P, T: Wire<P> + Ord> Wire<Vec<P>> for BTreeSet<T> {
    fn to_wire(&self) -> Vec<P> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Vec<P>) -> Result<Self, Malformed> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<P, T: Wire<P>> Wire<P> for Shared<T> {
    fn to_wire(&self) -> P {
        T::to_wire(self)
    }

    fn from_wire(wire: P) -> Result<Self, Malformed> {
        T::from_wire(wire).map(Self::from)
    }
}

macro_rules! scalar {
    ($($type:ty),+ => $wire:ty, $to:expr, $from:expr) => {$(
        impl Wire<$wire> for $type {
            fn to_wire(&self) -> $wire {
                let to: fn(&Self) -> $wire = $to;
                to(self)
            }

            fn from_wire(wire: $wire) -> Result<Self, Malformed> {
                let from: fn($wire) -> Result<Self, Malformed> = $from;
                from(wire)
            }
        }
    )+};
}
scalar!(bool, i32, u32, u64, f32, f64, String => Self, Self::clone, Ok);
scalar!(
    CacheId, CachePath, Checksum, FolderName, HostPath, ImageRef, JobId, Label, NodeLabel, NodeName, PoolName, RunnerName,
    AmiId, GroupId, GroupName, HostId, HostName, InstanceId, HoldId, Repository, RepositoryPattern, DiskSize, DisplaySize => String,
    Self::to_string, |text| Ok(text.parse()?)
);
scalar!(
    semver::Version => String,
    Self::to_string, |text| text.parse().map_err(|_| Malformed::Missing("version"))
);
scalar!(
    ipnet::Ipv4Net, std::net::Ipv4Addr => String,
    Self::to_string, |text| text.parse().map_err(|_| Malformed::Missing("network"))
);
scalar!(
    BTreeMap<NodeLabel, NodeLabel> => HashMap<String, String>,
    |labels| labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
    |wire| wire.into_iter().map(|(key, value)| Ok((key.parse()?, value.parse()?))).collect()
);
scalar!(
    Selector => HashMap<String, String>,
    |selector| selector.written().map(|(key, values)| (key.to_string(), values)).collect(),
    |wire| Ok(Self::read(wire)?)
);
scalar!(
    NodeGroup, Scaling => String,
    |settings| serde_json::to_string(settings).unwrap_or_default(),
    |json| newer::settings(&json).ok_or(Malformed::Missing("part of fleet.yaml"))
);
scalar!(
    SourceKind => i32,
    |source| match source {
        Self::GitHub => crate::pb::SourceKind::Github.into(),
        Self::GitLab => crate::pb::SourceKind::Gitlab.into(),
    },
    |wire| match crate::pb::SourceKind::try_from(wire) {
        Ok(crate::pb::SourceKind::Github) => Ok(Self::GitHub),
        Ok(crate::pb::SourceKind::Gitlab) => Ok(Self::GitLab),
        Err(_) => Err(Malformed::Missing("SourceKind")),
    }
);
scalar!(Money => f64, |money| money.0, |amount| Ok(Self(amount)));
scalar!(ByteSize, GitHubJobId, GitLabJobId, TransferId => u64, |number| number.0, |number| Ok(Self(number)));
scalar!(Box<CacheStatus> => crate::pb::CacheStatus, |status| (**status).to_wire(), |wire| Wire::from_wire(wire).map(Self::new));
scalar!(Box<CacheUse> => crate::pb::CacheUse, |used| (**used).to_wire(), |wire| Wire::from_wire(wire).map(Self::new));
scalar!(Box<RebootStatus> => crate::pb::RebootStatus, |status| (**status).to_wire(), |wire| Wire::from_wire(wire).map(Self::new));
scalar!(BootId => String, |id| id.0.clone(), |id| Ok(Self(id)));
scalar!(RebootId, RevisionNumber, TemplateId => u32, |id| id.0, |id| Ok(Self(id)));
scalar!(
    Comparison => Vec<crate::pb::Stratum>,
    |periods| periods.0.to_wire(), |wire| Wire::from_wire(wire).map(Self)
);
scalar!(Rates => Vec<crate::pb::Rate>, |rates| rates.0.to_wire(), |wire| Wire::from_wire(wire).map(Self));
scalar!(Reservations => Vec<crate::pb::Reservation>, |kept| kept.0.to_wire(), |wire| Wire::from_wire(wire).map(Self));
scalar!(Samples => Vec<u32>, |samples| samples.0.clone(), |minutes| Ok(Self(minutes)));
scalar!(Memory => u32, |memory| memory.mib(), |mib| Ok(Self::from_mib(mib)));
scalar!(
    Duration => prost_types::Duration,
    |duration| (*duration).try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 }),
    |wire| wire.try_into().map_err(|_| Malformed::Missing("duration"))
);
scalar!(
    Time => prost_types::Timestamp,
    |time| prost_types::Timestamp {
        seconds: time.unix_millis().div_euclid(1000),
        nanos: time.unix_millis().rem_euclid(1000) as i32 * 1_000_000,
    },
    |wire| {
        let millis = i64::from(wire.nanos / 1_000_000);
        Ok(Self::from_unix_millis(wire.seconds.saturating_mul(1000).saturating_add(millis)))
    }
);

/// Protobuf makes every field of a message type optional. This is for those that must be there.
macro_rules! required {
    ($type:ident => $wire:ty, named $name:ident $(, $default:ident)?) => {
        impl Wire<Option<$wire>> for $type {
            fn to_wire(&self) -> Option<$wire> {
                Some(self.to_wire())
            }

            fn from_wire(wire: Option<$wire>) -> Result<Self, Malformed> {
                $(let wire = wire.or_else(|| Some(<$wire>::$default()));)?
                Self::from_wire(wire.ok_or(Malformed::Missing(stringify!($name)))?)
            }
        }
    };
}
use required;
required!(Duration => prost_types::Duration, named Duration);
required!(Time => prost_types::Timestamp, named Time);
