//! Scale sets. A job is assigned to one set alone, and only that set's runners can have it.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use tartfleet_harness::build::complete;
use tartfleet_model::base::{JobId, Label, Time, count};
use tartfleet_model::github::{Registrar, ScaleSetId, ScaleSetName, ScaleSetUpdate};
use tartfleet_model::job::{Job, JobState};

use super::{Ending, GitHub, Work};
use crate::{Fault, env::Env};

/// An assignment that no runner takes is cancelled after this, but for the last of `ROUNDS`.
const ROUND: Duration = Duration::from_mins(5);
const ROUNDS: u8 = 3;

pub struct Set {
    pub name: ScaleSetName,
    pub labels: BTreeSet<Label>,
    /// What its last poll advertised. It is assigned no job beyond that.
    pub capacity: u32,
    /// When it last had fewer jobs than that.
    pub had_room: Time,
    /// The term of the leader that has its session.
    pub session: u64,
    /// The numbers of its jobs, both waiting and running.
    pub jobs: BTreeSet<usize>,
    /// How far its count is too high. That lasts as long as the set.
    pub phantoms: u32,
    /// Each message is sent until it is acknowledged. `None` is a message with only the statistics.
    messages: VecDeque<Option<Job>>,
    acknowledged: usize,
}

#[derive(Clone)]
pub struct Assignment {
    pub set: ScaleSetId,
    /// Whether its set has been sent any item that names it.
    pub was_told: bool,
    id: JobId,
    since: Time,
}

/// A job's last assignment never came.
#[derive(Clone, Copy)]
pub struct Withheld {
    /// Whether its set was told that the one before was cancelled.
    pub was_told: bool,
    /// Whether not even a listening runner is given it.
    pub is_for_good: bool,
}

impl Set {
    pub fn suits(&self, work: &Work) -> bool {
        work.suits(&self.labels, self.name.group.as_ref())
    }

    fn has_room(&self) -> bool {
        count(&self.jobs) < self.capacity
    }

    /// How many messages it has had in all.
    pub fn sent(&self) -> usize {
        self.acknowledged + self.messages.len()
    }

    pub fn has_news(&self) -> bool {
        !self.messages.is_empty()
    }

    pub fn acknowledge(&mut self, messages: usize) {
        self.messages.drain(..messages.saturating_sub(self.acknowledged));
        self.acknowledged = self.acknowledged.max(messages);
    }

    pub fn add_phantoms(&mut self, phantoms: u32) {
        self.phantoms += phantoms;
        self.messages.push_back(None);
    }
}

impl GitHub {
    pub fn find_set(&self, name: &ScaleSetName) -> Option<ScaleSetId> {
        self.sets.iter().find(|(_, set)| set.name == *name).map(|(&id, _)| ScaleSetId(id))
    }

    pub fn create_set(&mut self, name: ScaleSetName, labels: BTreeSet<Label>) -> ScaleSetId {
        let id = self.next_id();
        let set = Set {
            name,
            labels,
            capacity: 0,
            had_room: Time::default(),
            session: 0,
            jobs: BTreeSet::new(),
            phantoms: 0,
            messages: VecDeque::new(),
            acknowledged: 0,
        };
        self.sets.insert(id, set);
        ScaleSetId(id)
    }

    /// Refused while one of its runners has a job. Its waiting jobs go back to the queue.
    pub fn delete_set(&mut self, id: ScaleSetId, env: &Env) -> bool {
        let Some(set) = self.sets.get(&id.0) else { return true };
        if !set.jobs.is_subset(&self.queue) {
            return false;
        }
        env.say(format_args!("GitHub: the scale set {} is deleted", set.name));
        for number in self.sets.remove(&id.0).into_iter().flat_map(|set| set.jobs) {
            if let Some(work) = self.jobs.get_mut(number) {
                work.assignment = None;
                work.first_seen_queued = env.now;
                work.needs_look_up = true;
            }
        }
        self.registrations
            .retain(|_, registration| registration.registrar != Registrar::ScaleSet(id));
        true
    }

    /// A set's statistics, and its messages after the first `heard`.
    pub fn news(&self, set: &Set, heard: usize) -> ScaleSetUpdate {
        let unheard = set.messages.iter().skip(heard.saturating_sub(set.acknowledged));
        ScaleSetUpdate {
            assigned: Some(count(&set.jobs) + set.phantoms),
            running: Some(count(set.jobs.difference(&self.queue))),
            jobs: unheard.flatten().cloned().collect(),
        }
    }

    /// An item tells of how things were, so one that comes late misleads its listener from then on.
    pub fn delivered(&mut self, news: &ScaleSetUpdate, now: Time) {
        for item in &news.jobs {
            if item.state == JobState::Running {
                self.told_started.extend(item.runner.clone().map(|name| (name, now)));
            } else if item.state == JobState::Queued
                && let Some(work) = self.jobs.iter_mut().find(|work| work.job.is_named_like(item))
                && work.needs_look_up
            {
                work.last_seen_queued = work.last_seen_queued.max(now);
            }
        }
    }

    pub(super) fn assign(&mut self, env: &mut Env) {
        if self.sets.is_empty() {
            return;
        }
        for set in self.sets.values_mut().filter(|set| set.has_room()) {
            set.had_room = env.now;
        }
        let is_due = |work: &Work| match &work.assignment {
            Some(assignment) => work.rounds < ROUNDS && env.now.since(assignment.since) >= ROUND,
            None => work.withheld.is_none() && env.now >= work.assignable,
        };
        for number in
            Vec::from_iter(self.queued().filter(|entry| is_due(entry.1)).map(|entry| entry.0))
        {
            let Some(work) = self.jobs.get(number) else { continue };
            if work.assignment.is_some() {
                self.take_back(number, env);
                continue;
            }
            let sets = self.sets.iter().filter(|(_, set)| set.has_room() && set.suits(work));
            if let Some(set) = env.rng.choice(Vec::from_iter(sets.map(|(&id, _)| id))) {
                self.assign_to(ScaleSetId(set), number, env);
            }
        }
    }

    /// The job that an idle runner of a set would be given.
    pub(super) fn job_in_set(&mut self, id: ScaleSetId, env: &mut Env) -> Option<usize> {
        let set = self.sets.get(&id.0)?;
        if let Some(&number) = set.jobs.intersection(&self.queue).next() {
            return Some(number);
        }
        let is_found = |work: &Work| work.withheld.is_some_and(|withheld| !withheld.is_for_good);
        let (number, _) = self.queued().find(|(_, work)| is_found(work) && set.suits(work))?;
        self.assign_to(id, number, env);
        Some(number)
    }

    fn assign_to(&mut self, set: ScaleSetId, number: usize, env: &mut Env) {
        let id = JobId::new(self.next_id());
        self.set_mut(set).into_iter().for_each(|set| _ = set.jobs.insert(number));
        let Some(work) = self.jobs.get_mut(number) else { return };
        env.say(format_args!("GitHub: job {number} is assigned to set {} as {id}", set.0));
        work.assignment = Some(Assignment { set, was_told: false, id, since: env.now });
        work.withheld = None;
        work.first_seen_queued = env.now;
        work.rounds = work.rounds.saturating_add(1);
        let job = work.job.clone();
        self.tell_set(number, job, env);
    }

    /// Cancels an assignment. To the set, this looks exactly as if a person had cancelled the job.
    fn take_back(&mut self, number: usize, env: &mut Env) {
        let Some(mut job) = self.jobs.get(number).map(|work| work.job.clone()) else { return };
        env.say(format_args!("GitHub: the assignment of job {number} is cancelled"));
        complete(&mut job, Ending::Cancelled.into(), env.now);
        let was_told = self.tell_set(number, job, env);
        let Some(work) = self.jobs.get_mut(number) else { return };
        work.assignable = env.after(1..=2);
        work.needs_look_up = true;
        work.first_seen_queued = env.now;
        work.slipped_from = work
            .assignment
            .as_ref()
            .filter(|_| !was_told)
            .map(|assignment| (assignment.set, env.now));
        if work.rounds + 1 == ROUNDS && env.strikes(Fault::AssignmentWithheld, 2) {
            work.withheld = Some(Withheld { was_told, is_for_good: env.rng.bool() });
        }
        if let Some(set) =
            work.assignment.take().and_then(|assignment| self.set_mut(assignment.set))
        {
            set.jobs.remove(&number);
        }
    }

    /// A set knows a job only by its assignment's id and time. Returns false if the item is lost.
    pub(super) fn tell_set(&mut self, number: usize, job: Job, env: &mut Env) -> bool {
        let Some(assignment) = self.jobs.get(number).and_then(|work| work.assignment.clone())
        else {
            return false;
        };
        let Some(set) = self.set_mut(assignment.set) else { return false };
        let (state, id, queued_at) = (job.state, assignment.id, assignment.since);
        let is_cut = state == JobState::Completed && env.strikes(Fault::LostJobCompleted, 10);
        let copies = if is_cut { 0 } else { env.copies(8) };
        let job = Job { id, github_id: None, queued_at, ..job };
        set.messages.extend((0..copies).map(|_| Some(job.clone())).chain(is_cut.then_some(None)));
        if let Some(work) = self.jobs.get_mut(number) {
            work.is_only_by_webhook &= copies == 0;
            work.needs_look_up |= copies == 0 && state != JobState::Queued;
            work.assignment.iter_mut().for_each(|assignment| assignment.was_told |= copies > 0);
        }
        copies > 0
    }
}
