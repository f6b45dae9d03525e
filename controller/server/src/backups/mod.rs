//! Makes and reads backup files. `rolling` keeps recent ones for `tartfleet up`.

pub mod rolling;

use anyhow::bail;
use tartfleet_core::Record;
use tartfleet_store::{Row, backup};
use tokio::{sync::oneshot, task::spawn_blocking};

use crate::{
    context::Context,
    leader::{CommitError, JournalTask, Leader, decode},
};

/// Returns everything that the store holds at one moment.
pub async fn rows(leader: &Leader) -> anyhow::Result<Vec<Row>> {
    // The backup must include the changes that are still only in memory.
    leader.flush().await?;
    let (answer, rows) = oneshot::channel();
    leader.queue_task(JournalTask::List(answer));
    Ok(rows.await.map_err(|_| CommitError::Deposed)??)
}

pub async fn make(leader: &Leader) -> anyhow::Result<Vec<u8>> {
    let rows = rows(leader).await?;
    Ok(spawn_blocking(|| backup::pack(rows)).await?)
}

/// Returns the records of a backup. It fails if they are another cluster's, or need a secret that
/// is missing here.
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
