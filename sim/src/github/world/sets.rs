//! The life of a scale set.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::World;
use super::claims::Claim;
use super::feed::Feed;
use super::leases::Lease;
use crate::github::{GroupId, JobId, ScaleSet, ScaleSetId, Scope};

/// What the records do not show of a scale set.
#[derive(Default)]
pub struct SetState {
    pub created: Timestamp,
    pub lease: Option<Lease>,
    /// The sessions that were closed or timed out, as opposed to lost.
    pub ended: Vec<String>,
    pub claims: BTreeMap<JobId, Claim>,
    pub feed: Feed,
    /// By how much `totalAssignedJobs` is too high.
    pub phantom_jobs: usize,
}

/// What a scale set's owner chooses.
pub struct SetSpec {
    pub name: String,
    pub group: GroupId,
    pub labels: Vec<String>,
    pub disable_update: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SetError {
    #[error("The runner group does not exist.")]
    NoGroup,
    #[error("A runner scale set of that name already exists in the group.")]
    NameTaken,
}

impl World {
    /// Creates a scale set, or changes the one that is `replacing`.
    pub fn put_set(
        &mut self,
        scope: Scope,
        replacing: Option<ScaleSetId>,
        spec: SetSpec,
    ) -> Result<ScaleSetId, SetError> {
        let SetSpec { name, group, mut labels, disable_update } = spec;
        self.group(&scope, group).ok_or(SetError::NoGroup)?;
        let mut others = self.records.scale_sets.iter().filter(|set| Some(set.id) != replacing);
        if others.any(|set| {
            set.scope == scope && set.group == group && set.name.eq_ignore_ascii_case(&name)
        }) {
            return Err(SetError::NameTaken);
        }
        if labels.is_empty() || self.settings.drops_extra_labels {
            labels = vec![name.clone()];
        }
        if let Some(set) = replacing.and_then(|id| self.records.scale_set_mut(id)) {
            set.name = name;
            set.group = group;
            set.labels = labels;
            set.disable_update = disable_update;
            let id = set.id;
            self.fill(id);
            return Ok(id);
        }
        self.sets_made += 1;
        let id = ScaleSetId(self.sets_made);
        self.sets.insert(id, SetState { created: Timestamp::now(), ..SetState::default() });
        self.records.scale_sets.push(ScaleSet {
            id,
            scope,
            name,
            group,
            labels,
            disable_update,
            session_owner: None,
            sessions_opened: 0,
            capacities: Vec::new(),
        });
        Ok(id)
    }

    /// Its waiting jobs go back to the queue and its offline runners are removed. Running jobs
    /// carry on, and idle runners listen in vain.
    pub fn remove_set(&mut self, id: ScaleSetId) {
        let Some(state) = self.sets.remove(&id) else { return };
        self.records.scale_sets.retain(|set| set.id != id);
        self.records
            .registrations
            .retain(|registration| registration.scale_set != Some(id) || registration.online);
        for job in state.claims.into_keys() {
            if let Some(job) = self.records.job_mut(job) {
                job.scale_set = None;
            }
            self.route(job);
        }
    }
}
