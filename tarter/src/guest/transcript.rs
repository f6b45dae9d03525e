//! Reads one session's lines: it says what each means, and keeps the runner's own in its log.

use std::ops::Range;

use super::{
    MOST_WARNINGS,
    line::{self, Event},
};
use crate::{
    logs::{Log, Source},
    secrets::{LONGEST_PIECE, Secrets},
    tart::MAX_LINE_BYTES,
};

pub struct Transcript {
    pub log: Option<Log>,
    pub secrets: Secrets,
    /// What the guest's own lines in the log start with. `None` until the log begins.
    mark: Option<String>,
    source: Source,
    /// How many lines of `source` have come. Every session counts them alike.
    count: u64,
    /// The numbers that warnings take among tarter's own lines, after the first.
    warnings: Range<u64>,
}

impl Transcript {
    pub fn new() -> Self {
        let secrets = Secrets::default();
        Self {
            log: None,
            secrets,
            mark: None,
            source: Source::Runner,
            count: 0,
            warnings: 2..2 + MOST_WARNINGS as u64,
        }
    }

    pub fn hear(&mut self, line: &str) -> Option<Event> {
        let Some(mark) = &self.mark else { return self.greeting(line) };
        // A pulse can land at the end of a line that the runner has yet to finish.
        let pulse = line.strip_suffix(" alive").and_then(|rest| rest.strip_suffix(mark.as_str()));
        let line = pulse.filter(|rest| !rest.is_empty()).unwrap_or(line);
        // The meaning is taken from the line as it came, or a pool's value could hide a job.
        let event = line::read(line, Some(mark))?;
        if line.starts_with(mark) {
            match event {
                Event::Diagnostics => (self.source, self.count) = (Source::Diag, 0),
                Event::Skipped(lines) => self.count = self.count.saturating_add(lines),
                _ => {}
            }
            return Some(event);
        }
        let text = self.mask(line);
        self.count = self.count.saturating_add(1);
        self.log.iter().for_each(|log| log.add(self.source, self.count, &text));
        Some(match event {
            Event::Said(_) => Event::Said(line::quote(&text)),
            Event::Fatal(_) => Event::Fatal(line::quote(&text)),
            other => other,
        })
    }

    /// A line of standard error, from our scripts or from Tart.
    pub fn complaint(&self, line: &str) -> Event {
        Event::Said(line::quote(&self.mask(line)))
    }

    fn greeting(&mut self, line: &str) -> Option<Event> {
        if let Some(secret) = line.strip_prefix("tartfleet secret ") {
            self.secrets.add(secret);
            return None;
        }
        let event = line::read(line, None)?;
        match event {
            Event::Following { ref mark } => self.mark = Some(mark.clone()),
            Event::Warning(text) => {
                let warning = self.secrets.mask(&text);
                if let Some((log, number)) = self.log.as_ref().zip(self.warnings.next()) {
                    log.add(Source::Tarter, number, &warning);
                }
                return Some(Event::Warning(warning));
            }
            _ => {}
        }
        Some(event)
    }

    fn mask(&self, line: &str) -> String {
        let mut text = self.secrets.mask(line);
        if line.len() + LONGEST_PIECE > MAX_LINE_BYTES {
            // It may have been cut short in the middle of a secret.
            text.truncate(text.floor_char_boundary(text.len().saturating_sub(LONGEST_PIECE)));
            text.push_str("[...]");
        }
        text
    }
}
