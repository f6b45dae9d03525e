//! Copying a master between a node and the bucket.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};

use super::Master;
use crate::base::{ByteSize, Checksum};

/// A random number. An upload's id also names its objects, so no object is ever written twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransferId(pub u64);

impl fmt::Display for TransferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// An order to copy one master. The node asks the controller for a presigned URL for each part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub id: TransferId,
    pub master: Master,
    /// For a download, the checksum of the whole file. `None` for an upload.
    pub sha256: Option<Checksum>,
    /// The most to send or receive in a second.
    pub bandwidth: ByteSize,
}

impl Transfer {
    /// S3 takes at most 5 GiB in one request, and a small part is cheap to try again.
    pub const PART: ByteSize = ByteSize::mib(256);

    pub fn is_upload(&self) -> bool {
        self.sha256.is_none()
    }

    /// The bytes of the file that go in each object, in order.
    pub fn parts(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let (size, part) = (self.master.size.0, Self::PART.0);
        (0..size.div_ceil(part))
            .map(move |index| index * part..size.min((index * part).saturating_add(part)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransferReport {
    pub id: TransferId,
    pub outcome: TransferOutcome,
    /// The checksum of a file that has been uploaded.
    pub sha256: Option<Checksum>,
    /// Empty if it is done. It never holds a URL, as that is a credential.
    pub error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferOutcome {
    Done,
    /// The node has replaced or evicted the master that it was to upload.
    Superseded,
    /// The bucket lacks a part, or the parts do not have the checksum.
    Damaged,
    Failed,
}
