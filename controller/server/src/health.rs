//! What is wrong with this controller process, as `status` and `/readyz` show it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tartfleet_model::view::Problem;
use tartfleet_service::Probes;

const MAX_PROBLEMS: usize = 100;

pub struct Health {
    pub probes: Probes,
    /// Why changes are not being stored; `None` while they are.
    pub store_fault: Mutex<Option<String>>,
    /// Keyed by what each problem is about, such as a record that the store has refused.
    problems: Mutex<BTreeMap<String, Problem>>,
}

impl Health {
    pub fn new(probes: Probes) -> Self {
        Self { probes, store_fault: Mutex::default(), problems: Mutex::default() }
    }

    /// Makes `status` show `what` is wrong with `subject`, until this is called with `None`.
    pub fn set_problem(&self, subject: &str, what: Option<String>, cure: &str) {
        let mut problems = self.problems.lock();
        let Some(what) = what else { return drop(problems.remove(subject)) };
        if problems.get(subject).is_none_or(|known| known.what != what) {
            tracing::error!("{what}");
            if problems.len() < MAX_PROBLEMS {
                problems.insert(subject.into(), Problem { what, cure: Some(cure.into()) });
            }
        }
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.lock().is_empty()
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.problems.lock().values().cloned().collect()
    }
}
