//! The store for one machine: a redb file, which one process at a time can have open.

use std::{path::Path, sync::Arc};

use anyhow::{Context, bail};
use async_trait::async_trait;
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::sync::watch;

use crate::{Error, Store, Term, Transaction};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// The file is read once, so a large cache would buy nothing.
const CACHE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct FileStore {
    database: Arc<Database>,
    seat: Arc<watch::Sender<Seat>>,
}

#[derive(Default)]
struct Seat {
    term: u64,
    /// The writer's address; `None` between terms.
    holder: Option<String>,
    committed: u64,
}

impl FileStore {
    /// Creates the file if need be.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let database = match Database::builder().set_cache_size(CACHE_BYTES).create(path) {
                Err(DatabaseError::DatabaseAlreadyOpen) => bail!("another process is using it"),
                database => database?,
            };
            write(&database, &Transaction::default())?;
            Ok(Self { database: Arc::new(database), seat: Arc::default() })
        };
        open().with_context(|| format!("cannot open the store {}", path.display()))
    }
}

#[async_trait]
impl Store for FileStore {
    async fn lead(&self, address: &str) -> Result<Arc<dyn Term>, Error> {
        let mut won = None;
        while won.is_none() {
            self.seat.subscribe().wait_for(|seat| seat.holder.is_none()).await.ok();
            self.seat.send_if_modified(|seat| {
                if seat.holder.is_none() {
                    *seat =
                        Seat { term: seat.term + 1, holder: Some(address.into()), committed: 0 };
                    won = Some(seat.term);
                }
                won.is_some()
            });
        }
        Ok(Arc::new(FileTerm { store: self.clone(), term: won.unwrap_or_default() }))
    }

    async fn leader(&self) -> Result<Option<String>, Error> {
        Ok(self.seat.borrow().holder.clone())
    }
}

#[derive(Clone)]
struct FileTerm {
    store: FileStore,
    term: u64,
}

impl FileTerm {
    fn holds(&self, seat: &Seat) -> bool {
        seat.term == self.term && seat.holder.is_some()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let term = self.clone();
        let task = tokio::task::spawn_blocking(move || work(term));
        task.await.map_err(|error| Error::Unavailable(error.into()))?
    }
}

#[async_trait]
impl Term for FileTerm {
    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, Error> {
        self.blocking(|term| read(&term.store.database).map_err(Error::Unavailable)).await
    }

    async fn commit(&self, transaction: &Transaction) -> Result<(), Error> {
        let transaction = transaction.clone();
        self.blocking(move |term| {
            let mut result = Err(Error::Deposed);
            // The seat is held throughout, so the term cannot end between the check and the write.
            term.store.seat.send_if_modified(|seat| {
                if term.holds(seat) && transaction.number <= seat.committed {
                    result = Ok(());
                } else if term.holds(seat) {
                    result = write(&term.store.database, &transaction)
                        .map(|()| seat.committed = transaction.number)
                        .map_err(Error::Unavailable);
                }
                false
            });
            result
        })
        .await
    }

    async fn ended(&self) {
        self.store.seat.subscribe().wait_for(|seat| !self.holds(seat)).await.ok();
    }

    async fn resign(&self) {
        self.store.seat.send_if_modified(|seat| self.holds(seat) && seat.holder.take().is_some());
    }
}

fn read(database: &Database) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let table = database.begin_read()?.open_table(RECORDS)?;
    let rows = table.iter()?.map(|row| {
        let (key, value) = row?;
        Ok((key.value().to_owned(), value.value().to_owned()))
    });
    rows.collect()
}

fn write(database: &Database, transaction: &Transaction) -> anyhow::Result<()> {
    let writing = database.begin_write()?;
    let mut table = writing.open_table(RECORDS)?;
    for (key, value) in &transaction.writes {
        match value {
            Some(value) => table.insert(key.as_str(), value.as_slice())?,
            None => table.remove(key.as_str())?,
        };
    }
    drop(table);
    Ok(writing.commit()?)
}
