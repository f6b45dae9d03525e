//! Streams GitHub's runner program to a node, which has no credentials to fetch it by itself.

use std::{sync::Arc, time::Duration};

use tartfleet_model::base::Checksum;
use tartfleet_proto::pb;
use tokio::sync::{Semaphore, mpsc};
use tonic::Status;

use crate::{api::Stream, leader::Leader, sources::github::GitHubSource};

const CONCURRENT_DOWNLOADS: usize = 8;
/// A download is dropped if its node reads nothing for this long, to make room for another.
const STALLED: Duration = Duration::from_secs(30);

/// Limits how many downloads run at once.
#[derive(Clone)]
pub struct Downloads(Arc<Semaphore>);

impl Default for Downloads {
    fn default() -> Self {
        Self(Semaphore::new(CONCURRENT_DOWNLOADS).into())
    }
}

impl Downloads {
    pub async fn start(
        &self,
        source: &GitHubSource,
        leader: &Leader,
        sha256: Checksum,
    ) -> Result<Stream<pb::FetchRunnerProgramResponse>, Status> {
        let offered = leader.read(|cluster| {
            let mut programs =
                cluster.programs().filter(|(offer, _)| offer.program.sha256 == sha256);
            programs.next().map(|(offer, github)| (offer.program, source.clients.get(github)))
        });
        let (program, client) = offered
            .ok_or_else(|| Status::not_found("no pool's GitHub offers that runner program"))?;
        let permit = self.0.clone().try_acquire_owned();
        let permit = permit
            .map_err(|_| Status::resource_exhausted("too many nodes are fetching at once"))?;
        let failed = |error: tartfleet_github::Error| Status::aborted(error.to_string());
        let mut download = client.download(&program).await.map_err(failed)?;
        let (parts, stream) = mpsc::channel(4);
        tokio::spawn(async move {
            let _permit = permit;
            while let Some(part) = download.next_part().await.transpose() {
                let part = part.map(|part| pb::FetchRunnerProgramResponse { part }).map_err(failed);
                let last = part.is_err();
                if parts.send_timeout(part, STALLED).await.is_err() || last {
                    break;
                }
            }
        });
        Ok(Stream::new(stream))
    }
}
