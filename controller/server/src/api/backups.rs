//! Sending a backup, and taking one in.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tartfleet_core::{Record, restored_fleet};
use tartfleet_model::{Fleet, Role};
use tartfleet_proto::{
    backup_parts,
    pb::{self, backups_server::Backups},
};
use tartfleet_store::backup::{self, Unreadable};
use tokio::{sync::oneshot, task::spawn_blocking};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, apply::yaml};
use crate::{
    backups::{self, Chore},
    leader::{Leader, Unstored},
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

    async fn preview_restore(
        &self,
        request: Request<Streaming<pb::BackupPart>>,
    ) -> Answer<pb::RestoreResponse> {
        let (_, leader) = self.admit(&request, Role::ADMINS)?;
        let records = self.receive(request.into_inner()).await?;
        Ok(outcome(&leader, &records)?.0.into())
    }

    async fn restore(
        &self,
        request: Request<Streaming<pb::BackupPart>>,
    ) -> Answer<pb::RestoreResponse> {
        let mut attempt = self.attempt(&request, Role::ADMINS, "restore".into())?;
        let records = self.receive(request.into_inner()).await.map_err(|it| attempt.refuse(it))?;
        let (response, changes) = outcome(&attempt.leader, &records)?;
        if !changes.is_empty() {
            attempt.action = format!("restore: {}", changes.join("; "));
        }

        attempt.commit(|_, _| Ok(())).await?;
        let (answer, staged) = oneshot::channel();
        attempt.leader.ask_journal(Chore::Restore(records, answer));
        staged.await.map_err(|_| Unstored::Deposed)?.map_err(|it| attempt.refuse(unfit(it)))?;
        // So that the caller's next call cannot be answered from before the restore.
        let mut leading = self.0.leading.subscribe();
        let is_ours = |leader: &Arc<_>| Arc::ptr_eq(leader, &attempt.leader);
        leading.wait_for(|it| !it.as_ref().is_ok_and(is_ours)).await.map_err(internal)?;
        Ok(response.into())
    }
}

impl Api {
    async fn receive(&self, mut parts: Streaming<pb::BackupPart>) -> Result<Vec<Record>, Status> {
        let mut file = Vec::new();
        while let Some(part) = parts.message().await? {
            file.extend(part.bytes);
            if file.len() > backup::MAX_BYTES {
                return Err(unfit(Unreadable::TooLarge.into()));
            }
        }
        let shared = self.0.clone();
        let records = spawn_blocking(move || backups::read(&file, &shared));
        records.await.map_err(internal)?.map_err(unfit)
    }
}

/// What a restore does to the fleet: for the caller, and for the audit log.
fn outcome(
    leader: &Leader,
    backup: &[Record],
) -> Result<(pb::RestoreResponse, Vec<String>), Status> {
    let before = leader.fleet.borrow().clone();
    let (after, then) =
        (restored_fleet(&before, backup), restored_fleet(&Fleet::default(), backup));
    let kept = after.node_groups.iter().filter(|it| !then.node_groups.contains(it));
    let kept_groups = kept.map(|it| it.name.to_string()).collect();
    let response =
        pb::RestoreResponse { before: yaml(&before)?, after: yaml(&after)?, kept_groups };
    Ok((response, after.changes(&before)))
}

fn unfit(error: anyhow::Error) -> Status {
    Status::invalid_argument(format!("nothing was restored: {error:#}"))
}

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}
