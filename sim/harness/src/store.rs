//! A store that never fails.

use std::collections::BTreeMap;

use tartfleet_core::{Change, Record};

/// Records are kept encoded, so that a new leader gets only what a real store would give it.
#[derive(Clone, Default)]
pub struct MemoryStore {
    pub rows: BTreeMap<String, Vec<u8>>,
    /// How many records have been written or deleted.
    pub writes: usize,
}

impl MemoryStore {
    pub fn write(&mut self, change: &Change) {
        self.writes += 1;
        match change {
            Change::Put(record) => self.rows.insert(record.key().to_string(), record.encode()),
            Change::Delete(key) => self.rows.remove(&key.to_string()),
        };
    }

    /// Every record, or the key of one that cannot be decoded and the reason.
    pub fn records(&self) -> Result<Vec<Record>, String> {
        let decode = |(key, bytes): (_, &Vec<u8>)| {
            Record::decode(bytes).map_err(|error| format!("{key}: {error}"))
        };
        self.rows.iter().map(decode).collect()
    }
}
