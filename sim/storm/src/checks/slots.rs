//! Every VM that holds a slot and does no work has a deadline.

use tartfleet_model::node::orders::{Desired, Observed};
use tartfleet_model::runner::Order;

use super::{Cases, Check, Scene, Subject, Verdict};
use crate::mac::{Stage, Vm};

pub fn evaluate(scene: &Scene, cases: &mut Cases) {
    for (mac, vm) in scene.vms() {
        let Some(check) = deadline(vm, scene) else { continue };
        let name = &vm.report.name;
        let verdict = match check {
            // The node needs nobody's help with these.
            Check::EndedRunner | Check::FeignedJob => Verdict::of(false, mac.down_until.is_none()),
            // The call that would have got GitHub's word has failed, and is tried again later.
            _ if scene.leader.failed_withdrawals.get(name) == Some(&scene.now) => Verdict::Met,
            _ => Verdict::of(false, scene.is_fair && scene.is_in_touch(mac)),
        };
        cases.add(check, Subject::Vm(name.clone()), verdict);
    }
}

fn deadline(vm: &Vm, scene: &Scene) -> Option<Check> {
    let Some(guest) = vm.extra.guest.as_ref() else {
        let is_booted = matches!(vm.local(), Observed::Starting | Observed::Warm);
        return (is_booted && vm.wish == Desired::Ordered(Order::Run))
            .then_some(Check::Unconfigured);
    };
    let is_clear = guest.is_clear(scene.now);
    match guest.stage {
        Stage::Working { .. } => None,
        _ if guest.shows_false_job() => Some(Check::FeignedJob),
        _ if is_clear && guest.is_empty() => Some(Check::EndedRunner),
        _ if scene.github.running.contains_key(&vm.report.name) => None,
        _ if !is_clear => Some(Check::UnheardGuest),
        _ if guest.had_job => Some(Check::DeadJob),
        Stage::Launching(_) => Some(Check::MuteRunner),
        Stage::Listening | Stage::Spent => Some(Check::IdleRunner),
    }
}
