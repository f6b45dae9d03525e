//! Backups and restores. The journal does each between two transactions, when the store is still.

pub mod rolling;

use anyhow::bail;
use tartfleet_core::Record;
use tartfleet_store::{Row, backup};
use tokio::{sync::oneshot, task::spawn_blocking};

use crate::{
    context::Context,
    leader::{CommitError, JournalTask, Leader, decode},
};

/// All that the store holds at one moment.
pub async fn rows(leader: &Leader) -> anyhow::Result<Vec<Row>> {
    // The store is to have all that the leader has.
    leader.flush().await?;
    let (answer, rows) = oneshot::channel();
    leader.queue_task(JournalTask::List(answer));
    Ok(rows.await.map_err(|_| CommitError::Deposed)??)
}

pub async fn make(leader: &Leader) -> anyhow::Result<Vec<u8>> {
    let rows = rows(leader).await?;
    Ok(spawn_blocking(|| backup::pack(rows)).await?)
}

/// The records of a backup, if this controller could lead on them.
pub fn read(file: &[u8], context: &Context) -> anyhow::Result<Vec<Record>> {
    let records = decode(backup::unpack(file)?, "backup")?;
    if !records.contains(&Record::Authority(context.authority().fingerprint().to_string())) {
        return Err(tartfleet_core::LoadError::OtherCluster.into());
    }
    for record in &records {
        if let Record::Fleet(fleet) = record
            && let Err((_, error)) = context.secrets.check(fleet)
        {
            bail!("its fleet needs a secret; copy that first: {error}");
        }
    }
    Ok(records)
}
