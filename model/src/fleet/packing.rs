//! JSON with each long value written once, for a fleet whose pools share scripts and variables.
//!
//! The packed form is a list whose last item is the whole. Within an item, `{"$": 3}` stands for
//! item 3, which comes earlier. No key of `fleet.yaml` can be `$`.

use std::collections::HashMap;

use serde_json::{Value, json};

const REFERENCE: &str = "$";
/// A shorter value takes little more room than a reference.
const SHORTEST: usize = 40;
const MAX_DEPTH: usize = 64;
/// The limit on the size of a value once it is unpacked.
pub const MAX_UNPACKED_BYTES: usize = 64 << 20;

pub fn pack(mut whole: Value) -> Vec<Value> {
    let mut items = Vec::new();
    share_parts(&mut whole, &mut items, &mut HashMap::new());
    items.push(whole);
    items
}

fn share_parts(value: &mut Value, items: &mut Vec<Value>, places: &mut HashMap<String, usize>) {
    for part in parts(value) {
        share_parts(part, items, places);
        let text = part.to_string();
        if text.len() >= SHORTEST {
            let place = places.entry(text).or_insert_with(|| {
                items.push(part.take());
                items.len() - 1
            });
            *part = json!({REFERENCE: place});
        }
    }
}

/// `None` if the items cannot be a fleet that [`pack`] has packed.
pub fn unpack(items: &[Value]) -> Option<Value> {
    let (whole, earlier) = items.split_last()?;
    let (mut whole, mut room) = (whole.clone(), 2 * MAX_UNPACKED_BYTES);
    expand(&mut whole, earlier, MAX_DEPTH, &mut room)?;
    Some(whole)
}

fn expand(value: &mut Value, mut items: &[Value], depth: usize, room: &mut usize) -> Option<()> {
    if let Some(place) = value.get(REFERENCE) {
        let (item, earlier) = items.get(..=usize::try_from(place.as_u64()?).ok()?)?.split_last()?;
        *value = item.clone();
        items = earlier;
    }
    *room = room.checked_sub(size_of::<Value>() + value.as_str().map_or(0, str::len))?;
    parts(value).into_iter().try_for_each(|part| expand(part, items, depth.checked_sub(1)?, room))
}

fn parts(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shared_is_written_once_and_comes_back_whole() {
        let script = "echo hello; ".repeat(1000);
        let pools =
            Vec::from_iter((0..100).map(|name| json!({"name": name, "before_job": script})));
        let whole = json!({"pools": pools});
        let packed = pack(whole.clone());
        assert!(json!(packed).to_string().len() < 2 * script.len());
        assert_eq!(unpack(&packed), Some(whole));
    }

    #[test]
    fn a_loop_or_an_explosion_is_refused() {
        assert_eq!(unpack(&[json!([{"$": 0}]), json!({"$": 0})]), None);
        let doubling = (0..40).map(|earlier| json!([{"$": earlier}, {"$": earlier}]));
        let items = Vec::from_iter([json!("x".repeat(1 << 20))].into_iter().chain(doubling));
        assert_eq!(unpack(&items), None);
    }
}
