//! Good input, damaged by a seed. `MALFORMED_SEEDS` runs more seeds than the usual few hundred.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Value, json};

const SCRAPS: &[&str] = &[
    "",
    "0",
    "-1",
    "4294967295",
    "18446744073709551615",
    "1e999",
    ".nan",
    "é",
    "🍏",
    "\u{feff}",
    "\0",
    "\r\n",
    "\n  ",
    "\t",
    ": ",
    "- ",
    "\"",
    "'",
    ",",
    "{",
    "[",
    "&a ",
    "*a",
    "%",
    "\\",
    "../",
    "@",
];

/// Runs `case` for each seed, and names any that panics. `case` returns whether its input was taken.
/// Both answers must come up, or the damage is too heavy or too light to show anything.
pub fn for_each_seed(mut case: impl FnMut(&mut Rng) -> bool) {
    let seeds = std::env::var("MALFORMED_SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let taken = (0..seeds).filter(|&seed| {
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        outcome.unwrap_or_else(|_| panic!("with seed {seed}"))
    });
    let taken = taken.count() as u64;
    assert!(0 < taken && taken < seeds, "{taken} of {seeds} were taken");
}

pub fn bytes(rng: &mut Rng, good: &[u8]) -> Vec<u8> {
    let mut bytes = good.to_vec();
    for _ in 0..rng.usize(1..3) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..4));
        let new = match rng.u8(..8) {
            0 => bytes[start..end].repeat(100),
            1..4 => Vec::from_iter((start..end).map(|_| rng.u8(..))),
            _ => rng.choice(SCRAPS).unwrap().as_bytes().into(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

pub fn text(rng: &mut Rng, good: &str) -> String {
    String::from_utf8_lossy(&bytes(rng, good.as_bytes())).into()
}

/// Changes one value, mostly to an extreme of its own type, so that it gets past the syntax.
pub fn json(rng: &mut Rng, value: &mut Value) {
    let inner = match &mut *value {
        Value::Object(map) => Vec::from_iter(map.values_mut()),
        Value::Array(list) => Vec::from_iter(list),
        _ => Vec::new(),
    };
    if let Some(inner) = rng.choice(inner).filter(|_| rng.u8(..12) > 0) {
        return json(rng, inner);
    }
    let others = match &*value {
        Value::Number(_) => json!([0, -1, u16::MAX, u32::MAX, i64::MIN, i64::MAX, u64::MAX, 1e300]),
        Value::String(old) if old.ends_with('Z') => {
            json!(["9999-12-30T00:00:00Z", "0001-01-01T00:00:00Z", text(rng, old)])
        }
        Value::String(old) => json!(["", text(rng, old), old.repeat(50)]),
        Value::Bool(old) => json!([!old]),
        Value::Array(old) => json!([[], Vec::from_iter(old.iter().chain(old)), null]),
        Value::Null | Value::Object(_) => json!([null, {}, 1, "2026-08-20T09:00:00Z"]),
    };
    *value = rng.choice(others.as_array().unwrap()).unwrap().clone();
}
