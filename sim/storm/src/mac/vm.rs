//! One VM, as `tarter` runs it. The real table of orders and the real watch decide when it stops.
//!
//! Each `now` here is by the node's clock, which may be far from the true `env.now`.

use std::time::Duration;

use tartfleet_model::{
    AssignedRunner, HoldOrder, Order, Outcome, Phase, Reason, Time, VmReport,
    orders::{Action, Local, Wish, decide},
};
use tartfleet_watch::{Limits, Verdict, Watch};

use super::{Guest, Sickness};
use crate::{Broken, Fault, env::Env, github::GitHub};

const RETIRE_GRACE: Duration = Duration::from_secs(10);
const LONGEST_STOP: Duration = Duration::from_secs(4);
/// A boot that hangs is given up after this.
pub const START_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Vm {
    pub report: VmReport,
    pub wish: Wish,
    pub hold_order: Option<HoldOrder>,
    /// When that was sent by the leader's clock, and when it came by the node's.
    pub hold_order_given: (Time, Time),
    /// From the hand-over until the VM is stopping.
    pub followed: Option<(Guest, Watch)>,
    /// Whether its guest has had a job, or has shown one.
    pub had_job: bool,
    pub handed_over: Time,
    /// When its node last began to say something else of it.
    pub changed: Time,
    /// When it has booted, is next to ask for its config, or has stopped.
    due: Time,
    will_hang: bool,
    /// When its job failed by the node's clock, for as long as it is held.
    held_since: Option<Time>,
}

impl Vm {
    pub fn new(
        AssignedRunner { name, pool, spec, order, .. }: &AssignedRunner,
        has_slot: bool,
        will_hang: bool,
        env: &mut Env,
    ) -> Self {
        let wish = Wish::Ordered(*order);
        let report = VmReport::creating(name.clone(), pool.clone(), spec.clone());
        let report = match decide(wish, Local::Unseen) {
            Action::Start if has_slot => report,
            Action::Start => report.ended(Reason::StartFailed),
            _ => report.ended(Reason::Unwanted),
        };
        let due = if will_hang { env.now + START_TIMEOUT } else { env.after(3..=30) };
        let (hold_order, followed, had_job, handed_over, changed, held_since) = Default::default();
        Self {
            report,
            wish,
            hold_order,
            hold_order_given: Default::default(),
            followed,
            had_job,
            handed_over,
            changed,
            due,
            will_hang,
            held_since,
        }
    }

    pub fn guest(&self) -> Option<&Guest> {
        self.followed.as_ref().map(|(guest, _)| guest)
    }

    pub fn is_live(&self) -> bool {
        !self.report.phase.has_ended()
    }

    /// Whether it should have stopped by now, and will not for some time.
    pub fn is_overdue(&self, now: Time) -> bool {
        Local::from(&self.report) == Local::Stopping
            && !self.report.held
            && self.due.since(now) > LONGEST_STOP
    }

    /// The answer to a request for a config: whether there is one, or will never be.
    pub fn configure(
        &mut self,
        has_config: bool,
        sickness: Option<Sickness>,
        now: Time,
        env: &mut Env,
    ) {
        if !matches!(Local::from(&self.report), Local::Starting | Local::Warm) {
            return;
        }
        if !has_config {
            return self.stop(Reason::StartFailed.into(), env);
        }
        (self.report.phase, self.report.handed_over) = (Phase::Running, true);
        self.handed_over = env.now;
        self.followed = Some((Guest::new(sickness, env), Watch::new(self.limits(), now)));
    }

    /// A new `tarter` finds it, and knows only what its note says. The old one's clock would read `was`.
    pub fn adopt(&mut self, was: Time, now: Time, env: &mut Env) {
        let times = self.held_since.iter_mut().chain([&mut self.hold_order_given.1]);
        times.for_each(|time| *time = time.shifted(was, now));
        let limits = self.limits();
        self.wish = Wish::Unknown;
        if let Some((guest, watch)) = &mut self.followed {
            guest.hang_up();
            *watch = Watch::adopt(limits, watch.progress().shifted(was, now), now);
        } else if Local::from(&self.report) == Local::Starting {
            self.stop(Reason::NodeLost.into(), env);
        }
    }

    /// Returns whether a job died with it.
    pub fn lose_power(&mut self, github: &mut GitHub, env: &Env) -> bool {
        let followed = self.followed.take();
        let outcome = followed.as_ref().map(|(_, watch)| watch.power_off(None));
        self.report.outcome = Some(outcome.unwrap_or(Reason::VmLost.into()));
        self.report.phase = Phase::Failed;
        self.set_held(None);
        followed
            .inspect(|_| github.lose(&self.report.name, env.now))
            .is_some_and(|it| it.0.is_working())
    }

    /// Its guest lives on whether or not `tarter` runs.
    pub fn step_guest(&mut self, sickness: Option<Sickness>, github: &mut GitHub, env: &mut Env) {
        if let Some((guest, _)) = &mut self.followed {
            guest.step(&self.report.name, sickness, github, env);
            self.had_job |= guest.had_job;
        }
    }

    /// Returns whether it asks for its config.
    pub fn step(&mut self, now: Time, github: &mut GitHub, env: &mut Env) -> Result<bool, Broken> {
        if let Some(since) = self.held_since {
            let (sent, came) = self.hold_order_given;
            let ends =
                |order: &HoldOrder| order.ends(since.shifted(came, sent)).shifted(sent, came);
            if self.hold_order.as_ref().is_none_or(|order| ends(order) <= now) {
                self.set_held(None);
            }
            return Ok(false);
        }
        let (local, is_due) = (Local::from(&self.report), env.now >= self.due);
        match (decide(self.wish, local), local) {
            (action, Local::HandedOver) => self.follow(action, now, github, env)?,
            (Action::Stop, _) => self.stop(Reason::Unwanted.into(), env),
            (_, Local::Stopping) if is_due => {
                self.report.phase =
                    self.report.outcome.as_ref().map_or(Phase::Failed, |it| it.reason.phase());
            }
            (_, Local::Starting)
                if is_due && (self.will_hang || env.strikes(Fault::BootFails, 15)) =>
            {
                self.stop(Outcome::new(Reason::StartFailed, "it did not boot"), env)
            }
            (_, Local::Starting) if is_due && self.wish == Wish::Ordered(Order::Warm) => {
                self.report.phase = Phase::Warm
            }
            (Action::HandOver, _) | (_, Local::Starting) if is_due => {
                self.due = env.after(10..=40);
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn follow(
        &mut self,
        action: Action,
        now: Time,
        github: &mut GitHub,
        env: &mut Env,
    ) -> Result<(), Broken> {
        let Some((guest, watch)) = &mut self.followed else { return Ok(()) };
        guest.tell(watch, env.now, now);
        if action == Action::Retire {
            watch.retire(now);
        }
        let verdict = watch.evaluate(now);
        let sign = |it: &VmReport| (it.guest_heard, it.job_started, it.job_gone);
        let before = sign(&self.report);
        watch.fill(&mut self.report);
        if sign(&self.report) != before {
            self.changed = env.now;
        }
        let outcome = match verdict {
            _ if action == Action::Stop => Reason::Unwanted.into(),
            Verdict::Stop(outcome) => outcome,
            Verdict::WaitUntil(_) => return Ok(()),
        };
        if guest.is_working() {
            return Err(format!("{} was stopped under its job, as {outcome}", self.report.name));
        }
        let is_held = action != Action::Stop && watch.has_failed() && self.hold_order.is_some();
        github.lose(&self.report.name, env.now);
        self.stop(outcome, env);
        self.set_held(is_held.then_some(now));
        Ok(())
    }

    fn limits(&self) -> Limits {
        Limits { job: self.report.spec.job_timeout, retire_grace: RETIRE_GRACE }
    }

    fn set_held(&mut self, since: Option<Time>) {
        (self.held_since, self.report.held) = (since, since.is_some());
    }

    fn stop(&mut self, outcome: Outcome, env: &mut Env) {
        env.say(format_args!("{} is stopping, as {outcome}", self.report.name));
        (self.report.phase, self.report.outcome) = (Phase::Stopping, Some(outcome));
        (self.followed, self.changed) = (None, env.now);
        let hangs = env.strikes(Fault::StopHangs, 200);
        self.due = if hangs { env.after(60..=700) } else { env.after(1..=LONGEST_STOP.as_secs()) };
    }
}
