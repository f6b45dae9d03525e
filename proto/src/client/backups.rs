//! Fetching a backup, and sending one.

use std::sync::Arc;

use tokio_stream::Stream;

use super::{Client, Error, MAX_ANSWER_BYTES};
use crate::pb::{self, backups_client::BackupsClient};

/// Small enough not to hold up a connection's pings.
const PART_BYTES: usize = 256 << 10;

pub fn backup_parts(file: Arc<[u8]>) -> impl Stream<Item = pb::BackupPart> {
    tokio_stream::iter((0..).map_while(move |index| {
        file.chunks(PART_BYTES).nth(index).map(|part| pb::BackupPart { bytes: part.into() })
    }))
}

impl Client {
    pub async fn backup(&self) -> Result<Vec<u8>, Error> {
        let call = async |channel| BackupsClient::new(channel).backup(pb::BackupRequest {}).await;
        let (mut parts, mut file) = (self.call(call).await?, Vec::new());
        while let Some(part) = parts.message().await? {
            file.extend(part.bytes);
        }
        Ok(file)
    }

    /// Restores a backup, or previews that. It is safe to repeat. No controller leads for a moment
    /// after a restore.
    pub async fn restore(
        &self,
        file: Arc<[u8]>,
        dry_run: bool,
    ) -> Result<pb::RestoreResponse, Error> {
        let call = async |channel| {
            let mut backups =
                BackupsClient::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
            let parts = backup_parts(file.clone());
            if dry_run {
                backups.preview_restore(parts).await
            } else {
                backups.restore(parts).await
            }
        };
        self.call(call).await
    }
}
