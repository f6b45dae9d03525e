//! From a file to jobs, or to the line and cure of its first mistake.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    io::Read,
    sync::Arc,
};

use csv::{ByteRecord, ReaderBuilder};
use tartfleet_model::base::{Label, Time};
use tartfleet_model::job::TracedJob;

use crate::{COLUMNS, MAX_BYTES, MAX_JOBS, MAX_SPAN, cells};

/// How many lines of text may stand above the header.
const MOST_TITLES: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Mistake {
    /// `None` if it concerns the file as a whole.
    pub line: Option<u64>,
    /// What is wrong, and what to write instead.
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

/// The jobs in the order of the file, which need not be that of time. Empty rows are left out.
pub fn read(input: impl Read) -> Result<Vec<TracedJob>, Mistake> {
    let whole = |message| Mistake { line: None, message };
    let bytes = contents(input).map_err(whole)?;
    let (header, delimiter) = header(&bytes);
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(bytes.as_slice());
    let (mut row, mut sheet) = (ByteRecord::new(), None::<Sheet>);
    while reader.read_byte_record(&mut row).map_err(|error| whole(error.to_string()))? {
        let line = || row.position().map(|at| line_at(&bytes, at.byte() as usize));
        let taken = match &mut sheet {
            _ if row.iter().all(|cell| cell.trim_ascii().is_empty()) => Ok(()),
            Some(sheet) => sheet.add(&row),
            None if reader.position().byte() <= header => Ok(()),
            None => Sheet::headed(&row, delimiter).map(|headed| sheet = Some(headed)),
        };
        taken.map_err(|message| Mistake { line: line(), message })?;
    }
    let empty = || whole(format!("it is empty; a trace starts with {}", COLUMNS.join(",")));
    sheet.map(|sheet| sheet.jobs).ok_or_else(empty)
}

/// With no byte order mark, and in UTF-8 if that mark said UTF-16.
fn contents(input: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is over the limit of {} MiB", MAX_BYTES >> 20));
    }
    let utf16 = |text: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = text.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    match bytes.as_slice() {
        [0xef, 0xbb, 0xbf, text @ ..] => Ok(text.to_vec()),
        [0xff, 0xfe, text @ ..] => Ok(utf16(text, u16::from_le_bytes)),
        [0xfe, 0xff, text @ ..] => Ok(utf16(text, u16::from_be_bytes)),
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => {
            Err("it is a workbook or an archive; save it as CSV".into())
        }
        _ => Ok(bytes),
    }
}

/// Excel's `sep=;`, above the header.
fn is_hint(line: &[u8]) -> bool {
    line.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"sep="))
}

/// The offset at which the header starts, below any titles, and the delimiter that parts it into the
/// most columns that we know. If no line names two of those, the first line is taken for it.
fn header(bytes: &[u8]) -> (u64, u8) {
    let known = |line: &[u8], delimiter: u8| {
        let titles = line.split(|byte| *byte == delimiter).map(title);
        titles.filter(|title| COLUMNS.contains(&title.as_str())).count()
    };
    let lines = bytes.split(|byte| b"\r\n".contains(byte)).scan(0, |next, line| {
        let start = *next;
        *next += line.len() as u64 + 1;
        Some((start, line))
    });
    let lines =
        lines.filter(|(_, line)| !is_hint(line) && line.iter().any(u8::is_ascii_alphabetic));
    let candidates = Vec::from_iter(lines.take(MOST_TITLES + 1).map(|(start, line)| {
        let delimiter = b"|\t;,".iter().copied().max_by_key(|delimiter| known(line, *delimiter));
        let delimiter = delimiter.unwrap_or(b',');
        (start, delimiter, known(line, delimiter))
    }));
    let header = candidates.iter().find(|(_, _, known)| *known >= 2).or(candidates.first());
    header.map_or((0, b','), |(start, delimiter, _)| (*start, *delimiter))
}

fn title(cell: &[u8]) -> String {
    let text = String::from_utf8_lossy(cell);
    text.trim().trim_matches('"').trim().to_lowercase().replace([' ', '-'], "_")
}

/// The reader puts a row before any line ends that lead up to it.
fn line_at(bytes: &[u8], offset: usize) -> u64 {
    let ends = bytes.iter().skip(offset).take_while(|byte| b"\r\n".contains(byte)).count();
    let count = |end| bytes.iter().take(offset + ends).filter(|byte| **byte == end).count();
    count(b'\n').max(count(b'\r')) as u64 + 1
}

#[derive(Default)]
struct Sheet {
    delimiter: u8,
    width: usize,
    /// Where each of [`COLUMNS`] is.
    places: [Option<usize>; 4],
    jobs: Vec<TracedJob>,
    span: Option<(Time, Time)>,
    /// Few cells differ, so jobs share them.
    labels: HashMap<String, Arc<BTreeSet<Label>>>,
    repositories: HashMap<String, Arc<str>>,
}

impl Sheet {
    fn headed(header: &ByteRecord, delimiter: u8) -> Result<Self, String> {
        let titles: Vec<_> = header.iter().map(title).collect();
        let width = titles.iter().rposition(|title| !title.is_empty()).map_or(0, |last| last + 1);
        let mut sheet = Self { delimiter, width, ..Self::default() };
        for (column, place) in COLUMNS.into_iter().zip(&mut sheet.places) {
            *place = titles.iter().position(|title| title == column);
            if *place != titles.iter().rposition(|title| title == column) {
                return Err(format!("the column {column} is there twice; remove one"));
            }
            if place.is_none() && column != "repository" {
                let header = COLUMNS.join(",");
                return Err(format!("there is no column {column}; a trace starts with {header}"));
            }
        }
        Ok(sheet)
    }

    fn add(&mut self, row: &ByteRecord) -> Result<(), String> {
        if self.jobs.len() == MAX_JOBS {
            return Err(crate::too_many());
        }
        if row.iter().skip(self.width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err("it has more cells than the header; name each column, and put quotes \
                        around a list of labels"
                .into());
        }
        let [queued, length, labels, repository] = self.places.map(|place| cell(row, place));
        let queued = cells::time(queued?).map_err(|error| format!("queued_at: {error}"))?;
        let length = cells::length(length?, self.delimiter)
            .map_err(|error| format!("duration_s: {error}"))?;
        let labels = shared(&mut self.labels, labels?, |cell| {
            cells::labels(cell).map(Arc::new).map_err(|error| format!("labels: {error}"))
        })?;
        let repository =
            shared(&mut self.repositories, repository?, |cell| Ok(cells::text(cell).into()))?;

        let (first, last) = self.span.get_or_insert((queued, queued));
        *first = queued.min(*first);
        *last = queued.max(*last);
        if last.since(*first) > MAX_SPAN {
            let days = MAX_SPAN.as_secs() / 86_400;
            return Err(format!(
                "the jobs so far run from {first} to {last}, and a trace spans at most {days} days"
            ));
        }
        self.jobs.push(TracedJob { queued, length, labels, repository });
        Ok(())
    }
}

/// Empty if the row or the file lacks it.
fn cell(row: &ByteRecord, place: Option<usize>) -> Result<&str, String> {
    let bytes = place.and_then(|place| row.get(place)).unwrap_or_default();
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it as CSV UTF-8")?.trim();
    if text.contains(['\r', '\n']) {
        return Err("a cell runs on into the next line; close its quotes".into());
    }
    // After padding, the reader takes quotes for text.
    match text.strip_prefix('"').filter(|_| !bytes.starts_with(b"\"")) {
        Some(rest) => rest.strip_suffix('"').ok_or("remove the space before the quote".into()),
        None => Ok(text),
    }
}

fn shared<T: Clone>(
    seen: &mut HashMap<String, T>,
    cell: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, String> {
    if let Some(known) = seen.get(cell) {
        return Ok(known.clone());
    }
    let value = parse(cell)?;
    seen.insert(cell.into(), value.clone());
    Ok(value)
}
