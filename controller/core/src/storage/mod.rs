//! What the store holds. The store itself is in another crate, as this one does no I/O.
//!
//! - `record` lists the kinds of record and their keys.
//! - `restore` merges a backup into a store, and `restore_summary` says what that would change.

mod record;
mod restore;
mod restore_summary;

pub use record::{Change, Key, LoadError, Record, page_changes};
pub use restore::{restore, restored_fleet};
pub use restore_summary::restore_summary;
