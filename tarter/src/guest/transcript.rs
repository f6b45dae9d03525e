//! Reads one session's lines: it says what each means, and keeps the runner's own in its log.

use std::{ops::Range, time::Instant};

use tartfleet_watch::Sign;

use super::{
    MOST_WARNINGS,
    line::{self, Event, LOG_PREFIX},
};
use crate::{
    agent::Agent,
    caches::note::Note,
    logs::{Log, Source},
    secrets::{LONGEST_PIECE, Secrets, quote},
    tart::MAX_LINE_BYTES,
};

/// A session may do this much masking at once, in the units of [`Secrets::cost`]. That covers all
/// that `follow.pl` sends of a log.
const MOST_WORK: u64 = 50_000_000;
const WORK_PER_SECOND: u64 = 500_000;
/// `cache.pl` sends far fewer in a session.
const MOST_CACHE_NOTES: u32 = 20;

pub struct Transcript {
    pub agent: Agent,
    pub log: Option<Log>,
    pub secrets: Secrets,
    /// The masking budget that has been used since the session began. It is earned back at
    /// `WORK_PER_SECOND`.
    paid_until: u64,
    began: Instant,
    source: Source,
    /// How many lines of `source` have come. Every session counts them alike.
    count: u64,
    /// The line numbers that are left for warnings among tarter's own lines in the log.
    warnings: Range<u64>,
    cache_notes_left: u32,
}

impl Transcript {
    pub fn new(agent: Agent) -> Self {
        let secrets = Secrets::default();
        Self {
            agent,
            log: None,
            secrets,
            paid_until: 0,
            began: Instant::now(),
            source: Source::Runner,
            count: 0,
            warnings: 2..2 + MOST_WARNINGS as u64,
            cache_notes_left: MOST_CACHE_NOTES,
        }
    }

    pub fn observe(&mut self, line: &str) -> Option<Event> {
        if let Some(line) = line.strip_prefix(LOG_PREFIX) {
            let text = self.mask(line);
            self.count = self.count.saturating_add(1);
            if let Some((log, text)) = self.log.as_ref().zip(text.as_ref()) {
                log.add(self.source, self.count, text);
            }
            // The meaning is read from the unmasked line. Otherwise a pool's secret could mask the
            // very words that show a job.
            return self.agent.read_log(line, text.as_deref()).map(Event::Sign);
        }
        if let Some(secret) = line.strip_prefix("tartfleet secret ") {
            self.secrets.add(secret);
            return None;
        }
        let event = line::read(line)?;
        match event {
            Event::Diagnostics => {
                self.source = Source::Diag;
                self.count = 0;
            }
            Event::Skipped(lines) => self.count = self.count.saturating_add(lines),
            Event::Warning(text) => {
                let warning = self.mask(&text)?;
                if let Some((log, number)) = self.log.as_ref().zip(self.warnings.next()) {
                    log.add(Source::Tarter, number, &warning);
                }
                return Some(Event::Warning(warning));
            }
            Event::Cache(mut note) => {
                self.cache_notes_left = self.cache_notes_left.checked_sub(1)?;
                if let Note::Missed(why) | Note::Damaged(why) = &mut note {
                    *why = self.mask(why).unwrap_or_default();
                }
                return Some(Event::Cache(note));
            }
            _ => {}
        }
        Some(event)
    }

    /// A line of standard error, from our scripts or from Tart.
    pub fn complaint(&mut self, line: &str) -> Option<Event> {
        Some(Event::Sign(Sign::Said(quote(&self.mask(line)?))))
    }

    /// Returns `None` if the masking budget is spent. The text is then dropped, so that no pulse is
    /// delayed behind it.
    fn mask(&mut self, line: &str) -> Option<String> {
        let earned = self.began.elapsed().as_secs() * WORK_PER_SECOND;
        let paid_until = self.paid_until.max(earned) + self.secrets.cost(line);
        self.paid_until = (paid_until <= earned + MOST_WORK).then_some(paid_until)?;
        let mut text = self.secrets.mask(line);
        if line.len() + LONGEST_PIECE > MAX_LINE_BYTES {
            // It may have been cut short in the middle of a secret.
            text.truncate(text.floor_char_boundary(text.len().saturating_sub(LONGEST_PIECE)));
            text.push_str("[...]");
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_costs_too_much_is_dropped_and_control_is_not() {
        let mut transcript = Transcript::new(Agent::GitHub);
        (4..504).for_each(|length| transcript.secrets.add(&"a".repeat(length)));
        let line = format!("> {}", "a".repeat(3500));
        let kept = (0..400).filter_map(|_| transcript.observe(&line)).count();
        assert!((1..40).contains(&kept), "{kept}");
        assert_eq!(
            transcript.observe(&format!("{line}: Running job: x")),
            Some(Event::Sign(Sign::JobStarted))
        );
        assert_eq!(transcript.observe("tartfleet exited 0"), Some(Event::Sign(Sign::Exited(0))));
    }
}
