//! The string type of names. It is built for comparison, on which planners spend most time.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

/// A string that orders like its text, but can usually be compared without following a pointer.
#[derive(Clone)]
pub struct Symbol {
    /// The first bytes of the text, most significant first. Most names fit in them entirely.
    head: [u64; HEAD_BYTES / 8],
    text: Arc<str>,
}

/// The length of a runner's name.
const HEAD_BYTES: usize = 24;

impl From<String> for Symbol {
    fn from(text: String) -> Self {
        let mut bytes = text.bytes();
        let word = |_| (0..8).fold(0, |word, _| word << 8 | u64::from(bytes.next().unwrap_or(0)));
        Self { head: std::array::from_fn(word), text: text.into() }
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
        let ([a, b, c], [x, y, z]) = (self.head, other.head);
        match (a, b, c).cmp(&(x, y, z)) {
            Ordering::Equal if self.len() <= HEAD_BYTES => self.len().cmp(&other.len()),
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
        self.cmp(other).is_eq()
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}
