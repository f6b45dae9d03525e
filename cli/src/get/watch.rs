//! `--watch`: lists again and again, and prints what has changed.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use serde_json::json;
use tartfleet_model::Time;
use tartfleet_proto::Error;
use tokio::time::{Instant, sleep};

use super::listings::Listing;
use crate::output::{Format, remark, say};

const INTERVAL: Duration = Duration::from_millis(500);
/// A large listing is asked for less often, so that a watcher takes little of the controller's time.
const REST_PER_LISTING: u32 = 10;

/// Each item's row, by its id.
type Seen<const N: usize> = BTreeMap<String, [String; N]>;

pub async fn follow<T: Serialize, const N: usize>(
    listing: &Listing<T, N>,
    first: Vec<T>,
    list: impl AsyncFn() -> Result<Vec<T>, Error>,
    format: Format,
) -> anyhow::Result<()> {
    let mut seen = print_changes(listing, &first, None, format)?;
    let (mut rest, mut is_cut_off) = (INTERVAL, false);
    loop {
        sleep(rest).await;
        let began = Instant::now();
        match list().await {
            Ok(items) => {
                (rest, is_cut_off) = (INTERVAL.max(began.elapsed() * REST_PER_LISTING), false);
                seen = print_changes(listing, &items, Some(seen), format)?;
            }
            // A watch outlasts a failover.
            Err(error @ Error::Unreachable(_)) => {
                if !std::mem::replace(&mut is_cut_off, true) {
                    remark!("Still watching, but {error}");
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn print_changes<T: Serialize, const N: usize>(
    listing: &Listing<T, N>,
    items: &[T],
    before: Option<Seen<N>>,
    format: Format,
) -> anyhow::Result<Seen<N>> {
    // All are laid out, so that a changed row keeps its columns.
    let mut lines = listing.lines(items)?.into_iter();
    if let (Some(headings), None, Format::Text) = (lines.next(), &before, format) {
        say!("{headings}")?;
    }
    let (mut before, mut seen) = (before.unwrap_or_default(), Seen::new());
    for (item, line) in items.iter().zip(lines) {
        // At the start of time every age is zero, so growing older is no change.
        let (id, row) = ((listing.id)(item), (listing.row)(item, Time::default()));
        let change = match before.remove(&id) {
            None => Some("added"),
            Some(old) => (old != row).then_some("changed"),
        };
        match (change, format) {
            (None, _) => {}
            (Some(_), Format::Text) => say!("{line}")?,
            (Some(change), Format::Json) => {
                say!("{}", json!({"change": change, "id": id, "item": item}))?
            }
        }
        seen.insert(id, row);
    }
    for id in before.into_keys().filter(|_| !listing.is_log) {
        match format {
            Format::Text => say!("{id}  is no longer listed")?,
            Format::Json => say!("{}", json!({"change": "removed", "id": id}))?,
        }
    }
    Ok(seen)
}
