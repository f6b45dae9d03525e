//! What befalls one VM: how long each of its steps takes, whether it fails, and what its guest
//! says. The harness decides which step is next, by the node's real rules.
//!
//! Each `now` here is by the node's clock, which may be far from the true `env.now`.

use std::time::Duration;

use tartfleet_harness::Task;
use tartfleet_model::base::Time;
use tartfleet_model::node::{VmReport, orders::Observed};
use tartfleet_model::runner::{Outcome, Reason};

use super::{Guest, Sickness};
use crate::{Broken, Fault, env::Env, github::GitHub};

const LONGEST_STOP: Duration = Duration::from_secs(4);
/// A boot that hangs is given up after this.
pub const START_TIMEOUT: Duration = Duration::from_mins(2);

pub type Vm = tartfleet_harness::Vm<Truth>;

/// What is really so of a VM, whatever its node believes.
#[derive(Default)]
pub struct Truth {
    /// Set from the hand-over until the VM is stopping.
    pub guest: Option<Guest>,
    /// Whether its guest has had a job, or has shown one.
    pub had_job: bool,
    pub handed_over: Time,
    /// When its node last changed what it says of the guest, or began to stop the VM.
    pub changed: Time,
    will_hang: bool,
}

/// Returns when a new VM's boot ends.
pub fn create(will_hang: bool, env: &mut Env) -> (Time, Truth) {
    let due = if will_hang { env.now + START_TIMEOUT } else { env.after(3..=30) };
    (due, Truth { will_hang, ..Truth::default() })
}

/// Whether it should have stopped by now, and will not for some time.
pub fn is_overdue(vm: &Vm, now: Time) -> bool {
    vm.local() == Observed::Stopping && !vm.report.held && vm.due.since(now) > LONGEST_STOP
}

/// Takes in the answer to a request for a config: either there is one, or there never will be.
pub fn configure(
    vm: &mut Vm,
    has_config: bool,
    sickness: Option<Sickness>,
    now: Time,
    env: &mut Env,
) {
    if !matches!(vm.local(), Observed::Starting | Observed::Warm) {
        return;
    }
    if has_config {
        vm.hand_over(now);
        vm.extra.handed_over = env.now;
        vm.extra.guest = Some(Guest::new(sickness, env));
    } else {
        vm.stop(Reason::StartFailed.into());
        power_off(vm, env);
    }
}

/// A new `tarter` finds the VM. The old one's clock would read `was`.
pub fn adopt(vm: &mut Vm, was: Time, now: Time, env: &mut Env) {
    vm.extra.guest.iter_mut().for_each(Guest::hang_up);
    if vm.adopt(was, now) {
        power_off(vm, env);
    }
}

/// Returns whether a job died with it.
pub fn lose_power(vm: &mut Vm, github: &mut GitHub, env: &Env) -> bool {
    vm.lose_power();
    let Some(guest) = vm.extra.guest.take() else { return false };
    github.lose(&vm.report.name, env.now);
    guest.is_working()
}

/// A guest lives on whether or not `tarter` runs.
pub fn step_guest(vm: &mut Vm, sickness: Option<Sickness>, github: &mut GitHub, env: &mut Env) {
    if let Some(guest) = &mut vm.extra.guest {
        guest.step(&vm.report.name, sickness, github, env);
        vm.extra.had_job |= guest.had_job;
    }
}

/// Returns whether it asks for its config.
pub fn step(vm: &mut Vm, now: Time, github: &mut GitHub, env: &mut Env) -> Result<bool, Broken> {
    if let (Some(guest), Some(watch)) = (&mut vm.extra.guest, &mut vm.watch) {
        guest.tell(watch, env.now, now);
    }
    let signs = |report: &VmReport| (report.guest_heard, report.job_started, report.job_gone);
    let before = signs(&vm.report);
    let task = vm.next_task(now);
    if signs(&vm.report) != before {
        vm.extra.changed = env.now;
    }
    let mut asks = false;
    match task {
        Some(Task::PowerOff) => {
            if let (Some(guest), Some(outcome)) = (&vm.extra.guest, &vm.report.outcome) {
                if guest.is_working() {
                    return Err(format!(
                        "{} was stopped under its job, as {outcome}",
                        vm.report.name
                    ));
                }
                github.lose(&vm.report.name, env.now);
            }
            power_off(vm, env);
        }
        _ if env.now < vm.due => {}
        Some(Task::Boot) if vm.extra.will_hang || env.strikes(Fault::BootFails, 15) => {
            vm.stop(Outcome::new(Reason::StartFailed, "it did not boot"));
            power_off(vm, env);
        }
        Some(Task::Boot) => asks = vm.finish_boot(),
        Some(Task::FetchConfig) => asks = true,
        Some(Task::Delete) => vm.finish_stop(),
        None => {}
    }
    if asks {
        // It asks again then, if it has had no answer.
        vm.due = env.after(10..=40);
    }
    Ok(asks)
}

/// Ends the guest of a VM that the node has begun to stop, and picks how long the stop takes.
fn power_off(vm: &mut Vm, env: &mut Env) {
    if let Some(outcome) = &vm.report.outcome {
        env.say(format_args!("{} is stopping, as {outcome}", vm.report.name));
    }
    vm.extra.guest = None;
    vm.extra.changed = env.now;
    let hangs = env.strikes(Fault::StopHangs, 200);
    vm.due = if hangs { env.after(60..=700) } else { env.after(1..=LONGEST_STOP.as_secs()) };
}
