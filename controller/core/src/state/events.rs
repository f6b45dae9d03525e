//! The latest events, for people to look back on.

use tartfleet_model::base::{Time, printable};
use tartfleet_model::view::{Event, EventKind};

use crate::table::{Changed, Table};

const MAX_EVENTS: usize = 5000;
const MAX_DETAIL_CHARS: usize = 1000;

/// An event that has yet to be recorded. Other owners return these to say what happened.
#[derive(Debug)]
pub struct NewEvent {
    kind: EventKind,
    subject: String,
    detail: String,
    at: Time,
}

impl NewEvent {
    pub fn new(kind: EventKind, subject: impl ToString, detail: &str, at: Time) -> Self {
        Self { kind, subject: subject.to_string(), detail: printable(detail, MAX_DETAIL_CHARS), at }
    }
}

#[derive(Debug, Default)]
pub struct Events {
    table: Table<u64, Event>,
}

impl Events {
    pub fn load(&mut self, event: Event) {
        self.table.load(event.number, event);
    }

    pub fn record(&mut self, kind: EventKind, subject: impl ToString, detail: &str, at: Time) {
        self.extend([NewEvent::new(kind, subject, detail, at)]);
    }

    pub fn extend(&mut self, events: impl IntoIterator<Item = NewEvent>) {
        for NewEvent { kind, subject, detail, at } in events {
            let number = self.table.keys().next_back().map_or(0, |last| last.saturating_add(1));
            self.table.put(number, Event { number, at, kind, subject, detail });
            if self.table.len() > MAX_EVENTS
                && let Some(&oldest) = self.table.keys().next()
            {
                self.table.remove(&oldest);
            }
        }
    }

    /// The oldest comes first.
    pub fn iter(&self) -> impl Iterator<Item = &Event> {
        self.table.values()
    }

    pub fn take_changed(&mut self) -> Changed<u64, Event> {
        self.table.take_changed()
    }
}
