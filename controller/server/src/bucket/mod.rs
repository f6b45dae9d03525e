//! The S3 bucket through which nodes share caches. The controller signs a URL for each part that a
//! node sends or fetches, and deletes the objects that are no longer in use.
//!
//! - `sweep`: the leader's task that deletes them, and notices those that have gone missing.
//! - `doctor`: the checks of `tartfleet doctor`.
//! - `s3`: the calls to S3.
//! - `presign`, `address`, `keys`: a URL's signature, its bucket's address, and its object's key.
//! - `credentials`: the controller's AWS credentials.
//! - `error`: why a call failed, and the cure.

mod address;
mod credentials;
pub mod doctor;
mod error;
mod keys;
mod presign;
mod s3;
pub mod sweep;

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tartfleet_model::base::NodeName;
use tartfleet_model::cache::TransferId;
use tonic::Status;

use self::{
    keys::{Object, Prefix},
    presign::Action,
    s3::S3,
};
use crate::leader::Leader;

/// What this process needs to use whichever bucket the fleet names.
#[derive(Default)]
pub struct Buckets {
    s3: S3,
    /// The uploads that have been given a URL since the sweep last took this set. One of them can
    /// begin and end between two of the sweep's looks at the cluster.
    uploads: Mutex<BTreeSet<TransferId>>,
}

impl Buckets {
    /// Signs a URL for one part of the transfer that `node` has been assigned, and for no other.
    pub async fn url_for_part(
        &self,
        leader: &Leader,
        node: &NodeName,
        transfer: TransferId,
        part: u32,
    ) -> Result<String, Status> {
        let (prefix, found) = leader
            .read(|cluster| (Prefix::of(cluster.id()), cluster.cache_part(node, transfer, part)));
        let found =
            found.ok_or_else(|| Status::not_found("this node has no such transfer or part"))?;
        let key = prefix.key(Object { upload: found.object, part });
        let action = if found.is_upload {
            self.uploads.lock().insert(found.object);
            Action::Put { key: &key, length: found.length }
        } else {
            Action::Get { key: &key }
        };
        let url = self.s3.presign(&found.bucket, action).await;
        url.map(String::from).map_err(|error| Status::failed_precondition(error.to_string()))
    }
}
