//! The latest events, for people to look back on.

use tartfleet_model::{Event, EventKind, Time, printable};

use crate::Cluster;

const MAX_EVENTS: usize = 5000;
const MAX_DETAIL_CHARS: usize = 1000;

impl Cluster {
    pub(crate) fn note(&mut self, kind: EventKind, subject: impl ToString, detail: &str, at: Time) {
        let number = self.events.keys().next_back().map_or(0, |last| last.saturating_add(1));
        let (subject, detail) = (subject.to_string(), printable(detail, MAX_DETAIL_CHARS));
        self.events.put(number, Event { number, at, kind, subject, detail });
        if let Some(&oldest) = self.events.keys().next().filter(|_| self.events.len() > MAX_EVENTS)
        {
            self.events.remove(&oldest);
        }
    }

    /// Oldest first.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.values()
    }
}
