//! The small types that every other module uses.
//!
//! - `names`: checked names and ids.
//! - `symbol`: the string type behind the names that are used as keys.
//! - `shared`: values that many records have in common.
//! - `time`: moments and durations.
//! - `period`: a range of time.
//! - `clock`: a clock that ignores jumps of the system time.
//! - `money`: prices and costs.
//! - `resources`: slots, cores and memory.
//! - `byte_size`: the sizes of files and transfers.
//! - `text`: parse errors, and text that is safe to print.
//! - `check`: the result of a health check.
//! - `comparison`: the statistical test that compares failure rates.

mod byte_size;
mod check;
pub mod clock;
mod comparison;
mod money;
mod names;
mod period;
mod resources;
mod shared;
mod symbol;
mod text;
mod time;

pub use byte_size::{ByteSize, size_as_text};
pub use check::{Check, CheckState};
pub use comparison::{Comparison, Sample, Stratum, chance_of_so_many_failures};
pub use money::{MONTH, Money};
pub use names::{
    AmiId, AutoScalingGroup, BucketName, CacheId, Checksum, ClusterId, EnvName, FolderName,
    GroupId, GroupName, HoldId, HostId, HostName, HostPath, ImageRef, InstanceId, JobId, Label,
    NodeLabel, NodeName, PoolName, ProviderName, Region, Repository, RepositoryPattern, RoleName,
    RunnerGroup, RunnerName, SecretFile,
};
pub use period::Period;
pub use resources::{HOST_RESERVE, Memory, Resources, VMS_PER_NODE};
pub use shared::Shared;
pub(crate) use text::serde_as_text;
pub use text::{Invalid, misspelt, nearest, printable};
pub use time::{Time, as_text, brief, parse_duration};

/// Counts the items as a `u32`, which is the type that records use for counts.
pub fn count(items: impl IntoIterator) -> u32 {
    items.into_iter().count().try_into().unwrap_or(u32::MAX)
}
