//! The keys of a cluster's objects, which are `tartfleet/CLUSTER_ID/TRANSFER_ID/PART`.

use tartfleet_model::base::ClusterId;
use tartfleet_model::cache::TransferId;

/// Every cluster's keys begin with this.
pub const ROOT: &str = "tartfleet/";

/// One part of an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub upload: TransferId,
    pub part: u32,
}

/// What the keys of one cluster begin with.
pub struct Prefix(String);

impl Prefix {
    pub fn of(cluster: &ClusterId) -> Self {
        Self(format!("{ROOT}{cluster}/"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn key(&self, Object { upload, part }: Object) -> String {
        format!("{}{upload}/{part}", self.0)
    }

    /// `None` unless this cluster would write exactly that key.
    pub fn object(&self, key: &str) -> Option<Object> {
        let (upload, part) = key.strip_prefix(&self.0)?.split_once('/')?;
        let upload = TransferId(u64::from_str_radix(upload, 16).ok()?);
        Some(Object { upload, part: part.parse().ok()? }).filter(|object| self.key(*object) == key)
    }
}
