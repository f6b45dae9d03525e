//! Values that many records have in common, such as a pool's spec or a node's labels.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

/// It behaves as a plain `T`, but its clones share one copy until one of them is changed. Cloning it
/// allocates nothing, and two that share a copy are known to be equal without a look at it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shared<T>(Arc<T>);

impl<T: Clone + Eq> Shared<T> {
    /// The value as `edit` leaves it. If that is no change, the two still share a copy.
    pub fn with(&self, edit: impl FnOnce(&mut T)) -> Self {
        let mut edited = T::clone(self);
        edit(&mut edited);
        if edited == **self { self.clone() } else { edited.into() }
    }

    /// Gives up its own copy for that of `other`, if they are equal.
    pub fn share_with(&mut self, other: &Self) {
        if self == other {
            self.clone_from(other);
        }
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: Eq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || *self.0 == *other.0
    }
}

impl<T: Eq> Eq for Shared<T> {}

impl<T: Ord> Ord for Shared<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl<T: Ord> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<Item, T: FromIterator<Item>> FromIterator<Item> for Shared<T> {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        T::from_iter(items).into()
    }
}

impl<T: IntoIterator + Clone> IntoIterator for Shared<T> {
    type Item = T::Item;
    type IntoIter = T::IntoIter;

    fn into_iter(self) -> T::IntoIter {
        Arc::unwrap_or_clone(self.0).into_iter()
    }
}

#[test]
fn a_change_reaches_no_clone_and_no_change_keeps_the_copy() {
    let first = Shared::from(vec![1]);
    let mut second = first.clone();
    second.push(2);
    assert_eq!((&*first, &*second), (&vec![1], &vec![1, 2]));
    assert!(Arc::ptr_eq(&first.0, &first.with(|list| list.sort_unstable()).0));
    second.share_with(&first);
    assert_eq!(second, first.with(|list| list.push(2)));
    second.pop();
    second.share_with(&first);
    assert!(Arc::ptr_eq(&first.0, &second.0));
}
