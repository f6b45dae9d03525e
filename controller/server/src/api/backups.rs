//! Sending a backup, and taking one in.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tartfleet_model::Role;
use tartfleet_proto::{
    backup_parts,
    pb::{self, backups_server::Backups},
};
use tartfleet_store::backup::{self, Unreadable};
use tokio::{sync::oneshot, task::spawn_blocking};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api};
use crate::{
    backups::{self, Chore},
    leader::Unstored,
};

#[tonic::async_trait]
impl Backups for Api {
    type BackupStream = BoxStream<'static, Result<pb::BackupPart, Status>>;

    async fn backup(&self, request: Request<pb::BackupRequest>) -> Answer<Self::BackupStream> {
        let attempt = self.attempt(&request, Role::ADMINS, "backup".into())?;
        attempt.commit(|_, _| Ok(())).await?;
        let (answer, rows) = oneshot::channel();
        attempt.leader.ask_journal(Chore::Backup(answer));
        let rows = rows.await.map_err(|_| Unstored::Deposed)?;
        let rows = rows.map_err(|error| Status::unavailable(error.to_string()))?;
        let file = spawn_blocking(|| backup::pack(rows)).await.map_err(internal)?;
        Ok(Response::new(backup_parts(file.into()).map(Ok).boxed()))
    }

    async fn restore(
        &self,
        request: Request<Streaming<pb::BackupPart>>,
    ) -> Answer<pb::RestoreResponse> {
        let attempt = self.attempt(&request, Role::ADMINS, "restore".into())?;
        let refuse = |error: anyhow::Error| {
            attempt.refuse(Status::invalid_argument(format!("nothing was restored: {error:#}")))
        };
        let (mut parts, mut file) = (request.into_inner(), Vec::new());
        while let Some(part) = parts.message().await? {
            file.extend(part.bytes);
            if file.len() > backup::MAX_BYTES {
                return Err(refuse(Unreadable::TooLarge.into()));
            }
        }
        let shared = self.0.clone();
        let records = spawn_blocking(move || backups::read(&file, &shared));
        let records = records.await.map_err(internal)?.map_err(refuse)?;

        attempt.commit(|_, _| Ok(())).await?;
        let (answer, staged) = oneshot::channel();
        attempt.leader.ask_journal(Chore::Restore(records, answer));
        staged.await.map_err(|_| Unstored::Deposed)?.map_err(refuse)?;
        // So that the caller's next call cannot be answered from before the restore.
        let mut leading = self.0.leading.subscribe();
        let is_ours = |leader: &Arc<_>| Arc::ptr_eq(leader, &attempt.leader);
        leading.wait_for(|it| !it.as_ref().is_ok_and(is_ours)).await.map_err(internal)?;
        Ok(pb::RestoreResponse {}.into())
    }
}

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}
