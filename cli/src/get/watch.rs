//! `--watch`: lists again and again, and prints what has changed.

use std::{collections::BTreeMap, iter, mem, time::Duration};

use serde::Serialize;
use serde_json::json;
use tartfleet_model::base::Time;
use tartfleet_proto::Error;
use tartfleet_service::now;
use tokio::time::{Instant, sleep};

use super::listing::Listing;
use crate::output::{Format, lay_out, remark, say};

const INTERVAL: Duration = Duration::from_millis(500);
/// After each listing, wait this many times as long as it took, so that a watcher takes little of
/// the controller's time.
const REST_PER_LISTING: u32 = 10;

struct Watch<'a, T: 'static, const N: usize> {
    listing: &'a Listing<T, N>,
    format: Format,
    /// Each item's row, by its id.
    seen: BTreeMap<String, [String; N]>,
    columns: Columns<N>,
}

/// A table whose rows come over time. A column never narrows, and if one widens the headings repeat.
struct Columns<const N: usize> {
    /// The headings, each padded to its column's width.
    headings: [String; N],
    /// The line of headings that was last printed.
    printed: String,
}

pub async fn follow<T: Serialize, const N: usize>(
    listing: &Listing<T, N>,
    first: Vec<T>,
    list: impl AsyncFn() -> Result<Vec<T>, Error>,
    format: Format,
) -> anyhow::Result<()> {
    let columns = Columns::new(listing.headings);
    let mut watch = Watch { listing, format, seen: BTreeMap::new(), columns };
    watch.print_changes(&first)?;
    let (mut rest, mut is_cut_off) = (INTERVAL, false);
    loop {
        sleep(rest).await;
        let began = Instant::now();
        match list().await {
            Ok(items) => {
                rest = INTERVAL.max(began.elapsed() * REST_PER_LISTING);
                is_cut_off = false;
                watch.print_changes(&items)?;
            }
            // A watch outlasts a failover.
            Err(error @ Error::Unreachable(_)) => {
                if !mem::replace(&mut is_cut_off, true) {
                    remark!("Still watching, but {error}");
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}

impl<T: Serialize, const N: usize> Watch<'_, T, N> {
    fn print_changes(&mut self, items: &[T]) -> anyhow::Result<()> {
        let Listing { id, row, is_log, .. } = self.listing;
        let (mut before, mut rows, now) = (mem::take(&mut self.seen), Vec::new(), now());
        for item in items {
            // Rows are compared as of time zero, when every age is zero, so that growing older is
            // not a change.
            let (id, ageless) = (id(item), row(item, Time::default()));
            let change = match before.remove(&id) {
                None => Some("added"),
                Some(old) => (old != ageless).then_some("changed"),
            };
            match (change, self.format) {
                (None, _) => {}
                (Some(_), Format::Text | Format::Wide) => rows.push(row(item, now)),
                (Some(change), Format::Json) => {
                    say!("{}", json!({"change": change, "id": id, "item": item}))?
                }
            }
            self.seen.insert(id, ageless);
        }
        if self.format != Format::Json {
            self.columns.lines(rows)?.iter().try_for_each(|line| say!("{line}"))?;
        }
        for id in before.into_keys().filter(|_| !is_log) {
            match self.format {
                Format::Text | Format::Wide => say!("{id}  is no longer listed")?,
                Format::Json => say!("{}", json!({"change": "removed", "id": id}))?,
            }
        }
        Ok(())
    }
}

impl<const N: usize> Columns<N> {
    fn new(headings: [&str; N]) -> Self {
        Self { headings: headings.map(String::from), printed: String::new() }
    }

    fn lines(&mut self, rows: Vec<[String; N]>) -> anyhow::Result<Vec<String>> {
        for row in &rows {
            for (heading, cell) in self.headings.iter_mut().zip(row) {
                let lacking = cell.chars().count().saturating_sub(heading.len());
                heading.extend(iter::repeat_n(' ', lacking));
            }
        }
        let mut lines = lay_out([self.headings.clone()].into_iter().chain(rows))?.into_iter();
        let headings =
            lines.next().filter(|line| *line != mem::replace(&mut self.printed, line.clone()));
        Ok(headings.into_iter().chain(lines).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_lines_up_with_the_headings_above_it() {
        let mut columns = Columns::new(["ID", "STATE", "NOTE"]);
        let rows = [
            ["1", "queued", "a"],
            ["2", "idle", "a long one"],
            ["1", "completed", "b"],
            ["3", "idle", "c"],
        ];
        let lines = rows.map(|row| columns.lines(vec![row.map(String::from)]).unwrap());
        assert_eq!(
            lines.concat(),
            [
                "ID  STATE   NOTE",
                "1   queued  a",
                "2   idle    a long one",
                "ID  STATE      NOTE",
                "1   completed  b",
                "3   idle       c",
            ]
        );
    }
}
