//! A VM's way to the hand-over. Until then it can have no job, so any step may be cut short.

use std::{collections::BTreeSet, fmt::Display};

use tartfleet_model::{Outcome, Reason, RunnerName};
use tartfleet_service::now;
use tokio::time::{Instant, timeout};

use super::{Power, Vm, attempt::Attempt, equip::equip};
use crate::{
    guest::Session,
    orders::{Action, Local, decide},
    tart::State,
};

#[derive(Clone, Copy)]
struct Step {
    /// For metrics.
    label: &'static str,
    /// For people.
    doing: &'static str,
}

const NOTE: Step = Step { label: "note", doing: "saving its note" };
const LIST: Step = Step { label: "list", doing: "listing the host's VMs" };
const CHECK: Step = Step { label: "check", doing: "checking the host" };
const CLONE: Step = Step { label: "clone", doing: "cloning the image" };
const SIZE: Step = Step { label: "size", doing: "setting its CPU and memory" };
const BOOT: Step = Step { label: "boot", doing: "waiting for the guest to boot" };
const EQUIP: Step = Step { label: "program", doing: "supplying the runner program" };
const FETCH: Step = Step { label: "fetch", doing: "fetching its JIT config" };

impl Step {
    fn failed(self, error: impl Display) -> Outcome {
        Outcome::new(Reason::StartFailed, format!("{}: {error}", self.doing))
    }
}

impl Vm {
    /// Makes the VM and starts its runner. `None` if the VM turns out to be running already.
    pub(super) async fn start(
        &mut self,
        neighbours: &BTreeSet<RunnerName>,
    ) -> Result<Option<Session>, Outcome> {
        let (attempt, shared, note) = (self.attempt(), self.shared.clone(), self.note.clone());
        let (tart, name, spec) = (&shared.tart, &note.name, &note.spec);
        tracing::info!(pool = %self.note.pool, image = %spec.image, "creating");
        self.shared.notes.save(&self.note).await.map_err(|error| NOTE.failed(error))?;
        self.report();

        let listing = self.step(&attempt, LIST, attempt.list()).await?;
        if listing.state(name.as_str()).is_some() {
            // Its note was lost, so it may have a job. A clone would replace it.
            (self.power, self.note.handed_over) = (Power::Unknown, Some(now()));
            self.record().await;
            return Ok(None);
        }
        let admit = attempt.admit(&spec.image, &listing, neighbours);
        let source = self.step(&attempt, CHECK, admit).await.inspect_err(|_| {
            // The controller was told something that is no longer true.
            shared.look_again.notify_one();
        })?;

        self.power = Power::Unknown;
        self.step(&attempt, CLONE, tart.clone_vm(&source, name)).await?;
        self.step(&attempt, SIZE, tart.set(name, spec)).await?;
        let machine = tart.run(name, &self.shared.notes.tart_log(name));
        self.power = Power::Ours(machine.map_err(|error| BOOT.failed(error))?);
        self.launch(&attempt, Some(&source)).await.map(Some)
    }

    /// Goes on with a start that a restart cut short. A VM that is not yet running is given up,
    /// because the command that was making it may still be at work.
    pub(super) async fn resume(&mut self) -> Result<Session, Outcome> {
        let attempt = self.attempt();
        let listing = self.step(&attempt, LIST, attempt.list()).await?;
        if listing.state(self.note.name.as_str()) != Some(State::Running) {
            let detail = "tarter restarted, and found the VM not yet running";
            return Err(Outcome::new(Reason::VmLost, detail));
        }
        self.launch(&attempt, None).await
    }

    async fn launch(
        &mut self,
        attempt: &Attempt,
        source: Option<&str>,
    ) -> Result<Session, Outcome> {
        let mut session = self.step(attempt, BOOT, attempt.reach_guest()).await?;
        let (shared, note) = (self.shared.clone(), self.note.clone());
        let program =
            self.step(attempt, EQUIP, equip(&shared, &note, source, &mut session)).await?;
        let config = self.step(attempt, FETCH, attempt.fetch_jit_config()).await?;

        self.note.handed_over = Some(now());
        if let Err(error) = self.shared.notes.save(&self.note).await {
            self.note.handed_over = None;
            return Err(NOTE.failed(error));
        }
        shared.metrics.runner_starts.with_label_values(&[program.supplier, program.release]).inc();
        self.launching = true;
        self.report();
        // A write that failed may still have arrived. Only the guest can say, and it will be asked.
        let sent = timeout(self.shared.options.tart_timeout, session.hand_over(&config)).await;
        if !matches!(sent, Ok(Ok(()))) {
            tracing::warn!("the JIT config may not have reached the guest");
        }
        Ok(session)
    }

    fn attempt(&self) -> Attempt {
        Attempt::new(self.shared.clone(), self.note.name.clone())
    }

    /// Does `work`, unless an order, the VM's death or the deadline comes first.
    async fn step<T, E: Display>(
        &mut self,
        attempt: &Attempt,
        step: Step,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Outcome> {
        let began = Instant::now();
        let unwanted = async {
            let stops = |wish: &_| decide(*wish, Local::Starting) == Action::Stop;
            self.wish.wait_for(stops).await.is_ok()
        };
        let done = tokio::select! {
            biased;
            true = unwanted => return Err(Reason::Unwanted.into()),
            () = self.power.lost() => return Err(step.failed(self.last_words())),
            done = attempt.in_time(work) => done,
        };
        let value = done.map_err(|error| step.failed(error))?;
        self.timed(step.label, began);
        Ok(value)
    }
}
