//! Reading the streams of a newer release, which must not end over one value that is new.
//!
//! Unknown fields are ignored. An unknown value is taken for the known one that risks least, or
//! what holds it is left out. Neither ever stops a job or frees a VM's slot.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use tartfleet_model::base::{CheckState, HostPath, NodeLabel, PoolName, RunnerName};
use tartfleet_model::cache::{
    CacheOrder, CloneFate, CloneReport, Master, Transfer, TransferOutcome,
};
use tartfleet_model::github::PoolProgram;
use tartfleet_model::node::{
    AssignedRunner, Assignment, CapacityType, ImageReport, LogRequest, NodeStatus, ShellRequest,
    TagLookUp, TagReport, WantedImage,
};
use tartfleet_model::runner::{FailureCause, HoldOrder, LONGEST_JOB, Phase, Reason, RunnerSpec};

use super::{Malformed, Wire};
use crate::pb;

/// Stands for the pool or the image of a VM, if that cannot be read.
const UNKNOWN: &str = "unknown";

pub fn status(mut wire: pb::NodeStatus) -> Result<NodeStatus, Malformed> {
    // A VM whose name cannot be parsed is not a runner that we know, so it counts as a foreign VM
    // and still holds its slot.
    let nameless = wire.vms.extract_if(.., |vm| vm.name.parse::<RunnerName>().is_err()).count();
    wire.foreign_vms = wire.foreign_vms.saturating_add(nameless as u32);
    wire.vms.iter_mut().for_each(make_readable);
    wire.checks.iter_mut().for_each(|check| or_else(&mut check.state, CheckState::Failed));
    or_else(&mut wire.tenure, CapacityType::Rented);
    keep_readable::<ImageReport, _>(&mut wire.images);
    keep_readable::<TagReport, _>(&mut wire.tags);
    keep_readable::<HostPath, _>(&mut wire.shared_folders);
    if let Some(caches) = &mut wire.caches {
        let fates = caches.clones.iter_mut().filter_map(|clone| clone.fate.as_mut());
        fates.for_each(|fate| or_else(fate, CloneFate::Discarded));
        keep_readable::<CloneReport, _>(&mut caches.clones);
        keep_readable::<Master, _>(&mut caches.masters);
        if let Some(transfer) = &mut caches.transfer {
            or_else(&mut transfer.outcome, TransferOutcome::Failed);
        }
    }
    wire.labels
        .retain(|key, value| [key, value].iter().all(|part| part.parse::<NodeLabel>().is_ok()));
    NodeStatus::from_wire(wire)
}

/// A VM cannot be left out, as it would count as gone.
fn make_readable(vm: &mut pb::VmReport) {
    // `Creating` is the safe guess: it holds a slot, and moves no runner forward.
    or_else(&mut vm.phase, Phase::Creating);
    if let Some(outcome) = &mut vm.outcome {
        or_else(&mut outcome.reason, Reason::VmLost);
        outcome.blame.take_if(|blame| FailureCause::from_wire(*blame).is_err());
    }
    if vm.pool.parse::<PoolName>().is_err() {
        vm.pool = UNKNOWN.into();
    }
    if RunnerSpec::from_wire(vm.spec.clone()).is_err() {
        let pb::RunnerSpec { cpu, memory_mib, .. } = vm.spec.take().unwrap_or_default();
        let (image, job_timeout) = (UNKNOWN.into(), LONGEST_JOB.to_wire());
        vm.spec =
            Some(pb::RunnerSpec { image, cpu, memory_mib, job_timeout, ..Default::default() });
    }
}

/// A runner that is left out is not started, and is left alone if it may have a job.
pub fn assignment(mut wire: pb::Assignment) -> Result<Assignment, Malformed> {
    keep_readable::<AssignedRunner, _>(&mut wire.runners);
    keep_readable::<WantedImage, _>(&mut wire.images);
    keep_readable::<TagLookUp, _>(&mut wire.tag_look_ups);
    keep_readable::<PoolProgram, _>(&mut wire.programs);
    keep_readable::<LogRequest, _>(&mut wire.log_requests);
    keep_readable::<ShellRequest, _>(&mut wire.shell_requests);
    keep_readable::<HoldOrder, _>(&mut wire.hold_orders);
    if let Some(caches) = &mut wire.caches {
        keep_readable::<CacheOrder, _>(&mut caches.orders);
        caches.transfer.take_if(|transfer| readable::<Transfer, _>(transfer.clone()).is_none());
    }
    Assignment::from_wire(wire)
}

/// `None`, with a warning, for what cannot be read.
pub fn readable<T: Wire<P>, P>(wire: P) -> Option<T> {
    let warn =
        |error: &_| tracing::warn!(%error, "left out part of a message; upgrade this program");
    T::from_wire(wire).inspect_err(warn).ok()
}

/// Parses part of `fleet.yaml`. Its types refuse unknown keys, to catch people's typos, so the keys
/// of a newer release are removed first.
pub(super) fn settings<T: DeserializeOwned>(json: &str) -> Option<T> {
    let mut json: Value = serde_json::from_str(json).ok()?;
    loop {
        let error = match serde_path_to_error::deserialize(&json) {
            Ok(settings) => return Some(settings),
            Err(error) if error.inner().to_string().starts_with("unknown field") => error,
            Err(_) => return None,
        };
        let mut path = error.path().iter();
        let Segment::Map { key } = path.next_back()? else { return None };
        let holder = path.try_fold(&mut json, |json, segment| match segment {
            Segment::Seq { index } => json.get_mut(index),
            Segment::Map { key } | Segment::Enum { variant: key } => json.get_mut(key),
            Segment::Unknown => None,
        });
        holder?.as_object_mut()?.remove(key)?;
    }
}

fn or_else<T: Wire<i32>>(wire: &mut i32, known: T) {
    if T::from_wire(*wire).is_err() {
        *wire = known.to_wire();
    }
}

fn keep_readable<T: Wire<P>, P: Clone>(wire: &mut Vec<P>) {
    wire.retain(|item| readable::<T, P>(item.clone()).is_some());
}
