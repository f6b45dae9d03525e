//! The ledger's pages. A new job rewrites only the last page, which is kept small. Full small pages
//! are merged into a large one, which never changes again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter,
};

use tartfleet_model::{base::RunnerName, job::LedgerJob};

use super::page::{Entry, Page};
use crate::encoding::stored_bytes;

/// Small pages are merged when they come to either of these.
const MERGE_PAGES: usize = 120;
const MERGE_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub struct Book {
    /// Each page and its size, by the number of its first job. A page that is still open has size
    /// 0.
    pages: BTreeMap<u64, (Page, usize)>,
    bytes: usize,
    /// The same pages, in the order in which to drop them.
    by_worth: BTreeSet<((bool, i64), u64)>,
    lost: BTreeSet<RunnerName>,
    changed: BTreeSet<u64>,
}

impl Book {
    pub fn load(&mut self, page: Page) {
        let bytes = if page.is_open() { 0 } else { stored_bytes("ledger", &page) };
        self.bytes += bytes;
        self.lost.extend(page.lost.iter().cloned());
        self.by_worth.insert((page.worth(), page.first));
        self.pages.insert(page.first, (page, bytes));
    }

    /// Drops the small pages that the last leader merged, and did not get to delete.
    pub fn mend(&mut self) {
        let (mut end, mut stale) = (0, Vec::new());
        for (page, _) in self.pages.values() {
            stale.extend((page.first < end).then_some(page.first));
            end = end.max(page.end());
        }
        stale.into_iter().for_each(|first| drop(self.remove(first)));
    }

    pub fn has_lost(&self, runner: &RunnerName) -> bool {
        self.lost.contains(runner)
    }

    pub fn append(&mut self, job: LedgerJob, lost: Option<RunnerName>) {
        // Imported jobs and the fleet's own share no page, so that the former can be dropped alone.
        let is_other_kind = |(page, _): &(Page, _)| page.has_own_jobs() != job.job.wait.is_some();
        if self.pages.values().next_back().is_some_and(is_other_kind) {
            self.merge(1);
        }
        let last = self.pages.values().next_back();
        let first =
            last.map_or(0, |(page, _)| if page.is_open() { page.first } else { page.end() });
        let mut page = self.remove(first).unwrap_or_else(|| Page::starting_at(first));
        page.push(job);
        page.lost.extend(lost);
        let is_full = !page.is_open();
        self.load(page);
        if is_full {
            self.merge(MERGE_PAGES);
        }
    }

    /// Merges the small pages at the end, if there are so many or they are large enough together.
    fn merge(&mut self, pages: usize) {
        let small = self.pages.values().rev().take_while(|(page, _)| !page.merged);
        let (firsts, sizes): (Vec<_>, Vec<usize>) =
            small.map(|(page, size)| (page.first, size)).unzip();
        if let Some(&first) = firsts.last()
            && (firsts.len() >= pages || sizes.iter().sum::<usize>() >= MERGE_BYTES)
        {
            let pages: Vec<_> =
                firsts.iter().rev().filter_map(|first| self.remove(*first)).collect();
            self.load(Page::merge(first, pages.iter()));
        }
    }

    /// Returns how many jobs it dropped. The last page stays, as the next number follows from it.
    pub fn trim(&mut self, cap: usize) -> usize {
        let (last, mut dropped) = (self.pages.keys().next_back().copied(), 0);
        // The fleet's own jobs never make way for imported ones, not even for that page.
        let imported =
            last.and_then(|last| self.pages.get(&last)).filter(|(page, _)| !page.has_own_jobs());
        let cap = cap + imported.map_or(0, |(_, bytes)| *bytes);
        while self.bytes > cap
            && let Some(&(_, first)) = self.by_worth.iter().find(|(_, first)| Some(*first) != last)
            && let Some(page) = self.remove(first)
        {
            dropped += page.entries().count();
            self.lost.retain(|runner| !page.lost.contains(runner));
        }
        dropped
    }

    /// Adds the jobs that only `other` has.
    pub fn absorb(&mut self, other: &Self) {
        let mut ours = HashMap::<_, usize>::new();
        self.entries_apart_from(other).for_each(|entry| *ours.entry(entry).or_default() += 1);
        let mut missing = Vec::new();
        for entry in other.entries_apart_from(self) {
            let job = LedgerJob { job: entry.job(), repository: entry.repository.into() };
            match ours.entry(entry).or_default() {
                0 => missing.push(job),
                count => *count -= 1,
            }
        }
        missing.into_iter().for_each(|job| self.append(job, None));
    }

    /// The jobs of the pages that `other` does not have too. A backup shares most of its pages.
    fn entries_apart_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Entry<'a>> {
        let is_shared =
            |page: &Page| other.pages.get(&page.first).is_some_and(|(its, _)| its == page);
        let pages = self.pages.values().map(|(page, _)| page);
        pages.filter(move |page| !is_shared(page)).flat_map(Page::entries)
    }

    fn remove(&mut self, first: u64) -> Option<Page> {
        self.changed.insert(first);
        let (page, bytes) = self.pages.remove(&first)?;
        self.bytes -= bytes;
        self.by_worth.remove(&(page.worth(), first));
        Some(page)
    }

    /// The jobs from this number on, with their numbers.
    pub fn from(&self, number: u64) -> impl Iterator<Item = (u64, Entry<'_>)> {
        let start = self.pages.range(..=number).next_back().map_or(0, |(first, _)| *first);
        let pages = self.pages.range(start..).map(|(_, (page, _))| page);
        let entries = pages.flat_map(|page| (page.first..page.end()).zip(page.entries()));
        entries.skip_while(move |(at, _)| *at < number)
    }

    /// Each page that has changed, or `None` if it has gone. They are in order of number, so a
    /// merged page is stored before its parts are deleted.
    pub fn take_changed(&mut self) -> Vec<(u64, Option<Page>)> {
        let page = |first| (first, self.pages.get(&first).map(|(page, _)| page.clone()));
        iter::from_fn(|| self.changed.pop_first()).map(page).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tartfleet_model::base::{PoolName, Time};
    use tartfleet_model::job::PastJob;

    use super::*;

    #[test]
    fn eight_weeks_at_twenty_thousand_jobs_a_day_fit() {
        let pools: Vec<PoolName> =
            (0..4).map(|number| format!("xcode-2{number}").parse().unwrap()).collect();
        let (mut book, mut rng) = (Book::default(), fastrand::Rng::with_seed(1));
        let start: Time = "2026-03-02T00:00:00Z".parse().unwrap();
        // Pages do not depend on each other, so a week shows what eight take.
        for number in 0..7 * 20_000 {
            let job = PastJob {
                pool: pools[rng.usize(..4)].clone(),
                queued: start + Duration::from_millis(number * 4320),
                length: Duration::from_secs(rng.u64(60..7200)),
                wait: Some(Duration::from_millis(rng.u64(..90_000))),
            };
            let repository = format!("example-corp/mobile-app-{}", rng.u8(..100));
            book.append(LedgerJob { job, repository }, None);
        }
        assert!(
            book.bytes * 8 < crate::settings::Settings::default().ledger_bytes,
            "{}",
            book.bytes
        );
        assert!(book.pages.values().all(|(_, bytes)| *bytes < MERGE_BYTES));
    }
}
