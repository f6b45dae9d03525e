//! A VM after the hand-over: its guest is listened to until [`Watch`] says that it may be stopped.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use tartfleet_model::{
    Outcome, Reason, RunnerName,
    orders::{Action, Local, decide},
};
use tartfleet_service::now;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Vm,
    watch::{Limits, Verdict, Watch},
};
use crate::{
    Shared,
    guest::{MOST_WARNINGS, Session, line::Event, within},
    health::Stage,
    logs::Log,
    tart::{self, State, Tart},
};

/// Connections in quick succession can crash `tart run`, and by now that would end a job.
pub const REOPEN_INTERVAL: Duration = Duration::from_secs(5);
const MISSED_PULSES: Duration = Duration::from_secs(5);
/// A guest sends one every 5 s.
const MISSED_KEEPALIVES: Duration = Duration::from_secs(20);
/// Deadlines go by the wall clock, which goes on while a Mac sleeps. Timers do not.
pub const LONGEST_NAP: Duration = Duration::from_mins(1);

impl Vm {
    /// Returns why the VM is to be stopped. `session` is the one that made the hand-over, if any.
    pub(super) async fn follow(&mut self, session: Option<Session>) -> Outcome {
        let limits = Limits {
            job: self.note.spec.job_timeout,
            retire_grace: self.shared.options.retire_grace,
        };
        let handed_over = self.note.handed_over.unwrap_or_else(now);
        let mut watch = Watch::new(limits, handed_over, self.note.job_started, now());
        let mut news = pin!(Ear::new(self, session).news());
        // What the guest says before the log begins is about the hand-over.
        let mut warnings = Vec::new();
        let mut away = !self.launching;
        if away {
            watch.adopt();
        }
        loop {
            match decide(*self.wish.borrow_and_update(), Local::HandedOver) {
                Action::Stop => return Reason::Unwanted.into(),
                Action::Retire => watch.retire(now()),
                _ => {}
            }
            self.note_hold_order().await;
            let nap = match watch.verdict(now()) {
                Verdict::Stop(outcome) => {
                    let is_held = watch.has_failed() && self.note.hold_order.is_some();
                    self.note.held_since = is_held.then(now);
                    return outcome;
                }
                Verdict::Wait => LONGEST_NAP,
                Verdict::WaitUntil(due) => due.since(now()).min(LONGEST_NAP),
            };
            tokio::select! {
                biased;
                Some(news) = news.next() => match news {
                    News::Heard(Event::Warning(text)) if warnings.len() < MOST_WARNINGS => {
                        warnings.push(text);
                    }
                    News::Heard(event @ Event::Following { .. }) if self.launching => {
                        let (image, said) = (&self.note.spec.image, std::mem::take(&mut warnings));
                        self.shared.guest_warnings.set(image, Stage::HandOver, said);
                        watch.hear(event, now());
                    }
                    News::Heard(event) => watch.hear(event, now()),
                    News::Silence => watch.lose_contact(now()),
                    News::Off => return watch.power_off(self.last_words(), away),
                },
                () = self.power.lost() => return watch.power_off(self.last_words(), away),
                Ok(()) = self.wish.changed() => {}
                Ok(()) = self.hold_order.changed() => {}
                () = sleep(nap) => {}
            }
            away &= !watch.is_heard();
            self.keep_up(&watch).await;
        }
    }

    async fn keep_up(&mut self, watch: &Watch) {
        let heard = (watch.is_heard(), watch.has_listened());
        if (self.heard, self.listened) != heard {
            ((self.heard, self.listened), self.launching) = (heard, false);
            self.report();
        }
        if self.note.job_started != watch.job_started() {
            tracing::info!("its job has started");
            self.note.job_started = watch.job_started();
            self.record().await;
        }
    }
}

enum News {
    Heard(Event),
    /// The session has ended, and the VM may be running still.
    Silence,
    /// Tart says that the VM is not running.
    Off,
}

/// Keeps one session to a guest open.
struct Ear {
    shared: Arc<Shared>,
    vm: RunnerName,
    log: Log,
    session: Option<Session>,
    /// When the latest session was opened. `None` before the first.
    opened: Option<Instant>,
    /// Whether the present session has shown a job.
    busy: bool,
}

impl Ear {
    fn new(Vm { shared, note, log, .. }: &Vm, session: Option<Session>) -> Self {
        let opened = session.is_some().then(Instant::now);
        let (shared, vm, log) = (shared.clone(), note.name.clone(), log.clone());
        Self { shared, vm, log, session, opened, busy: false }
    }

    /// As a stream, so that a wait for the next piece can be dropped and taken up again.
    fn news(self) -> impl Stream<Item = News> {
        stream::unfold(self, async |mut ear| Some((ear.next().await, ear)))
    }

    async fn next(&mut self) -> News {
        if self.session.is_none() {
            if is_off(&self.shared.tart, &self.vm).await {
                return News::Off;
            }
            if let Some(opened) = self.opened {
                sleep_until(opened + REOPEN_INTERVAL).await;
            }
            (self.opened, self.busy) = (Some(Instant::now()), false);
        }
        match self.listen().await {
            Ok(event) => News::Heard(event),
            Err(error) => {
                tracing::warn!(%error, "the guest cannot be heard");
                self.session = None;
                News::Silence
            }
        }
    }

    async fn listen(&mut self) -> Result<Event, tart::Error> {
        let session = match &mut self.session {
            Some(session) => session,
            none => {
                none.insert(Session::follow(&self.shared.tart, &self.vm)?.logging_to(&self.log))
            }
        };
        // Before a job, only a pulse shows that the log is flowing. A job's log may be quiet for
        // days, so then a keepalive will do. When those stop, the guest may have rebooted.
        let busy = self.busy;
        let least = if busy { MISSED_KEEPALIVES } else { MISSED_PULSES };
        let sign_of_life = async {
            loop {
                let event = session.next().await?;
                if busy || event != Event::Keepalive {
                    return Ok(event);
                }
            }
        };
        let event = within(self.shared.options.tart_timeout.max(least), sign_of_life).await?;
        self.busy |= event == Event::JobStarted;
        Ok(event)
    }
}

/// A failure to ask is not an answer.
pub async fn is_off(tart: &Tart, vm: &RunnerName) -> bool {
    let details = tart.get(vm.as_str()).await;
    details.is_ok_and(|details| details.is_none_or(|details| details.state != State::Running))
}
