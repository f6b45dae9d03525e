//! The lines of a stored log, as in `runner 12 Listening for Jobs`.
//!
//! Each has its source and its number there. So the file alone says how far each source has been
//! read, even after a crash or with its start cut off, and a replay adds nothing twice.

use std::collections::BTreeMap;

use tartfleet_model::base::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Runner,
    /// The files in the runner's `_diag` folder.
    Diag,
    Tart,
    Tarter,
}

impl Source {
    /// How many bytes of a tail this source gets. Together they come to less than 4 KiB.
    fn share(self) -> usize {
        match self {
            Self::Runner => 1600,
            Self::Diag => 1200,
            Self::Tart | Self::Tarter => 600,
        }
    }
}

pub struct Entry<'a> {
    pub source: Source,
    /// The line's number within its source, counting from 1.
    pub number: u64,
    pub text: &'a str,
}

impl Entry<'_> {
    pub fn stored(&self) -> String {
        format!("{} {} {}\n", self.source, self.number, self.text)
    }

    pub fn shown(&self) -> String {
        match self.source {
            Source::Runner => format!("{}\n", self.text),
            source => format!("[{source}] {}\n", self.text),
        }
    }
}

/// The number of the last line that was taken from each source.
#[derive(Default)]
pub struct Progress(BTreeMap<Source, u64>);

impl Progress {
    /// Takes the entry, and returns whether it is new.
    pub fn advance(&mut self, entry: &Entry) -> bool {
        let last = self.0.entry(entry.source).or_default();
        let is_new = entry.number > *last;
        *last = entry.number.max(*last);
        is_new
    }
}

/// Makes text one line, with no characters that could control a terminal.
pub fn tidy(text: &str) -> String {
    printable(text, 4096)
}

/// Passes over a line that is damaged, or still being written.
pub fn parse(log: &str) -> impl DoubleEndedIterator<Item = Entry<'_>> {
    log.split_inclusive('\n').filter_map(|line| {
        let (source, rest) = line.strip_suffix('\n')?.split_once(' ')?;
        let (number, text) = rest.split_once(' ')?;
        Some(Entry { source: source.parse().ok()?, number: number.parse().ok()?, text })
    })
}

/// The whole lines at the end of `log` that fit in `bytes`.
pub fn last_lines(log: &str, bytes: usize) -> &str {
    if log.len() <= bytes {
        return log;
    }
    let (_, end) = log.split_at(log.ceil_char_boundary(log.len() - bytes - 1));
    end.split_once('\n').map_or("", |(_, lines)| lines)
}

/// The end of each source, so that a wordy one crowds out no other.
pub fn tail(log: &str) -> String {
    let mut spent = BTreeMap::<Source, usize>::new();
    let lines = parse(log).rev().filter_map(|entry| {
        let (text, _) = entry.text.split_at(entry.text.floor_char_boundary(400));
        let line = Entry { text, ..entry }.shown();
        let spent = spent.entry(entry.source).or_default();
        *spent += line.len();
        (*spent <= entry.source.share()).then_some(line)
    });
    lines.collect::<Vec<_>>().into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_small_and_has_the_end_of_every_source() {
        let sources = [Source::Runner, Source::Diag, Source::Tart, Source::Tarter];
        let log = sources.map(|source| {
            let line = |number| format!("{source} {number} {source}-{number}-{}\n", "é".repeat(40));
            (1..=100).map(line).collect::<String>()
        });
        let tail = tail(&log.concat());
        assert!(tail.len() <= 4096);
        assert!(sources.iter().all(|source| tail.contains(&format!("{source}-100-"))), "{tail}");
    }
}
