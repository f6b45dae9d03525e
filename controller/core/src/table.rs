//! A map that remembers which of its rows have changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

#[derive(Debug)]
pub struct Table<K, V> {
    rows: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone> Table<K, V> {
    /// Adds a row that is already stored.
    pub fn load(&mut self, key: K, row: V) {
        self.rows.insert(key, row);
    }

    /// Returns whether the row differs from what was there. Only then is it written.
    pub fn put(&mut self, key: K, row: V) -> bool {
        let differs = self.rows.get(&key) != Some(&row);
        if differs {
            self.changed.insert(key.clone());
            self.rows.insert(key, row);
        }
        differs
    }

    pub fn edit(&mut self, key: &K, edit: impl FnOnce(&mut V)) -> bool {
        let Some(mut row) = self.rows.get(key).cloned() else { return false };
        edit(&mut row);
        self.put(key.clone(), row)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let row = self.rows.remove(key)?;
        self.changed.insert(key.clone());
        Some(row)
    }

    pub fn keys_where(&self, wanted: impl Fn(&V) -> bool) -> Vec<K> {
        self.rows.iter().filter(|(_, row)| wanted(row)).map(|(key, _)| key.clone()).collect()
    }

    /// The rows removed and the rows written since the last call.
    pub fn take_changed(&mut self) -> (Vec<K>, Vec<V>) {
        let (mut removed, mut written) = (Vec::new(), Vec::new());
        for key in std::mem::take(&mut self.changed) {
            match self.rows.get(&key) {
                Some(row) => written.push(row.clone()),
                None => removed.push(key),
            }
        }
        (removed, written)
    }
}
