//! Which problems people have been told of, and when they are told more.
//!
//! A problem is announced once it has lasted a while, and its end once it has been gone as long. So
//! neither a blip nor a change of leader sends a message. All the news goes in one message.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{SecretFile, Time, printable};
use tartfleet_model::view::Problem;

use crate::backoff::doubling;

/// These are in heartbeats, which are 15 s by default.
const SETTLES: u32 = 2;
const GAP: u32 = 4;
const LONG_GAP: u32 = 60;
/// After this many messages within `BUSY_FOR`, the long gap applies.
const BURST: usize = 5;
const BUSY_FOR: u32 = 240;
/// No more problems than this are followed, which bounds the stored record.
const MAX_PROBLEMS: usize = 200;
const MAX_CHARS: usize = 300;

/// What is stored, so that the next leader neither repeats a problem nor misses its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announced {
    /// The file with the URL that was told. `None` until one has been.
    webhook: Option<SecretFile>,
    /// The text of each open problem, by its identity.
    open: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct Notifications {
    announced: Announced,
    /// Since when each problem has differed from what was announced.
    differing: BTreeMap<String, Time>,
    sent: VecDeque<Time>,
    not_before: Time,
    failures: u32,
    /// Why the last message could not be sent.
    error: Option<String>,
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub webhook: SecretFile,
    /// Whether it is the first to this webhook. That one is sent even with no news, to show that the
    /// webhook works.
    pub is_first: bool,
    pub opened: Vec<Problem>,
    pub cleared: Vec<String>,
    /// How many problems are open in all.
    pub open: usize,
    after: Announced,
}

impl Notifications {
    pub fn load(&mut self, announced: Announced) {
        self.announced = announced;
    }

    pub fn problem(&self) -> Option<Problem> {
        let what = format!("notifications cannot be sent: {}", self.error.as_ref()?);
        Some(Problem { what, cure: Some("check the URL in notifications.webhook_url_file".into()) })
    }

    /// Takes in the present problems, and returns the message to send now, if any.
    pub fn observe(
        &mut self,
        webhook: &SecretFile,
        problems: &[Problem],
        heartbeat: Duration,
        now: Time,
    ) -> Option<Notice> {
        let is_first = self.announced.webhook.as_ref() != Some(webhook);
        let mut after = if is_first { Announced::default() } else { self.announced.clone() };
        after.webhook = Some(webhook.clone());
        let present =
            BTreeMap::from_iter(problems.iter().map(|problem| (identity(problem), problem)));

        let new = present.keys().filter(|id| !after.open.contains_key(*id));
        let gone = after.open.keys().filter(|id| !present.contains_key(*id));
        let since = |id: &String| (id.clone(), self.differing.get(id).copied().unwrap_or(now));
        self.differing = gone.chain(new).map(since).collect();

        let (mut opened, mut cleared) = (Vec::new(), Vec::new());
        let settled =
            self.differing.iter().filter(|(_, since)| now.since(**since) >= heartbeat * SETTLES);
        for (id, _) in settled {
            match present.get(id) {
                None => cleared.extend(after.open.remove(id)),
                Some(problem) if after.open.len() < MAX_PROBLEMS => {
                    after.open.insert(id.clone(), printable(&problem.what, MAX_CHARS));
                    opened.push((*problem).clone());
                }
                Some(_) => {}
            }
        }
        let has_news = is_first || !opened.is_empty() || !cleared.is_empty();
        let (webhook, open) = (webhook.clone(), problems.len());
        (has_news && now >= self.not_before).then_some(Notice {
            webhook,
            is_first,
            opened,
            cleared,
            open,
            after,
        })
    }

    /// Returns the record to store, if the message was delivered. Otherwise its news is sent later.
    pub fn sent(
        &mut self,
        notice: Notice,
        result: Result<(), String>,
        heartbeat: Duration,
        now: Time,
    ) -> Option<Announced> {
        self.error = result.err().map(|error| printable(&error, MAX_CHARS));
        if self.error.is_some() {
            self.failures = self.failures.saturating_add(1);
            self.not_before = now + doubling(heartbeat, self.failures, heartbeat * LONG_GAP);
            return None;
        }
        self.failures = 0;
        self.sent.retain(|at| now.since(*at) < heartbeat * BUSY_FOR);
        self.sent.push_back(now);
        self.not_before = now + heartbeat * if self.sent.len() < BURST { GAP } else { LONG_GAP };
        // A problem that changes back at once has to settle afresh.
        let is_unchanged = |id: &String| {
            self.announced.open.contains_key(id) == notice.after.open.contains_key(id)
        };
        self.differing.retain(|id, _| is_unchanged(id));
        self.announced = notice.after;
        Some(self.announced.clone())
    }

    /// Another webhook, or none, is now named. It starts with no failures and no pause. Returns the
    /// record to store.
    pub fn webhook_changed(&mut self) -> Announced {
        *self = Self::default();
        Announced::default()
    }
}

/// What makes a problem the same from one look to the next: its subject, which is the text before
/// the first colon, and its cure. Counts and durations change, so words that start with a digit are
/// left out, and so are plurals.
fn identity(problem: &Problem) -> String {
    let subject =
        problem.what.split_once(": ").map_or(problem.what.as_str(), |(subject, _)| subject);
    let words = [subject, "|", problem.cure.as_deref().unwrap_or_default()];
    let words = words.into_iter().flat_map(str::split_whitespace);
    let steady = words
        .filter(|word| !word.trim_start_matches('(').starts_with(|c: char| c.is_ascii_digit()));
    printable(&Vec::from_iter(steady.map(|word| word.trim_end_matches('s'))).join(" "), MAX_CHARS)
}
