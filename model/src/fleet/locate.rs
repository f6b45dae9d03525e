//! Finds the line of a key, for mistakes that show only once the whole file has been read.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, with_deserializer_from_str_with_options};

use super::parse::options;

/// The line of `key`, written like `pools[0].memory`, or of its nearest parent that is there. A key
/// that comes from an anchor has the line on which it was written.
pub fn line_of(yaml: &str, key: &str) -> Option<u64> {
    let steps: Vec<_> = key.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    (1..=steps.len()).rev().find_map(|depth| {
        let path = Follow(steps.get(..depth)?);
        with_deserializer_from_str_with_options(yaml, options(), |input| path.deserialize(input))
            .ok()?
    })
}

/// The keys and indices still to follow.
#[derive(Clone, Copy)]
struct Follow<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Follow<'_> {
    type Value = Option<u64>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Follow<'_> {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a block or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut line = None;
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            match self.0 {
                [step] if *step == key.value => line = Some(key.defined.line()),
                [step, rest @ ..] if *step == key.value => {
                    line = map.next_value_seed(Follow(rest))?;
                    continue;
                }
                _ => {}
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(line)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let Some((index, rest)) = self.0.split_first() else { return Ok(None) };
        for _ in 0..index.parse().unwrap_or(0) {
            list.next_element::<IgnoredAny>()?;
        }
        let line = match rest {
            [] => list.next_element::<Spanned<IgnoredAny>>()?.map(|item| item.referenced.line()),
            _ => list.next_element_seed(Follow(rest))?.flatten(),
        };
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(line)
    }
}
