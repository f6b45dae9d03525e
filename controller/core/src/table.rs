//! A map that remembers which of its rows have changed, so that only those are stored.
//!
//! Each row is behind an `Arc`, so a long listing can take the rows while the cluster is locked,
//! and copy them afterwards.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    mem,
    ops::Deref,
    sync::Arc,
};

/// A summary of the rows, such as counts, that a table keeps up to date as they change.
pub trait Index<V>: Default {
    fn add(&mut self, row: &Arc<V>);
    /// The row is given exactly as it was added.
    fn remove(&mut self, row: &Arc<V>);
}

impl<V> Index<V> for () {
    fn add(&mut self, _: &Arc<V>) {}
    fn remove(&mut self, _: &Arc<V>) {}
}

/// What has happened to a table since its changes were last taken.
pub struct Changed<K, V> {
    pub removed: Vec<K>,
    pub written: Vec<Arc<V>>,
}

#[derive(Debug)]
pub struct Table<K, V, I = ()> {
    rows: BTreeMap<K, Arc<V>>,
    changed: BTreeSet<K>,
    index: I,
}

impl<K, V, I: Default> Default for Table<K, V, I> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new(), index: I::default() }
    }
}

impl<K, V, I> Deref for Table<K, V, I> {
    type Target = BTreeMap<K, Arc<V>>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

/// These hide the map's own methods, so that callers see plain rows.
impl<K: Ord, V, I> Table<K, V, I> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).map(Arc::as_ref)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + ExactSizeIterator + Clone {
        self.rows.values().map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone {
        self.rows.iter().map(|(key, row)| (key, row.as_ref()))
    }

    /// The rows, for a caller that keeps them. Later changes to the table do not reach those.
    pub fn shared(&self) -> impl Iterator<Item = &Arc<V>> {
        self.rows.values()
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone, I: Index<V>> Table<K, V, I> {
    pub fn index(&self) -> &I {
        &self.index
    }

    /// Adds a row that is already stored.
    pub fn load(&mut self, key: K, row: V) {
        let row = Arc::new(row);
        if let Some(old) = self.rows.insert(key, row.clone()) {
            self.index.remove(&old);
        }
        self.index.add(&row);
    }

    /// Returns whether the row differs from what was there. Only then is it written.
    pub fn put(&mut self, key: K, row: V) -> bool {
        let stored = match self.rows.entry(key.clone()) {
            Entry::Vacant(place) => place.insert(Arc::new(row)),
            Entry::Occupied(place) if **place.get() == row => return false,
            Entry::Occupied(place) => {
                let stored = place.into_mut();
                self.index.remove(&mem::replace(stored, Arc::new(row)));
                stored
            }
        };
        self.index.add(stored);
        self.changed.insert(key);
        true
    }

    pub fn edit(&mut self, key: &K, edit: impl FnOnce(&mut V)) -> bool {
        let Some(mut row) = self.get(key).cloned() else { return false };
        edit(&mut row);
        self.put(key.clone(), row)
    }

    pub fn edit_all(&mut self, edit: impl Fn(&mut V)) {
        for key in self.keys_where(|_| true) {
            self.edit(&key, &edit);
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let row = self.rows.remove(key)?;
        self.index.remove(&row);
        self.changed.insert(key.clone());
        Some(Arc::unwrap_or_clone(row))
    }

    pub fn keys_where(&self, wanted: impl Fn(&V) -> bool) -> Vec<K> {
        self.rows.iter().filter(|(_, row)| wanted(row)).map(|(key, _)| key.clone()).collect()
    }

    /// Whether any row has changed since the changes were last taken.
    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    #[inline]
    pub fn take_changed(&mut self) -> Changed<K, V> {
        let (mut removed, mut written) = (Vec::new(), Vec::new());
        while self.has_changed()
            && let Some(key) = self.changed.pop_first()
        {
            match self.rows.get(&key) {
                Some(row) => written.push(row.clone()),
                None => removed.push(key),
            }
        }
        Changed { removed, written }
    }
}
