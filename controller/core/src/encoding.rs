//! How a record is written as bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tartfleet_model::fleet::packing::pack;

/// Raised whenever an older release would misread a record. Format 2 is format 1, packed.
pub const FORMAT: u32 = 2;
/// A record up to this size is written plainly, in format 1.
const MAX_PLAIN_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Envelope<R> {
    pub format: u32,
    pub record: R,
}

#[expect(clippy::expect_used, reason = "only a map whose keys are not text can fail")]
pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let encoded = match serde_json::to_vec(&Envelope { format: 1, record }) {
        Ok(plain) if plain.len() > MAX_PLAIN_BYTES => serde_json::to_value(record)
            .and_then(|value| serde_json::to_vec(&Envelope { format: 2, record: pack(value) })),
        plain => plain,
    };
    encoded.expect("records are JSON")
}

/// How much room `row` takes in the store, as a record of this `kind`.
pub fn stored_bytes(kind: &str, row: &impl Serialize) -> usize {
    encode(&BTreeMap::from([(kind, row)])).len()
}
