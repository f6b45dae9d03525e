//! Build caches.
//!
//! - `transfer`: copies a master to or from the bucket.

pub mod transfer;
