//! The text of a name. Planners look names up and compare them more than they do anything else.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

/// Compares as its text does, but seldom has to read it.
#[derive(Clone)]
pub struct Symbol {
    /// The first 16 bytes, most significant first, which tell nearly all names apart.
    head: [u64; 2],
    text: Arc<str>,
}

impl From<String> for Symbol {
    fn from(text: String) -> Self {
        let bytes = text.bytes().chain([0; 16]).take(16);
        let head = bytes.fold(0, |head, byte| head << 8 | u128::from(byte));
        Self { head: [(head >> 64) as u64, head as u64], text: text.into() }
    }
}

impl Deref for Symbol {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.text
    }
}

impl Ord for Symbol {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let ([a, b], [c, d]) = (self.head, other.head);
        match (a, b).cmp(&(c, d)) {
            Ordering::Equal if !Arc::ptr_eq(&self.text, &other.text) => self.text.cmp(&other.text),
            order => order,
        }
    }
}

impl PartialOrd for Symbol {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Symbol {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head && (Arc::ptr_eq(&self.text, &other.text) || self.text == other.text)
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}
