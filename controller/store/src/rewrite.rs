//! A change of any size that takes effect whole or not at all.
//!
//! Its writes are first stored as data, in parts, and then a seal. Whoever leads next carries out a
//! sealed rewrite and discards an unsealed one, before it reads anything else.

use std::collections::BTreeMap;

use crate::{
    Error, MAX_BYTES, Row, Term, backup,
    writes::{Refusal, Write, commit_all},
};

const PARTS: &str = "rewrite/parts/";
const SEAL: &str = "rewrite/seal";
const PART_BYTES: usize = MAX_BYTES / 16;

/// The writes that stage a rewrite, to be committed in order. The term must write nothing after them.
pub fn stage(writes: impl IntoIterator<Item = Write>) -> Vec<Write> {
    // No record is empty, so that can stand for a deletion.
    let log = backup::pack(writes.into_iter().map(|(key, value)| (key, value.unwrap_or_default())));
    let part = |(index, part): (usize, &[u8])| (format!("{PARTS}{index:08}"), Some(part.into()));
    let parts = log.chunks(PART_BYTES).enumerate().map(part);
    parts.chain([(SEAL.into(), Some(Vec::new()))]).collect()
}

/// Returns the writes that complete or discard any rewrite in `rows`, to be committed in order. If
/// committing them is cut short, calling this again gives the rest.
pub fn finish(rows: &[Row]) -> Result<Vec<Write>, backup::Unreadable> {
    let parts: BTreeMap<_, _> = rows
        .iter()
        .filter(|(key, _)| key.starts_with(PARTS))
        .map(|(key, value)| (key, value))
        .collect();
    let mut writes = Vec::new();
    if rows.iter().any(|(key, _)| key == SEAL) {
        let log: Vec<u8> = parts.values().copied().flatten().copied().collect();
        let logged = backup::unpack(&log)?.into_iter();
        writes.extend(
            logged.map(|(key, value)| (key, Some(value).filter(|value| !value.is_empty()))),
        );
        writes.push((SEAL.into(), None));
    }
    writes.extend(parts.into_keys().map(|key| (key.clone(), None)));
    Ok(writes)
}

/// Commits writes in a term that has committed nothing yet.
pub async fn commit(term: &dyn Term, writes: Vec<Write>) -> Result<Vec<Refusal>, Error> {
    commit_all(writes, &mut 0, |transaction| async move { term.commit(&transaction).await }).await
}
