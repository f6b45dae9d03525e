//! A scale set's queue. Items gather until a poll makes them into a message, which is then given
//! to every poll, unchanged, until it is acknowledged.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::World;
use crate::github::{Fate, Flaw, ItemKind, Job, JobId, JobItem, ScaleSetId};

const FIRST_MESSAGE: u64 = 100_000_001;
const MOST_ITEMS: usize = 50;

#[derive(Default)]
pub struct Feed {
    gathered: Vec<Item>,
    /// Whether a message is owed, even if its items were dropped.
    has_news: bool,
    /// Items that wait to be overtaken by their job's next.
    delayed: BTreeMap<JobId, Item>,
    acknowledged: u64,
    current: Option<Value>,
}

#[derive(Clone)]
struct Item {
    kind: ItemKind,
    json: Value,
}

impl Feed {
    fn current_id(&self) -> u64 {
        FIRST_MESSAGE + self.acknowledged
    }

    fn add(&mut self, items: impl IntoIterator<Item = Item>) {
        self.gathered.extend(items);
        self.has_news |= !self.gathered.is_empty();
    }

    /// What does not fit is lost, except offers, without which their jobs could not run.
    fn cut(&mut self) -> Vec<Item> {
        let items = self.gathered.drain(..self.gathered.len().min(MOST_ITEMS)).collect();
        self.gathered.retain(|item| item.kind == ItemKind::JobAvailable);
        self.has_news = !self.gathered.is_empty();
        items
    }
}

impl World {
    pub fn shows(&mut self, flaw: Flaw) -> bool {
        self.faults.feed.shows(flaw, &mut self.rng)
    }

    /// Whether a poll that has `seen` a message id would get a message. An id that is left over
    /// from another session hides messages. One that this session was given does not.
    pub fn has_message(&self, set: ScaleSetId, seen: u64) -> bool {
        let Some(state) = self.sets.get(&set) else { return false };
        let (feed, delivered) =
            (&state.feed, state.lease.as_ref().map_or(0, |lease| lease.delivered));
        (feed.has_news || feed.current.is_some()) && (seen < feed.current_id() || seen == delivered)
    }

    pub fn deliver(&mut self, set: ScaleSetId, seen: u64) -> Option<Value> {
        if !self.has_message(set, seen) {
            return None;
        }
        let message = self.feed(set)?.current.take().or_else(|| self.compose(set))?;
        let state = self.sets.get_mut(&set)?;
        state.feed.current = Some(message.clone());
        state.lease.as_mut()?.delivered = state.feed.current_id();
        Some(message)
    }

    pub fn acknowledge(&mut self, set: ScaleSetId, message: u64) {
        if let Some(feed) = self.feed(set).filter(|feed| feed.current_id() == message)
            && feed.current.take().is_some()
        {
            feed.acknowledged += 1;
        }
    }

    /// Counts a job that does not exist as assigned, for as long as the set lasts.
    pub fn add_phantom_job(&mut self, set: ScaleSetId) {
        if let Some(state) = self.sets.get_mut(&set) {
            state.phantom_jobs += 1;
            state.feed.has_news = true;
        }
    }

    /// Sends an item towards the set's queue, to meet whatever fate the faults choose.
    pub(super) fn announce(&mut self, set: ScaleSetId, job: JobId, kind: ItemKind) {
        let Some(item) = self.item(set, job, kind).map(|json| Item { kind, json }) else { return };
        let faults = &self.faults.feed;
        let (fate, lateness) = (faults.items.fate(&mut self.rng), faults.items.lateness);
        let is_untold = self.records.job(job).is_some_and(Job::has_ended_untold);
        let fate = if is_untold { Fate::Dropped } else { fate };
        let takes_message = fate == Fate::Dropped && self.rng.f64() < faults.drop_takes_message;
        self.records.job_items.push(JobItem { scale_set: set, job, kind, fate });
        if matches!(fate, Fate::Delayed | Fate::Repeated) {
            let late = item.clone();
            self.after(lateness, move |world| _ = world.feed(set).map(|feed| feed.add([late])));
        }

        let Some(feed) = self.feed(set) else { return };
        let overtaken = feed.delayed.remove(&job);
        match fate {
            Fate::Dropped if takes_message => (feed.gathered, feed.has_news) = (Vec::new(), false),
            Fate::Dropped => feed.has_news = true,
            Fate::Delayed => {}
            Fate::Reordered if overtaken.is_none() => {
                feed.delayed.insert(job, item);
                return self.after(lateness, move |world| {
                    if let Some(feed) = world.feed(set) {
                        let delayed = feed.delayed.remove(&job);
                        feed.add(delayed);
                    }
                });
            }
            Fate::Sent | Fate::Repeated | Fate::Reordered => feed.add([item]),
        }
        feed.add(overtaken);
    }

    fn compose(&mut self, set: ScaleSetId) -> Option<Value> {
        let id = self.feed(set)?.current_id();
        if self.shows(Flaw::UnknownMessage) {
            return Some(
                json!({"messageId": id, "messageType": "RunnerScaleSetNotice", "body": "{}"}),
            );
        }
        let items = self.feed(set)?.cut();
        let assigns = items.iter().any(|item| item.kind == ItemKind::JobAssigned);
        let mut items: Vec<_> = items.into_iter().map(|item| item.json).collect();
        if (1..MOST_ITEMS).contains(&items.len()) {
            items.insert(0, json!({"messageType": "JobForecast", "outlook": {"busy": true}}));
        }
        let mut body =
            if items.is_empty() { String::new() } else { Value::Array(items).to_string() };
        if self.shows(Flaw::Unparseable) {
            body = r#"[{"messageType":"JobAssig"#.to_owned();
        }
        let mut statistics = self.statistics(set);
        if assigns && self.shows(Flaw::ZeroStatistics) {
            statistics.as_object_mut()?.values_mut().for_each(|count| *count = json!(0));
        }
        let mut message =
            json!({"messageId": id, "messageType": "RunnerScaleSetJobMessages", "body": body});
        if !self.shows(Flaw::NoStatistics) {
            message.as_object_mut()?.insert("statistics".to_owned(), statistics);
        }
        Some(message)
    }

    fn feed(&mut self, set: ScaleSetId) -> Option<&mut Feed> {
        Some(&mut self.sets.get_mut(&set)?.feed)
    }
}
