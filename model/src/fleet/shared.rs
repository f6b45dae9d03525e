//! Skips the top-level `x-` keys, which only hold anchors for the pools to share.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor,
        value::MapAccessDeserializer,
    },
};
use serde_path_to_error::Track;

use super::Fleet;

pub const PREFIX: &str = "x-";

/// Reads a fleet. If that fails, `track` has the key at fault.
pub fn read<'de, D: Deserializer<'de>>(input: D, track: &mut Track) -> Result<Fleet, D::Error> {
    input.deserialize_struct("Fleet", &[], TopLevel(track))
}

struct TopLevel<'a>(&'a mut Track);

impl<'de> Visitor<'de> for TopLevel<'_> {
    type Value = Fleet;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a block with github and pools")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Fleet, A::Error> {
        let input = MapAccessDeserializer::new(OwnKeys(map));
        Fleet::deserialize(serde_path_to_error::Deserializer::new(input, self.0))
    }
}

struct OwnKeys<A>(A);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for OwnKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.0.next_key::<String>()? {
            if !key.starts_with(PREFIX) {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.0.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}
