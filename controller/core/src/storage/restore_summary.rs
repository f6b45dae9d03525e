//! What a restore changes, in words.

use std::collections::BTreeMap;

use tartfleet_model::fleet::Fleet;

use super::record::{Change, Key, Record};
use crate::state::sources::github::removals;

/// Names all that `changes` do to the `present` records, but for what they add to the history.
pub fn restore_summary(present: &[Record], changes: &[Change]) -> Vec<String> {
    let before = BTreeMap::from_iter(present.iter().map(|record| (record.key(), record)));
    let sets = || {
        present.iter().filter_map(|record| match record {
            Record::ScaleSet(set) => Some(set),
            _ => None,
        })
    };
    let jobs_in = |record: Option<&Record>| match record {
        Some(Record::Ledger(page)) => i128::from(page.end() - page.first),
        _ => 0,
    };
    let (mut lines, mut jobs, empty) = (Vec::new(), 0, Fleet::default());
    for change in changes {
        let (old, new) = match change {
            Change::Put(record) => (before.get(&record.key()).copied(), Some(record)),
            Change::Delete(key) => (before.get(key).copied(), None),
        };
        jobs += jobs_in(new) - jobs_in(old);
        match (old, new) {
            (_, Some(Record::Fleet(fleet))) => {
                let old = match before.get(&Key::Fleet) {
                    Some(Record::Fleet(old)) => old,
                    _ => &empty,
                };
                lines.extend(fleet.changes(old).into_iter().chain(removals(sets(), fleet)));
            }
            (Some(Record::Rollout(old)), Some(Record::Rollout(new))) => {
                lines.extend(old.change_to(new))
            }
            (Some(Record::Node(old)), None) => lines.push(format!("remove node {}", old.name)),
            (None, Some(Record::Node(new))) => lines.push(format!("add node {}", new.name)),
            (Some(Record::Node(old)), Some(Record::Node(new)))
                if old.admission != new.admission =>
            {
                lines.push(format!("take node {} out of service again", new.name));
            }
            (_, Some(Record::Credential(new))) if new.revoked.is_some() => {
                lines.push(format!("revoke the {} {} again", new.role, new.name));
            }
            _ => {}
        }
    }
    lines.extend((jobs > 0).then(|| format!("add {jobs} jobs to the ledger")));
    lines
}
