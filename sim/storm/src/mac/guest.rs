//! A guest after the hand-over: what its runner really does, and what its node hears of that.

use std::{collections::VecDeque, time::Duration};

use tartfleet_model::base::{RunnerName, Time};
use tartfleet_watch::{Presence, Processes, Sign, Watch};

use super::Sickness;
use crate::{
    Fault,
    env::{Env, Witness},
    github::{Ending, GitHub},
};

/// Each of a guest's faults strikes once in so many seconds.
const RARELY: u32 = 3000;
const PULSE: Duration = Duration::from_secs(2);
/// One job in so many fails by its author's doing.
const FAILS: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its runner listens at this time, if ever.
    Launching(Time),
    Listening,
    Working {
        until: Time,
        fails: bool,
    },
    /// It has no job, and will take no other.
    Spent,
}

pub struct Guest {
    pub stage: Stage,
    /// Whether it has had a job, or has shown one.
    pub had_job: bool,
    /// Whether its Mac's sickness has failed its job.
    pub was_failed_by_mac: bool,
    processes: Processes,
    /// `None` once a job has deleted it.
    log: Option<Vec<Sign>>,
    /// It says nothing, or cannot read its process table, until then.
    mute_until: Time,
    blind_until: Time,
    /// What it wrongly shows for a job, and until when.
    pretence: Option<(Presence, Time)>,
    lag: Duration,
    session: Option<Session>,
}

#[derive(Default)]
struct Session {
    /// How much of the log has been sent.
    sent: usize,
    pulsed: Time,
    coming: VecDeque<(Time, Sign)>,
}

impl Guest {
    pub fn new(sickness: Option<Sickness>, env: &mut Env) -> Self {
        let never = sickness == Some(Sickness::RunnersNeverListen);

        Self {
            stage: Stage::Launching(if never { Time::MAX } else { env.after(0..=5) }),
            had_job: false,
            was_failed_by_mac: false,
            processes: Processes::IDLE,
            log: Some(Vec::new()),
            mute_until: Time::default(),
            blind_until: Time::default(),
            pretence: None,
            lag: Duration::ZERO,
            session: None,
        }
    }

    pub fn is_working(&self) -> bool {
        matches!(self.stage, Stage::Working { .. })
    }

    /// Whether none of its runner's processes is left.
    pub fn is_empty(&self) -> bool {
        self.processes == Processes::NONE
    }

    /// Whether it can be heard, and promptly.
    pub fn is_clear(&self, now: Time) -> bool {
        now >= self.mute_until.max(self.blind_until) && self.lag.is_zero()
    }

    pub fn shows_false_job(&self) -> bool {
        matches!(self.pretence, Some((Presence::Live, _))) && !self.is_working()
    }

    pub fn step(
        &mut self,
        name: &RunnerName,
        sickness: Option<Sickness>,
        github: &mut GitHub,
        env: &mut Env,
    ) {
        if self.pretence.take_if(|(_, until)| *until <= env.now).is_some() && self.is_working() {
            self.write(Sign::JobStarted);
        }
        match self.stage {
            Stage::Launching(at) if at <= env.now => {
                self.stage = Stage::Listening;
                self.write(Sign::Listening);
                github.set_online(name, sickness != Some(Sickness::RunnersGetNoJobs));
            }
            Stage::Listening => self.listen(name, sickness, github, env),
            Stage::Working { until, fails } if until <= env.now => {
                github.finish(name, if fails { Ending::Failure } else { Ending::Success }, env);
                self.finish(fails, env);
            }
            Stage::Working { .. } => self.misbehave(name, github, env),
            Stage::Launching(_) | Stage::Spent => {}
        }
        if env.is_stormy {
            self.break_down(name, github, env);
        }
    }

    /// Tells a watch all that has arrived from the guest by `now`. The node's clock then reads `heard`.
    pub fn tell(&mut self, watch: &mut Watch, now: Time, heard: Time) {
        if now < self.mute_until {
            // Tart does not pass on that a guest has hung up.
            self.session = None;
            return;
        }
        let is_new = self.session.is_none();
        let session = self.session.get_or_insert_default();
        let mut send = |sign| session.coming.push_back((now + self.lag, sign));
        let lines = self.log.iter().flatten().skip(session.sent);
        let is_due = now.since(session.pulsed) >= PULSE
            || lines.clone().any(|sign| matches!(sign, Sign::Exited(_)));
        lines
            .cloned()
            .chain((is_new && self.log.is_none()).then_some(Sign::Absent))
            .for_each(&mut send);
        if is_due {
            let job = self.pretence.map_or(self.processes.job, |(shown, _)| shown);
            send(Sign::Pulse(
                (now >= self.blind_until).then_some(Processes { job, ..self.processes }),
            ));
            session.pulsed = now;
        }
        session.sent = self.log.as_ref().map_or(0, Vec::len);
        while let Some((_, sign)) = session.coming.pop_front_if(|(due, _)| *due <= now) {
            watch.observe(sign, heard);
        }
    }

    pub fn hang_up(&mut self) {
        self.session = None;
    }

    fn write(&mut self, sign: Sign) {
        self.log.iter_mut().for_each(|log| log.push(sign.clone()));
    }

    fn listen(
        &mut self,
        name: &RunnerName,
        sickness: Option<Sickness>,
        github: &GitHub,
        env: &mut Env,
    ) {
        if let Some(work) = github.job_of(name) {
            let fails_fast = sickness == Some(Sickness::JobsFail) || work.is_doomed;
            // A job of a broken branch would have failed anywhere.
            self.was_failed_by_mac = fails_fast && !work.is_doomed;
            let until = match fails_fast {
                true => env.after(2..=10),
                // Longer than a node waits for a guest that it cannot hear.
                false if env.happens(30) => env.after(500..=800),
                false => env.after(5..=200),
            };
            self.stage = Stage::Working { until, fails: fails_fast || env.rng.u8(..FAILS) == 0 };
            self.had_job = true;
            self.processes = Processes::BUSY;
            if env.denies(Witness::Guest, name, Fault::GuestHidesJob, 60) {
                self.pretence = Some((Presence::Gone, until));
            } else {
                // A job takes a moment to show.
                self.pretence = Some((Presence::Gone, env.after(0..=6).min(until)));
            }
        } else if !github.registrations.contains_key(name) && env.rng.u8(..200) == 0 {
            self.write(Sign::Removed);
            self.exit(0);
        } else if env.strikes(Fault::GuestFeignsJob, RARELY) {
            self.had_job = true;
            self.pretence = Some((Presence::Live, env.after(5..=400)));
        }
    }

    fn finish(&mut self, failed: bool, env: &mut Env) {
        self.stage = Stage::Spent;
        self.processes.job = Presence::Gone;
        if self.processes.runner == Presence::Live {
            self.write(Sign::JobEnded { failed });
            if !env.strikes(Fault::RunnerLingers, 40) {
                self.exit(0);
            }
        }
        if env.strikes(Fault::GuestFeignsJob, 100) {
            self.pretence = Some((Presence::Live, env.after(60..=2400)));
        }
    }

    fn exit(&mut self, status: u8) {
        self.stage = Stage::Spent;
        self.processes = Processes::NONE;
        self.write(Sign::Exited(status));
    }

    /// What a job does to its own runner.
    fn misbehave(&mut self, name: &RunnerName, github: &mut GitHub, env: &mut Env) {
        let stopped = Processes { runner: Presence::Stopped, job: Presence::Stopped };
        if env.strikes(Fault::JobKillsRunner, RARELY) {
            self.die(Processes::NONE, name, github, env);
        } else if env.strikes(Fault::JobSuspendsRunner, RARELY) {
            self.die(stopped, name, github, env);
        } else if env.strikes(Fault::JobKillsWorker, RARELY) {
            if env.rng.bool() {
                github.finish(name, Ending::Failure, env);
            }
            self.die(Processes { job: Presence::Gone, ..self.processes }, name, github, env);
        } else if self.pretence.is_none() && env.strikes(Fault::JobKillsListener, RARELY) {
            self.processes.runner = Presence::Gone;
            self.write(Sign::Exited(137));
        } else if env.strikes(Fault::JobTidiesFiles, RARELY / 4) {
            self.log = None;
        } else if self.processes == Processes::BUSY
            && env.denies(Witness::Guest, name, Fault::GuestHidesJob, RARELY)
        {
            self.pretence = Some((Presence::Gone, env.after(5..=600)));
        }
    }

    /// What can befall a guest at any time.
    fn break_down(&mut self, name: &RunnerName, github: &mut GitHub, env: &mut Env) {
        let mute_until = if env.strikes(Fault::GuestFreezes, RARELY) {
            self.die(self.processes, name, github, env);
            Time::MAX
        } else if env.strikes(Fault::GuestReboots, RARELY) {
            self.die(Processes::NONE, name, github, env);
            env.after(20..=60)
        } else if env.now >= self.mute_until && env.strikes(Fault::AgentRestarts, RARELY / 2) {
            env.after(5..=180)
        } else if env.denies(Witness::Guest, name, Fault::AgentDies, RARELY) {
            Time::MAX
        } else {
            if env.denies(Witness::Guest, name, Fault::GuestLags, RARELY) {
                self.lag = Duration::from_secs(env.rng.u64(3..=90));
            } else if env.denies(Witness::Guest, name, Fault::GuestCannotList, RARELY) {
                self.blind_until = env.after(5..=1200);
            }
            return;
        };
        self.mute_until = self.mute_until.max(mute_until);
    }

    /// Its runner will do no more, and GitHub is not told.
    fn die(&mut self, left: Processes, name: &RunnerName, github: &mut GitHub, env: &Env) {
        env.say(format_args!("the runner of {name} is dead, and leaves {left:?}"));
        self.stage = Stage::Spent;
        self.processes = left;
        self.pretence = None;
        github.lose(name, env.now);
    }
}
