//! Backups and restores. The journal does each between two transactions, when the store is still.

use anyhow::Context;
use tartfleet_core::{Record, restore};
use tartfleet_store::{
    Error, Row, Term, Transaction, backup,
    rewrite::{self, Write},
};
use tokio::sync::oneshot;
use tracing::info;

use crate::{
    controller::Shared,
    journal::{encode, settle},
};

/// An answer that never comes means that the term has ended.
pub enum Chore {
    Backup(oneshot::Sender<Result<Vec<Row>, Error>>),
    /// Answered once it is sure to take effect. The term then ends.
    Restore(Vec<Record>, oneshot::Sender<anyhow::Result<()>>),
}

impl Chore {
    /// `last` is the number of the term's last transaction. Fails if the term is over.
    pub async fn run(self, term: &dyn Term, last: &mut u64, shared: &Shared) -> Result<(), Error> {
        let rows = term.list().await;
        // If this passes the fence, no other leader wrote while the rows were read.
        *last += 1;
        settle(term, &Transaction { number: *last, ..Transaction::default() }, shared).await?;
        match self {
            Self::Backup(answer) => drop(answer.send(rows)),
            Self::Restore(backup, answer) => match staged(rows, backup) {
                Ok(writes) => {
                    for transaction in rewrite::transactions(writes, *last + 1) {
                        settle(term, &transaction, shared).await?;
                    }
                    info!("a backup is staged, and the next term begins with it");
                    answer.send(Ok(())).ok();
                    return Err(Error::Deposed);
                }
                Err(error) => drop(answer.send(Err(error))),
            },
        }
        Ok(())
    }
}

fn staged(present: Result<Vec<Row>, Error>, backup: Vec<Record>) -> anyhow::Result<Vec<Write>> {
    let changes = restore(decode(present?, "store")?, backup)?;
    Ok(rewrite::stage(changes.iter().map(encode)))
}

/// The records of a backup, if this controller could lead on them.
pub fn read(file: &[u8], shared: &Shared) -> anyhow::Result<Vec<Record>> {
    let records = decode(backup::unpack(file)?, "backup")?;
    if !records.contains(&Record::Authority(shared.authority.fingerprint().to_string())) {
        return Err(tartfleet_core::LoadError::OtherCluster.into());
    }
    for record in &records {
        if let Record::Fleet(fleet) = record {
            for (_, file) in fleet.secret_files() {
                shared.secrets.read(file).context("its fleet needs a secret; copy that first")?;
            }
        }
    }
    Ok(records)
}

pub fn decode(rows: Vec<Row>, place: &str) -> anyhow::Result<Vec<Record>> {
    let record = |(key, bytes): Row| {
        Record::decode(&bytes).with_context(|| format!("cannot read {key} in the {place}"))
    };
    rows.into_iter().map(record).collect()
}
