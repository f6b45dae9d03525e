//! A change of any size that takes effect whole or not at all.
//!
//! Its writes are first stored as data, in parts, and then a seal. Whoever leads next carries out a
//! sealed rewrite and discards an unsealed one, before it reads anything else.

use std::collections::BTreeMap;

use crate::{Error, MAX_BYTES, MAX_WRITES, Row, Term, Transaction, backup};

const PARTS: &str = "rewrite/parts/";
const SEAL: &str = "rewrite/seal";
const PART_BYTES: usize = MAX_BYTES / 2;

/// `None` deletes the key.
pub type Write = (String, Option<Vec<u8>>);

/// What a write takes of a transaction's [`MAX_BYTES`].
pub fn size((key, value): &Write) -> usize {
    key.len() + value.as_ref().map_or(0, Vec::len)
}

/// The writes that stage a rewrite, to be committed in order. The term must write nothing after them.
pub fn stage(writes: impl IntoIterator<Item = Write>) -> Vec<Write> {
    // No record is empty, so that can stand for a deletion.
    let log = backup::pack(writes.into_iter().map(|(key, value)| (key, value.unwrap_or_default())));
    let part = |(index, part): (usize, &[u8])| (format!("{PARTS}{index:08}"), Some(part.into()));
    let parts = log.chunks(PART_BYTES).enumerate().map(part);
    parts.chain([(SEAL.into(), Some(Vec::new()))]).collect()
}

/// The writes that leave `rows` with no rewrite under way, to be committed in order. If that is
/// cut short, this gives what is needed then.
pub fn finish(rows: &[Row]) -> Result<Vec<Write>, backup::Unreadable> {
    let parts: BTreeMap<_, _> =
        rows.iter().filter(|(key, _)| key.starts_with(PARTS)).map(|(key, it)| (key, it)).collect();
    let mut writes = Vec::new();
    if rows.iter().any(|(key, _)| key == SEAL) {
        let log: Vec<u8> = parts.values().copied().flatten().copied().collect();
        let logged = backup::unpack(&log)?.into_iter();
        writes.extend(logged.map(|(key, value)| (key, Some(value).filter(|it| !it.is_empty()))));
        writes.push((SEAL.into(), None));
    }
    writes.extend(parts.into_keys().map(|key| (key.clone(), None)));
    Ok(writes)
}

/// Splits writes into as few transactions as keep their order, numbered from `first`.
pub fn transactions(writes: Vec<Write>, first: u64) -> Vec<Transaction> {
    let (mut all, mut bytes) = (Vec::<Transaction>::new(), 0);
    for write in writes {
        let (size, (key, value)) = (size(&write), write);
        match all.last_mut() {
            Some(last) if last.writes.len() < MAX_WRITES && bytes + size <= MAX_BYTES => {
                last.writes.insert(key, value);
                bytes += size;
            }
            _ => {
                let number = first + all.len() as u64;
                all.push(Transaction { number, writes: [(key, value)].into() });
                bytes = size;
            }
        }
    }
    all
}

/// Commits writes in a term that has committed nothing yet.
pub async fn commit(term: &dyn Term, writes: Vec<Write>) -> Result<(), Error> {
    for transaction in transactions(writes, 1) {
        term.commit(&transaction).await?;
    }
    Ok(())
}
