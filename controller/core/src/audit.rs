//! What people changed, and what they were refused.

use std::time::Duration;

use tartfleet_model::{AuditEntry, Credential, Time, printable, short_id};

use crate::Cluster;

/// Each kind has a bound of its own, so that no number of refusals pushes out a change.
const MAX_CHANGES: usize = 10_000;
const MAX_REFUSALS: usize = 1000;
const REFUSALS_PER_MINUTE: usize = 20;
const MAX_CHARS: usize = 500;
/// `get audit` shows no more of one entry.
const SHOWN_CHARS: usize = 400;

impl Cluster {
    /// Call it in the same update as the change, so that they are stored together.
    pub fn audit(&mut self, who: &Credential, action: &str, refusal: Option<&str>, at: Time) {
        let id = short_id(&who.key);
        let recent = self.audit.values().rev();
        let recent = recent.take_while(|it| at.since(it.at) < Duration::from_mins(1));
        if refusal.is_some()
            && recent.filter(|it| it.refusal.is_some() && it.id == id).count()
                >= REFUSALS_PER_MINUTE
        {
            return;
        }
        let number = self.audit.keys().next_back().map_or(0, |last| last.saturating_add(1));
        let entry = AuditEntry {
            number,
            at,
            name: who.name.clone(),
            role: who.role,
            id: id.into(),
            action: printable(action, MAX_CHARS),
            refusal: refusal.map(|why| printable(why, MAX_CHARS)),
        };
        self.audit.put(number, entry);
        let most = if refusal.is_some() { MAX_REFUSALS } else { MAX_CHANGES };
        let alike = self.audit.keys_where(|it| it.refusal.is_some() == refusal.is_some());
        for old in alike.iter().rev().skip(most) {
            self.audit.remove(old);
        }
    }

    /// Records `verb` with every one of its `changes`, in as many entries as that takes.
    pub fn audit_changes(&mut self, who: &Credential, verb: &str, changes: &[String], at: Time) {
        let mut actions = Vec::<String>::new();
        for change in changes {
            match actions.last_mut() {
                Some(last) if last.len() + change.len() < SHOWN_CHARS - 2 => {
                    last.extend(["; ", change])
                }
                _ => actions.push(format!("{verb}: {change}")),
            }
        }
        actions.extend(changes.is_empty().then(|| format!("{verb}, with no change to the fleet")));
        actions.iter().for_each(|action| self.audit(who, action, None, at));
    }

    /// Oldest first.
    pub fn audit_log(&self) -> impl DoubleEndedIterator<Item = &AuditEntry> {
        self.audit.values()
    }
}
