//! The string type of names. It is built for comparing and copying, on which planners spend most time.

use std::{cmp::Ordering, ops::Deref, sync::Arc};

/// A string that orders like its text. Most names fit inside it, and then it points to nothing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// The first bytes of the text, and then zeros. No name has a zero byte of its own.
    head: [u8; HEAD_BYTES],
    /// All of the text, if that is longer. The pointer to a `String` is half the size of one to a `str`.
    whole: Option<Arc<String>>,
}

/// The length of a runner's name.
const HEAD_BYTES: usize = 24;

impl Symbol {
    /// The head as numbers, which order as it does.
    #[inline]
    fn words(&self) -> [u64; HEAD_BYTES / 8] {
        let (words, _) = self.head.as_chunks();
        std::array::from_fn(|place| words.get(place).copied().map_or(0, u64::from_be_bytes))
    }
}

impl From<String> for Symbol {
    fn from(text: String) -> Self {
        let mut head = [0; HEAD_BYTES];
        head.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        Self { head, whole: (text.len() > HEAD_BYTES).then(|| text.into()) }
    }
}

impl Deref for Symbol {
    type Target = str;

    fn deref(&self) -> &str {
        if let Some(whole) = &self.whole {
            return whole;
        }
        let zeros: u32 = self.words().iter().map(|word| word.trailing_zeros() / 8).sum();
        let text = self.head.get(..HEAD_BYTES - zeros as usize).unwrap_or_default();
        str::from_utf8(text).unwrap_or_default()
    }
}

impl Ord for Symbol {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let ([a, b, c], [x, y, z]) = (self.words(), other.words());
        (a, b, c).cmp(&(x, y, z)).then_with(|| self.whole.cmp(&other.whole))
    }
}

impl PartialOrd for Symbol {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[test]
fn symbols_of_any_length_keep_their_text_and_its_order() {
    let texts = (0..30).flat_map(|length| ["", "a", "z"].map(|end| "m".repeat(length) + end));
    let texts = Vec::from_iter(texts.map(|text| (Symbol::from(text.clone()), text)));
    for (symbol, text) in &texts {
        assert_eq!(&**symbol, text);
        for (other, other_text) in &texts {
            assert_eq!(
                (symbol.cmp(other), symbol == other),
                (text.cmp(other_text), text == other_text)
            );
        }
    }
}
