//! Entering jobs in the ledger, other than at their runners' ends.

use tartfleet_model::{base::Time, job::LedgerJob};

use crate::{
    cluster::{Cluster, seen},
    state::ledger::Seeded,
};

impl Cluster {
    /// Enters imported jobs, but for any that the ledger may have already. Jobs that were queued in
    /// the same second have to come in the same call.
    pub fn seed(&mut self, jobs: Vec<LedgerJob>) -> Seeded {
        self.ledger.seed(jobs)
    }

    /// Enters the jobs that waited for their source's times, and stores that they have been
    /// entered.
    pub(super) fn enter_timed_jobs(&mut self, now: Time) {
        for name in self.ledger.enter_timed_jobs(seen!(self), now) {
            self.history.edit_runner(&name, |past| past.awaits_times = false);
        }
    }
}
