//! The store for one machine: a redb file, which one process at a time can have open.

use std::{
    cell::Cell,
    fs::{self, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::OpenOptionsExt,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    sync::{Arc, Once},
};

use anyhow::{Context, anyhow, bail};
use async_trait::async_trait;
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::sync::watch;

use crate::{Damaged, Error, Row, Store, Term, Transaction};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// The file is read once, so a large cache would buy nothing.
const CACHE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct FileStore {
    file: Arc<StoreFile>,
    lease: Arc<watch::Sender<Lease>>,
}

#[derive(Default)]
struct Lease {
    term: u64,
    /// The writer's address; `None` between terms.
    holder: Option<String>,
    committed: u64,
}

impl FileStore {
    /// Creates the file if need be.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let lock = File::create(path.with_added_extension("lock"))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another process is using it"),
                locked => locked?,
            }
            if !path.try_exists()? {
                create(path)?;
            }
            let file = StoreFile { database: Mutex::default(), path: path.into(), _lock: lock };
            file.with(|_| Ok(()))?;
            Ok(Self { file: Arc::new(file), lease: Arc::default() })
        };
        open().with_context(|| format!("cannot open the store {}", path.display()))
    }
}

struct StoreFile {
    /// `None` after a failure, such as a full disk, as redb then does nothing until it is reopened.
    database: Mutex<Option<Database>>,
    path: PathBuf,
    /// Keeps other processes out, even while the database is closed.
    _lock: File,
}

impl StoreFile {
    fn with<T>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        let mut kept = self.database.lock();
        let attempt = || {
            let mut database = kept.take().map_or_else(|| open(&self.path), Ok)?;
            let result = work(&mut database)?;
            *kept = Some(database);
            Ok(result)
        };
        let damaged = |why| Error::Damaged(Damaged { path: self.path.clone(), why });
        match catch_quietly(attempt).ok_or_else(|| damaged("its pages make no sense".into()))? {
            Ok(result) => Ok(result),
            Err(error) if is_outage(&error) => {
                Err(Error::Unavailable(anyhow!(error).context(self.path.display().to_string())))
            }
            Err(error) => Err(damaged(error.to_string())),
        }
    }
}

/// Whether the trouble is with the disk or the system, and not with what the file holds.
fn is_outage(error: &redb::Error) -> bool {
    match error {
        redb::Error::Io(error) => {
            !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
        }
        redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen => true,
        _ => false,
    }
}

/// redb panics at some kinds of damage. This gives `None` for that, and prints nothing.
fn catch_quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CAUGHT.get() {
                usual(panic);
            }
        }));
    });
    IS_CAUGHT.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(false);
    result.ok()
}

#[async_trait]
impl Store for FileStore {
    async fn lead(&self, address: &str) -> Result<Arc<dyn Term>, Error> {
        let mut won = None;
        while won.is_none() {
            self.lease.subscribe().wait_for(|lease| lease.holder.is_none()).await.ok();
            self.lease.send_if_modified(|lease| {
                if lease.holder.is_none() {
                    *lease =
                        Lease { term: lease.term + 1, holder: Some(address.into()), committed: 0 };
                    won = Some(lease.term);
                }
                won.is_some()
            });
        }
        Ok(Arc::new(FileTerm { store: self.clone(), term: won.unwrap_or_default() }))
    }

    async fn leader(&self) -> Result<Option<String>, Error> {
        Ok(self.lease.borrow().holder.clone())
    }
}

#[derive(Clone)]
struct FileTerm {
    store: FileStore,
    term: u64,
}

impl FileTerm {
    fn holds(&self, lease: &Lease) -> bool {
        lease.term == self.term && lease.holder.is_some()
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
    async fn list(&self) -> Result<Vec<Row>, Error> {
        self.blocking(|term| term.store.file.with(read)).await
    }

    async fn commit(&self, transaction: &Transaction) -> Result<(), Error> {
        transaction.check_limits()?;
        let transaction = transaction.clone();
        self.blocking(move |term| {
            let mut result = Err(Error::Deposed);
            // The lease is locked throughout, so the term cannot end between the check and the
            // write.
            term.store.lease.send_if_modified(|lease| {
                if term.holds(lease) && transaction.number <= lease.committed {
                    result = Ok(());
                } else if term.holds(lease) {
                    result = (term.store.file.with(|database| write(database, &transaction)))
                        .map(|()| lease.committed = transaction.number);
                }
                false
            });
            result
        })
        .await
    }

    async fn ended(&self) {
        self.store.lease.subscribe().wait_for(|lease| !self.holds(lease)).await.ok();
    }

    async fn resign(&self) {
        self.store
            .lease
            .send_if_modified(|lease| self.holds(lease) && lease.holder.take().is_some());
    }
}

/// Creates the file under another name first, as one that a crash left half made could never be
/// opened.
fn create(path: &Path) -> anyhow::Result<()> {
    let unfinished = path.with_added_extension("new");
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    write(&Database::create(&unfinished)?, &Transaction::default())?;
    fs::rename(unfinished, path)?;
    Ok(File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()?)
}

fn open(path: &Path) -> Result<Database, redb::Error> {
    let mut database = Database::builder().set_cache_size(CACHE_BYTES).open(path)?;
    database.check_integrity()?;
    Ok(database)
}

fn read(database: &mut Database) -> Result<Vec<Row>, redb::Error> {
    // redb looks at no checksum as it reads, and the file may have been open for months.
    database.check_integrity()?;
    let table = database.begin_read()?.open_table(RECORDS)?;
    let rows = table.iter()?.map(|row| {
        let (key, value) = row?;
        Ok((key.value().to_owned(), value.value().to_owned()))
    });
    rows.collect()
}

fn write(database: &Database, transaction: &Transaction) -> Result<(), redb::Error> {
    let mut writing = database.begin_write()?;
    // Otherwise redb takes damage to the last transaction for a crash, and silently drops it.
    writing.set_two_phase_commit(true);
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
