//! How a job comes to belong to a scale set, within the set's capacity, and how it leaves.

use jiff::Timestamp;

use super::{World, guid};
use crate::github::{Flaw, Flow, ItemKind, JobId, RunnerId, ScaleSetId};

/// github.com cancels the first two assignments that nobody takes, and lets the third stand.
const LAST_ASSIGNMENT: u32 = 3;

/// A scale set's claim on a job. No other set or runner can take the job meanwhile.
pub struct Claim {
    pub stage: Stage,
    /// The `jobId`, which lasts only as long as the claim.
    pub guid: String,
    pub assigned_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Offered,
    /// The set's, as soon as it has room.
    Acquired,
    /// Waiting for one of the set's runners, or running on one.
    Assigned,
}

impl World {
    pub fn advertise(&mut self, id: ScaleSetId, capacity: u32) {
        let Some(set) = self.records.scale_set_mut(id) else { return };
        let earlier = set.capacities.last().copied();
        if earlier != Some(capacity) {
            set.capacities.push(capacity);
            if !(earlier == Some(0) && self.faults.feed.rise_goes_unnoticed) {
                self.fill(id);
            }
        }
    }

    /// Says whether the job was on offer to the set.
    pub fn acquire(&mut self, set: ScaleSetId, job: JobId) -> bool {
        let Some(claim) = self.claim_mut(set, job).filter(|claim| claim.stage == Stage::Offered)
        else {
            return false;
        };
        claim.stage = Stage::Acquired;
        true
    }

    pub fn claimed(&self, set: ScaleSetId, stage: Stage) -> impl Iterator<Item = JobId> {
        let claims = self.sets.get(&set).into_iter().flat_map(|state| &state.claims);
        claims.filter(move |(_, claim)| claim.stage == stage).map(|(job, _)| *job)
    }

    /// Gives a set the oldest jobs that it has room for.
    pub fn fill(&mut self, id: ScaleSetId) {
        let (Some(set), Some(state)) = (self.records.scale_set(id), self.sets.get(&id)) else {
            return;
        };
        let capacity = set.capacity() as usize;
        let open = self.open.iter().filter_map(|job| self.records.job(*job));
        let suited = open.filter(|job| self.suits(&set.scope, set.group, &set.labels, job));
        let room = capacity.saturating_sub(state.claims.len());
        for job in suited.take(room).map(|job| job.id).collect::<Vec<_>>() {
            self.claim(id, job);
        }
        let room = capacity.saturating_sub(self.claimed(id, Stage::Assigned).count());
        for job in self.claimed(id, Stage::Acquired).take(room).collect::<Vec<_>>() {
            self.assign_to_set(id, job);
        }
    }

    pub(super) fn set_of(&self, job: JobId) -> Option<ScaleSetId> {
        self.sets.iter().find(|(_, state)| state.claims.contains_key(&job)).map(|(id, _)| *id)
    }

    /// Tells the set that its claim has ended, and lets another job take the place.
    pub(super) fn end_claim(&mut self, set: ScaleSetId, job: JobId) {
        self.announce(set, job, ItemKind::JobCompleted);
        self.sets.get_mut(&set).and_then(|state| state.claims.remove(&job));
        self.fill(set);
    }

    fn claim(&mut self, set: ScaleSetId, job: JobId) {
        let Some(state) = self.sets.get_mut(&set) else { return };
        let stage = match self.settings.flow {
            Flow::GitHubCom => Stage::Acquired,
            Flow::Ghes => Stage::Offered,
        };
        self.open.remove(&job);
        state.claims.insert(job, Claim { stage, guid: guid(), assigned_at: None });
        self.offer(set, job);
    }

    /// Repeats itself for as long as the job is on offer.
    fn offer(&mut self, set: ScaleSetId, job: JobId) {
        if self.claim_mut(set, job).is_some_and(|claim| claim.stage == Stage::Offered) {
            self.announce(set, job, ItemKind::JobAvailable);
            self.after(self.settings.reassign_after, move |world| world.offer(set, job));
        }
    }

    fn assign_to_set(&mut self, set: ScaleSetId, id: JobId) {
        let Some(claim) = self.claim_mut(set, id) else { return };
        claim.stage = Stage::Assigned;
        claim.assigned_at = Some(Timestamp::now());
        let Some(job) = self.records.job_mut(id) else { return };
        job.scale_set = Some(set);
        job.times_assigned += 1;
        if self.settings.flow == Flow::GitHubCom && job.times_assigned < LAST_ASSIGNMENT {
            self.after(self.settings.reassign_after, move |world| world.withdraw(set, id));
        }
        self.announce(set, id, ItemKind::JobAssigned);
        self.route(id);
    }

    /// Cancels an assignment that no runner has taken. The job itself stays queued.
    fn withdraw(&mut self, set: ScaleSetId, id: JobId) {
        if self.claim_mut(set, id).is_none() || self.assigned.contains_key(&id) {
            return;
        }
        let Some(job) = self.records.job_mut(id) else { return };
        job.scale_set = None;
        let is_last = job.times_assigned + 1 == LAST_ASSIGNMENT;
        self.end_claim(set, id);
        if is_last && self.shows(Flaw::ThirdAssignmentNeedsRunner) {
            self.dormant.insert(id);
        } else if !(is_last && self.shows(Flaw::NoThirdAssignment)) {
            self.after(self.settings.reassign_pause, move |world| world.route(id));
        }
    }

    /// Assigns the dormant jobs that suit a runner which has just connected.
    pub(super) fn wake_jobs_for(&mut self, runner: RunnerId) {
        let Some(registration) = self.records.registration(runner) else { return };
        let dormant = self.dormant.iter().filter_map(|job| self.records.job(*job));
        let suited = dormant.filter(|job| {
            self.suits(&registration.scope, registration.group, &registration.labels, job)
        });
        for job in suited.map(|job| job.id).collect::<Vec<_>>() {
            self.dormant.remove(&job);
            self.route(job);
        }
    }

    fn claim_mut(&mut self, set: ScaleSetId, job: JobId) -> Option<&mut Claim> {
        self.sets.get_mut(&set)?.claims.get_mut(&job)
    }
}
