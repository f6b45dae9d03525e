//! Work that the journal does between two transactions, when nothing else writes to the store.

use anyhow::bail;
use tartfleet_core::{Record, restore};
use tartfleet_store::{
    Error, Row, Term, Transaction, rewrite,
    writes::{Write, commit_all},
};
use tokio::sync::oneshot;
use tracing::info;

use super::writer::{Writer, decode, encode};

/// An answer that never comes means that the term has ended.
pub enum JournalTask {
    List(oneshot::Sender<Result<Vec<Row>, Error>>),
    /// Answered once it is sure to take effect, or sure not to.
    Restore(Vec<Record>, oneshot::Sender<anyhow::Result<()>>),
}

impl JournalTask {
    /// `last` is the number of the term's last transaction. Fails if the term is over.
    pub async fn run(self, writer: &Writer, last: &mut u64) -> Result<(), Error> {
        let rows = match writer.term.list().await {
            Err(error @ Error::Damaged(_)) => return Err(error),
            rows => rows,
        };
        // If this passes the fence, no other leader wrote while the rows were read.
        *last += 1;
        writer.settle(Transaction { number: *last, ..Transaction::default() }).await?;
        match self {
            Self::List(answer) => drop(answer.send(rows)),
            Self::Restore(backup, answer) => {
                match restore_writes(&*writer.term, rows, backup).await {
                    Ok(writes) => {
                        answer.send(stage(writes, writer, last).await?).ok();
                        // The next term finishes a sealed restore, and clears away any other.
                        return Err(Error::Deposed);
                    }
                    Err(error) => drop(answer.send(Err(error))),
                }
            }
        }
        Ok(())
    }
}

/// The writes that restore `backup`, if the store would take them.
async fn restore_writes(
    term: &dyn Term,
    present: Result<Vec<Row>, Error>,
    backup: Vec<Record>,
) -> anyhow::Result<Vec<Write>> {
    let writes = Vec::from_iter(restore(decode(present?, "store")?, backup)?.iter().map(encode));
    if let Some(largest) = writes.iter().max_by_key(|(_, value)| value.as_ref().map(Vec::len)) {
        let alone = Transaction { number: 0, writes: [largest.clone()].into() };
        if let Err(error @ Error::TooLarge(_)) = term.dry_run(&alone).await {
            bail!("its record `{}` is too large: {error}", largest.0);
        }
    }
    Ok(writes)
}

/// The inner error is the store's refusal of a part. The restore is then never sealed.
async fn stage(
    writes: Vec<Write>,
    writer: &Writer,
    last: &mut u64,
) -> Result<anyhow::Result<()>, Error> {
    let mut parts = rewrite::stage(writes);
    let seal = Vec::from_iter(parts.pop());
    for writes in [parts, seal] {
        if let Some((_, error)) =
            commit_all(writes, last, |transaction| writer.settle(transaction)).await?.pop()
        {
            return Ok(Err(error.into()));
        }
    }
    info!("a backup is staged, and the next term begins with it");
    Ok(Ok(()))
}
