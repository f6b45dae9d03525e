//! The narrow interface to a store, and its back end in one file.
//!
//! A store has one writer at a time. It reads everything once, and from then on only commits.
//!
//! - `file`: the store in one file. The one on etcd is in `tartfleet-controller`.
//! - `writes`: splits any number of writes into transactions.
//! - `rewrite`: makes a change of any size atomic, for restores.
//! - `backup`: the format of a backup file.

pub mod backup;
mod file;
pub mod rewrite;
pub mod writes;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
pub use file::FileStore;

/// etcd takes 128 operations and 1.5 MiB by default, and its back end needs a little of each.
pub const MAX_WRITES: usize = 127;
pub const MAX_BYTES: usize = 1 << 20;

/// A key and its value.
pub type Row = (String, Vec<u8>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this controller's term as leader has ended")]
    Deposed,
    /// The call may or may not have worked.
    #[error("the store is unavailable: {0:#}")]
    Unavailable(anyhow::Error),
    /// The call did not work, and never will.
    #[error("the store refuses a write of this size: {0}")]
    TooLarge(String),
    #[error(transparent)]
    Damaged(Damaged),
}

#[derive(Debug, thiserror::Error)]
#[error("{} is damaged ({why})", path.display())]
pub struct Damaged {
    path: PathBuf,
    why: String,
}

/// Writes that are stored together or not at all, within [`MAX_WRITES`] and [`MAX_BYTES`].
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// Counts from 1 in each term.
    pub number: u64,
    /// `None` deletes the key.
    pub writes: BTreeMap<String, Option<Vec<u8>>>,
}

impl Transaction {
    /// Every store keeps to these limits, so that what one has taken another can take too.
    pub fn check_limits(&self) -> Result<(), Error> {
        let sizes =
            self.writes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len));
        match (self.writes.len(), sizes.sum::<usize>()) {
            (..=MAX_WRITES, ..=MAX_BYTES) => Ok(()),
            (_, bytes) => {
                Err(Error::TooLarge(format!("{bytes} bytes, and the limit is {MAX_BYTES}")))
            }
        }
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Waits to become the one writer. `address` is where other controllers can reach this one.
    async fn lead(&self, address: &str) -> Result<Arc<dyn Term>, Error>;

    /// The address of the present writer, if there is one.
    async fn leader(&self) -> Result<Option<String>, Error>;
}

/// One term as the store's writer.
#[async_trait]
pub trait Term: Send + Sync {
    /// Every key with its value, in order.
    async fn list(&self) -> Result<Vec<Row>, Error>;

    /// Makes a transaction durable, unless the term has ended. After `Unavailable`, repeat it until
    /// the outcome is known: a repeat, however late it arrives, changes nothing.
    async fn commit(&self, transaction: &Transaction) -> Result<(), Error>;

    /// Fails with `TooLarge` if `commit` would, and changes nothing. An etcd may have lower limits
    /// than ours.
    async fn dry_run(&self, transaction: &Transaction) -> Result<(), Error> {
        transaction.check_limits()
    }

    /// Returns false if another process may have become the writer. After a pause of this process,
    /// it knows that before `ended` does. It is always true of a store that only one process can
    /// open.
    fn is_current(&self) -> bool {
        true
    }

    /// Returns when another may have become the writer.
    async fn ended(&self);

    /// Ends the term, so that another need not wait for it to run out.
    async fn resign(&self);
}
