//! Rows as one file, which is the same from either store.
//!
//! It is text: a heading, a line for each row, and a checksum of all that. A row is its key as a
//! JSON string, a tab, and its value, which as a record has no line break.

use aws_lc_rs::digest::{SHA256, digest};

use crate::Row;

pub const HEADING: &str = "tartfleet backup ";
const FORMAT: u32 = 1;
const CHECKSUM: &str = "sha256 ";

/// About twice what a store's own bounds come to.
pub const MAX_BYTES: usize = 192 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a tartfleet backup")]
    Foreign,
    #[error("it has format {0}, and this release reads up to {FORMAT}; upgrade tartfleet")]
    Newer(u32),
    #[error("it is cut short or damaged, as its checksum does not match")]
    Damaged,
    #[error("it is over {} MiB, which no backup is", MAX_BYTES >> 20)]
    TooLarge,
}

pub fn pack(rows: impl IntoIterator<Item = Row>) -> Vec<u8> {
    let mut file = format!("{HEADING}{FORMAT}\n").into_bytes();
    for (key, value) in rows {
        file.extend(format!("{}\t", serde_json::Value::String(key)).bytes());
        file.extend(value);
        file.push(b'\n');
    }
    file.extend(checksum(&file).bytes());
    file
}

pub fn unpack(file: &[u8]) -> Result<Vec<Row>, Unreadable> {
    if file.len() > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let lines = || file.split_inclusive(|byte| *byte == b'\n');
    let heading = lines().next().and_then(|line| str::from_utf8(line).ok()?.strip_prefix(HEADING));
    match heading.and_then(|format| format.trim().parse().ok()).ok_or(Unreadable::Foreign)? {
        ..=FORMAT => {}
        newer => return Err(Unreadable::Newer(newer)),
    }
    let mut lines = lines().skip(1).collect::<Vec<_>>();
    let last = lines.pop().ok_or(Unreadable::Damaged)?;
    if file.strip_suffix(last).is_none_or(|rest| checksum(rest).as_bytes() != last) {
        return Err(Unreadable::Damaged);
    }
    lines.into_iter().map(|line| row(line).ok_or(Unreadable::Damaged)).collect()
}

fn row(line: &[u8]) -> Option<Row> {
    let mut fields = line.strip_suffix(b"\n")?.splitn(2, |byte| *byte == b'\t');
    Some((serde_json::from_slice(fields.next()?).ok()?, fields.next()?.into()))
}

fn checksum(bytes: &[u8]) -> String {
    format!("{CHECKSUM}{}\n", hex::encode(digest(&SHA256, bytes)))
}
