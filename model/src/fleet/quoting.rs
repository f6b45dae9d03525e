//! Keeps a selector's values as they were written.
//!
//! A value may be a list or one text, so the parser has to guess its type. It would read `15.10` as
//! the number 15.1, and `yes` as true. So such values are put in quotes first.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::parse::options;

#[derive(Deserialize)]
struct Outline {
    pools: Vec<PoolOutline>,
}

#[derive(Deserialize)]
struct PoolOutline {
    selector: Option<BTreeMap<String, Spanned<Value>>>,
}

/// No line moves. `None` if the file has a mistake, which the real parse then reports.
pub fn quote_selectors(yaml: &str) -> Option<String> {
    let yaml = yaml.trim_start_matches('\u{feff}');
    let outline: Outline = serde_saphyr::from_str_with_options(yaml, options()).ok()?;
    let values =
        outline.pools.iter().flat_map(|pool| pool.selector.iter().flat_map(BTreeMap::values));
    let guessed = values.filter(|value| value.value.is_number() || value.value.is_boolean());
    let edges: BTreeSet<_> = guessed
        .map(|value| value.defined.span())
        .flat_map(|span| [span.offset(), span.offset() + span.len()])
        .collect();
    let mut quoted = String::new();
    for (place, letter) in (0..).zip(yaml.chars().chain(['\n'])) {
        quoted.extend(edges.contains(&place).then_some('"'));
        quoted.push(letter);
    }
    Some(quoted).filter(|_| !edges.is_empty())
}
