//! Helpers for values that are written as text: parse errors, serde and safe printing.

/// A parse error, with advice on how to fix the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: {cure}")]
pub struct Invalid {
    text: String,
    what: &'static str,
    cure: &'static str,
}

impl Invalid {
    pub fn new(text: &str, what: &'static str, cure: &'static str) -> Self {
        Self { text: text.chars().take(100).collect(), what, cure }
    }
}

/// Reads and writes a type through its `FromStr` and `Display`, so that it has one written form.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// The known word that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |word: &str| strsim::jaro_winkler(&typed, word);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The known key that `typed` is a slip for, or one word of. `None` if no key is that close.
pub fn misspelt<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace(['_', '-', ' '], "");
    let slip = plain(typed);
    let is_close = |key: &&str| {
        strsim::damerau_levenshtein(&slip, &plain(key)) <= slip.len().clamp(4, 8) / 4
            || key.split('_').any(|word| word == slip)
    };
    nearest(typed, known.into_iter().filter(is_close))
}

/// Makes untrusted text one line of at most `limit` characters, with no terminal control codes.
pub fn printable(text: &str, limit: usize) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().take(limit).map(|c| if c.is_control() || reorders(c) { ' ' } else { c }).collect()
}
