//! Backups and restores. The journal does each between two transactions, when the store is still.

pub mod rolling;

use anyhow::{Context, bail};
use tartfleet_core::{Record, restore};
use tartfleet_store::{
    Error, Row, Term, Transaction, backup, rewrite,
    writes::{Write, commit_all},
};
use tokio::{sync::oneshot, task::spawn_blocking};
use tracing::info;

use crate::{
    leader::{
        Leader, Unstored,
        journal::{encode, settle},
    },
    process::Shared,
};

/// An answer that never comes means that the term has ended.
pub enum Chore {
    List(oneshot::Sender<Result<Vec<Row>, Error>>),
    /// Answered once it is sure to take effect, or sure not to.
    Restore(Vec<Record>, oneshot::Sender<anyhow::Result<()>>),
}

impl Chore {
    /// `last` is the number of the term's last transaction. Fails if the term is over.
    pub async fn run(self, term: &dyn Term, last: &mut u64, shared: &Shared) -> Result<(), Error> {
        let rows = match term.list().await {
            Err(error @ Error::Damaged(_)) => return Err(error),
            rows => rows,
        };
        // If this passes the fence, no other leader wrote while the rows were read.
        *last += 1;
        settle(term, Transaction { number: *last, ..Transaction::default() }, shared).await?;
        match self {
            Self::List(answer) => drop(answer.send(rows)),
            Self::Restore(backup, answer) => match restoring(term, rows, backup).await {
                Ok(writes) => {
                    answer.send(stage(writes, term, last, shared).await?).ok();
                    // The next term finishes a sealed restore, and clears away any other.
                    return Err(Error::Deposed);
                }
                Err(error) => drop(answer.send(Err(error))),
            },
        }
        Ok(())
    }
}

/// The writes that restore `backup`, if the store would take them.
async fn restoring(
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
    term: &dyn Term,
    last: &mut u64,
    shared: &Shared,
) -> Result<anyhow::Result<()>, Error> {
    let mut parts = rewrite::stage(writes);
    let seal = Vec::from_iter(parts.pop());
    for writes in [parts, seal] {
        if let Some((_, error)) =
            commit_all(writes, last, |it| settle(term, it, shared)).await?.pop()
        {
            return Ok(Err(error.into()));
        }
    }
    info!("a backup is staged, and the next term begins with it");
    Ok(Ok(()))
}

/// All that the store holds at one moment.
pub async fn rows(leader: &Leader) -> anyhow::Result<Vec<Row>> {
    // The store is to have all that the leader has.
    leader.commit(|_, _| ()).await?;
    let (answer, rows) = oneshot::channel();
    leader.ask_journal(Chore::List(answer));
    Ok(rows.await.map_err(|_| Unstored::Deposed)??)
}

pub async fn make(leader: &Leader) -> anyhow::Result<Vec<u8>> {
    let rows = rows(leader).await?;
    Ok(spawn_blocking(|| backup::pack(rows)).await?)
}

/// The records of a backup, if this controller could lead on them.
pub fn read(file: &[u8], shared: &Shared) -> anyhow::Result<Vec<Record>> {
    let records = decode(backup::unpack(file)?, "backup")?;
    if !records.contains(&Record::Authority(shared.authority().fingerprint().to_string())) {
        return Err(tartfleet_core::LoadError::OtherCluster.into());
    }
    for record in &records {
        if let Record::Fleet(fleet) = record
            && let Err((_, error)) = shared.check_secrets(fleet)
        {
            bail!("its fleet needs a secret; copy that first: {error}");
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
