//! The scheduler and the scaler each have one active copy: the one that holds the service's lease.

use parking_lot::Mutex;

#[derive(Default)]
pub struct Leases {
    pub scheduler: Lease,
    pub scaler: Lease,
}

#[derive(Default)]
pub struct Lease {
    /// The holder keeps this locked, and the standbys wait for it in order of arrival.
    pub queue: tokio::sync::Mutex<()>,
    /// The fencing token that the holder sends with each proposal; `None` while nobody holds it.
    pub term: Mutex<Option<u64>>,
}
