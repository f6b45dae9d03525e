//! How a leader hears of jobs: it listens to each scale set, and sweeps for what events missed.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_core::{Cluster, Feed, JobAnswer};
use tartfleet_harness::build::event_for;
use tartfleet_model::base::Time;
use tartfleet_model::fleet::Demand;
use tartfleet_model::github::{ScaleSetId, ScaleSetName, ScaleSetUpdate, SessionId};

use crate::{
    Fault,
    env::Env,
    github::{Fate, GitHub, REPOSITORIES},
    leader::Reply,
};

/// How often a sweep is made, and a session is refreshed for its statistics.
pub const SWEEP: Duration = Duration::from_mins(2);
/// A poll with no news is answered after this.
const LONG_POLL: Duration = Duration::from_secs(50);

#[derive(Default)]
pub struct Intake {
    listeners: BTreeMap<ScaleSetName, Listener>,
    last_sweep_tried: Time,
    last_sweep_worked: Time,
}

#[derive(Default)]
struct Listener {
    session: Option<Session>,
    not_before: Time,
}

struct Session {
    set: ScaleSetId,
    /// How many messages it has had.
    heard: usize,
    /// When a poll was last answered, and as of when its last statistics were true.
    polled: Time,
    counted: Time,
    /// An answer on its way: when it arrives, and when it was sent.
    coming: Option<(Time, Time, ScaleSetUpdate)>,
}

/// What a listener needs of its leader.
pub struct Desk<'a> {
    pub cluster: &'a mut Cluster,
    pub term: u64,
    /// By the leader's clock.
    pub now: Time,
}

impl Intake {
    /// The time up to which GitHub has told this leader how things stood.
    pub fn told(&self, github: &GitHub) -> Time {
        if !github.layout.has_scale_sets {
            return self.last_sweep_worked;
        }
        let sessions = self.listeners.values().map(|listener| listener.session.as_ref());
        sessions
            .map(|session| session.map(|session| session.counted))
            .min()
            .flatten()
            .unwrap_or_default()
    }

    pub fn has_late(&self) -> bool {
        self.listeners.values().any(|listener| {
            listener.session.as_ref().is_some_and(|session| session.coming.is_some())
        })
    }

    /// For a leader that has stored all that it has decided. Returns the acknowledgements to send
    /// once the news is stored too.
    pub fn listen(&mut self, desk: &mut Desk, github: &mut GitHub, env: &mut Env) -> Vec<Reply> {
        while let Some(job) = github.webhook(env.now) {
            desk.cluster.job_event(event_for(job), desk.now);
        }
        if env.now.since(self.last_sweep_tried) >= SWEEP {
            self.last_sweep_tried = env.now;
            if github.fate(env) == Fate::Answered {
                self.last_sweep_worked = env.now;
                sweep(desk, github, env);
            }
        }
        if !desk.cluster.wanted_sets().map(|wanted| &wanted.name).eq(self.listeners.keys()) {
            let mut before = std::mem::take(&mut self.listeners);
            let names = desk.cluster.wanted_sets().map(|wanted| wanted.name.clone());
            self.listeners = names
                .map(|name| (name.clone(), before.remove(&name).unwrap_or_default()))
                .collect();
        }
        let listeners = self.listeners.iter_mut();
        listeners.filter_map(|(name, listener)| listener.step(name, desk, github, env)).collect()
    }
}

impl Listener {
    fn step(
        &mut self,
        name: &ScaleSetName,
        desk: &mut Desk,
        github: &mut GitHub,
        env: &mut Env,
    ) -> Option<Reply> {
        if env.now < self.not_before {
            return None;
        }
        match self.try_step(name, desk, github, env) {
            Ok(effect) => effect,
            Err(error) => {
                desk.cluster.feed_failed(&Feed::ScaleSet(name.clone()), error.into());
                self.not_before = env.after(1..=10);
                None
            }
        }
    }

    fn try_step(
        &mut self,
        name: &ScaleSetName,
        desk: &mut Desk,
        github: &mut GitHub,
        env: &mut Env,
    ) -> Result<Option<Reply>, &'static str> {
        let Some(ours) = desk.cluster.scale_set(name) else { return Ok(None) };
        let (id, capacity) = (ours.id, ours.capacity());
        if desk.cluster.is_drained(name) {
            self.session = None;
            id.map_or(Ok(()), |id| delete(id, github, env))?;
            desk.cluster.scale_set_deleted(name, desk.now);
            return Ok(None);
        }
        let Some(session) = &mut self.session else {
            self.session = connect(name, desk, github, env)?;
            return Ok(None);
        };
        let Some(set) = github.sets.get_mut(&session.set.0).filter(|set| set.session == desk.term)
        else {
            self.session = None;
            return Err("its session is gone");
        };
        if desk.cluster.is_ready_to_recreate(name) {
            match delete(session.set, github, env) {
                Ok(()) => self.session = None,
                Err(error) => desk.cluster.set_deletion_failed(name, error.into(), desk.now),
            }
            return Ok(None);
        }
        if env.now >= github.away_until {
            set.capacity = capacity;
        }
        session.poll(name, desk, github, env)
    }
}

impl Session {
    fn poll(
        &mut self,
        name: &ScaleSetName,
        desk: &mut Desk,
        github: &mut GitHub,
        env: &mut Env,
    ) -> Result<Option<Reply>, &'static str> {
        let Some(set) = github.sets.get(&self.set.0) else { return Ok(None) };
        let has_news = set.sent() > self.heard || env.now.since(self.counted) >= SWEEP;
        if self.coming.is_none() && (has_news || env.now.since(self.polled) >= LONG_POLL) {
            answered(github.fate(env))?;
            self.polled = env.now;
            desk.cluster.feed_answered(&Feed::ScaleSet(name.clone()), desk.now);
            if has_news {
                self.coming = Some((env.arrival(), env.now, github.news(set, self.heard)));
                self.heard = set.sent();
            }
        }
        let Some((_, sent, news)) = self.coming.take_if(|next| next.0 <= env.now) else {
            return Ok(None);
        };
        env.say(format_args!(
            "{} counts {:?}, {:?} running",
            name.pool, news.assigned, news.running
        ));
        self.counted = sent;
        github.delivered(&news, env.now);
        desk.cluster.update_scale_set(name, news, desk.now);
        Ok(Some(Reply::Acknowledge(self.set, self.heard)))
    }
}

fn answered(fate: Fate) -> Result<(), &'static str> {
    if fate == Fate::Answered { Ok(()) } else { Err("GitHub did not answer") }
}

fn delete(id: ScaleSetId, github: &mut GitHub, env: &mut Env) -> Result<(), &'static str> {
    let fate = github.fate(env);
    if fate != Fate::Refused && !github.delete_set(id, env) {
        return Err("a job is running in it");
    }
    answered(fate)
}

/// Finds or makes the set, and opens its session. `None` means that a step has to be stored first.
fn connect(
    name: &ScaleSetName,
    Desk { cluster, term, now }: &mut Desk,
    github: &mut GitHub,
    env: &mut Env,
) -> Result<Option<Session>, &'static str> {
    let Some(asked) = cluster.scale_set(name).map(|set| set.wanted.labels.clone()) else {
        return Ok(None);
    };
    answered(github.fate(env))?;
    let Some(id) = github.find_set(name) else {
        cluster.set_creating(name, Some(asked.clone()));
        let fate = github.fate(env);
        if fate != Fate::Refused {
            let id = github.create_set(name.clone(), asked.clone());
            answered(fate)?;
            cluster.set_created(name, id, asked);
        }
        return answered(fate).map(|()| None);
    };
    let set = github.sets.get_mut(&id.0).filter(|set| set.session <= *term);
    let set = set.ok_or("another session holds it")?;
    set.session = *term;
    cluster.set_found(name, id);
    cluster.settle_creation(name, id, set.labels.clone());
    cluster.session_opened(name, id, SessionId(term.to_string()));
    cluster.set_labels_seen(name, asked, set.labels.clone(), *now);

    Ok(Some(Session {
        set: id,
        heard: 0,
        polled: Time::default(),
        counted: Time::default(),
        coming: None,
    }))
}

fn sweep(Desk { cluster, now, .. }: &mut Desk, github: &mut GitHub, env: &mut Env) {
    let Some(scope) = cluster.fleet().github.clone() else { return };
    let demand = if github.layout.has_scale_sets { Demand::ScaleSet } else { Demand::Webhook };
    let offline = github.registrations.iter().filter(|(_, registration)| !registration.is_online);
    cluster.offline_listed(
        &scope,
        demand,
        offline.map(|(name, registration)| (name.clone(), registration.id)),
        *now,
    );
    for repository in REPOSITORIES.into_iter().filter(|_| demand == Demand::Webhook) {
        let mut runs = github.active_runs(repository);
        let mislaid =
            Vec::from_iter(runs.extract_if(.., |_| env.strikes(Fault::SpuriousNotFound, 8)));
        mislaid.iter().for_each(|&run| github.mislay(run, env.now));
        for job in runs.iter().flat_map(|&run| github.jobs_of_run(run)) {
            cluster.job_listed(&scope, job.clone(), *now);
        }
        for check in cluster.suspect_jobs(&scope, repository, &runs, *now) {
            let job = github.look_up(check.github_id).filter(|job| !mislaid.contains(&job.run_id));
            cluster.job_checked(&check, job.map_or(JobAnswer::Gone, JobAnswer::Is), *now);
        }
    }
}
