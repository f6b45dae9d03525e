//! An instance's life, from its launch to the scrubbing of its host.

use std::time::Duration;

use super::{Refusal, Region, Swap, Template};
use crate::aws::clock::Moment;
use crate::aws::{Cause, Ending, Settings, Termination, records};

const UNHEALTHY: &str = "An instance was taken out of service in response to an EC2 health check.";

pub struct Instance {
    pub id: String,
    pub group: String,
    pub host: String,
    /// The template's id, and the number of its version.
    pub source: (String, usize),
    pub template: Template,
    pub launched: Moment,
    pub up_at: Moment,
    pub phase: Phase,
    pub protected: bool,
    pub event: Option<Event>,
    pub ending: Option<Ending>,
    /// Oldest first.
    pub swaps: Vec<Swap>,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Pending { until: Moment },
    InService,
    Standby,
    Hooked { cause: Cause, since: Moment, until: Moment },
    ShuttingDown { end: End, until: Moment },
    Terminated { end: End },
}

#[derive(Clone, Copy)]
pub struct End {
    began: Moment,
    cause: Cause,
    by: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub code: &'static str,
    pub not_before: Moment,
    pub completed: bool,
}

impl Instance {
    /// As EC2 has it, and as Auto Scaling does.
    pub fn states(&self) -> (&'static str, &'static str) {
        match self.phase {
            Phase::Pending { .. } if self.swaps.is_empty() => ("pending", "Pending"),
            Phase::Pending { .. } => ("running", "Pending"),
            Phase::Standby => ("running", "Standby"),
            Phase::InService => ("running", "InService"),
            Phase::Hooked { .. } => ("running", "Terminating:Wait"),
            Phase::ShuttingDown { .. } => ("shutting-down", "Terminating:Proceed"),
            Phase::Terminated { .. } => ("terminated", "Terminated"),
        }
    }

    /// Towards the desired capacity.
    pub fn counts(&self) -> bool {
        matches!(self.phase, Phase::Pending { .. } | Phase::InService)
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.group == group && !matches!(self.phase, Phase::Terminated { .. })
    }

    fn event_at(&self) -> Option<Moment> {
        self.event.filter(|event| !event.completed && self.counts()).map(|event| event.not_before)
    }

    fn ends_at(&self) -> Option<Moment> {
        self.ending.as_ref().filter(|_| self.counts()).map(|ending| self.launched + ending.after)
    }

    /// EC2's words for why it has shut down.
    pub fn state_reason(&self) -> Option<&str> {
        let (Phase::ShuttingDown { end, .. } | Phase::Terminated { end }) = self.phase else {
            return None;
        };
        let own = self.ending.as_ref().filter(|_| end.cause == Cause::Failed);
        let asked = "Client.UserInitiatedShutdown: User initiated shutdown";
        Some(own.and_then(|ending| ending.reason.as_deref()).unwrap_or(asked))
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = Moment> {
        let phase = match self.phase {
            Phase::Pending { until }
            | Phase::Hooked { until, .. }
            | Phase::ShuttingDown { until, .. } => Some(until),
            Phase::InService | Phase::Standby | Phase::Terminated { .. } => None,
        };
        phase.into_iter().chain(self.event_at()).chain(self.ends_at())
    }

    pub(super) fn record(&self, region: &Region) -> records::Instance {
        let end = match self.phase {
            Phase::ShuttingDown { end, .. } | Phase::Terminated { end } => Some(end),
            _ => None,
        };
        let (state, lifecycle) = self.states();
        records::Instance {
            id: self.id.clone(),
            region: region.name.clone(),
            group: self.group.clone(),
            host: self.host.clone(),
            ami: self.template.ami.clone(),
            state,
            lifecycle,
            protected: self.protected,
            launched: region.date(self.launched),
            booted: self.up_at <= end.map_or(region.now, |end| end.began),
            swaps: self.swaps.len(),
            termination: end.map(|End { began, cause, by }| Termination {
                began: region.date(began),
                cause,
                by,
            }),
        }
    }
}

impl Phase {
    fn shutting_down(end: End, settings: &Settings) -> Self {
        Self::ShuttingDown { end, until: end.began + settings.shutdown_time }
    }
}

impl Region {
    pub fn instance_mut(&mut self, id: &str) -> Option<&mut Instance> {
        self.instances.iter_mut().find(|instance| instance.id == id)
    }

    pub fn schedule_event(&mut self, id: &str, code: &'static str) -> Option<()> {
        let event =
            Event { code, not_before: self.now + self.settings.event_notice, completed: false };
        self.instance_mut(id).map(|instance| instance.event = Some(event))
    }

    pub fn replace_unhealthy(&mut self, id: &str) -> Option<()> {
        self.take_out(id, Cause::Unhealthy, None)
    }

    /// Takes an instance out of service, by way of its group's hook.
    pub(super) fn take_out(
        &mut self,
        id: &str,
        cause: Cause,
        by: Option<&'static str>,
    ) -> Option<()> {
        let (now, settings) = (self.now, self.settings);
        let instance = self.instances.iter_mut().find(|instance| instance.id == id)?;
        let group = self.groups.iter_mut().find(|group| group.name == instance.group);
        let is_alive = instance.counts() || matches!(instance.phase, Phase::Standby);
        match group {
            None if is_alive || matches!(instance.phase, Phase::Hooked { .. }) => {
                instance.phase = Phase::shutting_down(End { began: now, cause, by }, &settings);
            }
            Some(group) if is_alive => {
                group.note(now, format!("Terminating EC2 instance: {id}"), None);
                let activity = group.activities.front_mut().filter(|_| cause == Cause::Unhealthy);
                activity.into_iter().for_each(|activity| activity.cause = Some(UNHEALTHY));
                instance.phase = match group.spec.hook {
                    true => {
                        Phase::Hooked { cause, since: now, until: now + settings.heartbeat_timeout }
                    }
                    false => Phase::shutting_down(End { began: now, cause, by }, &settings),
                };
            }
            _ => {}
        }
        Some(())
    }

    pub fn heartbeat(&mut self, group: &str, id: &str) -> Result<(), Refusal> {
        let (now, timeout) = (self.now, self.settings.heartbeat_timeout);
        let longest = (timeout * 100).min(Duration::from_hours(48));
        match self
            .instance_mut(id)
            .filter(|instance| instance.group == group)
            .map(|instance| &mut instance.phase)
        {
            Some(Phase::Hooked { since, until, .. }) => {
                *until = (now + timeout).min(*since + longest)
            }
            _ => return Err(not_hooked(id)),
        }
        Ok(())
    }

    pub fn let_go(&mut self, group: &str, id: &str) -> Result<(), Refusal> {
        let (began, settings) = (self.now, self.settings);
        let instance = self.instance_mut(id).filter(|instance| instance.group == group);
        let instance = instance.ok_or_else(|| not_hooked(id))?;
        let Phase::Hooked { cause, .. } = instance.phase else { return Err(not_hooked(id)) };
        let end = End { began, cause, by: Some("CompleteLifecycleAction") };
        instance.phase = Phase::shutting_down(end, &settings);
        Ok(())
    }

    pub(super) fn step_instances(&mut self) -> bool {
        let now = self.now;
        let due = |instance: &&mut Instance| instance.deadlines().any(|at| at <= now);
        let Some(instance) = self.instances.iter_mut().find(due) else { return false };
        let is_over = instance.ends_at().is_some_and(|at| at <= now);
        if is_over && instance.ending.as_ref().is_some_and(|ending| ending.reason.is_some()) {
            // It never ran, so it has nothing to shut down.
            let end = End { began: now, cause: Cause::Failed, by: None };
            instance.phase = Phase::ShuttingDown { end, until: now };
            let group = self.groups.iter_mut().find(|group| group.name == instance.group);
            let pause = self.settings.launch_retry.max(Duration::from_secs(1));
            group.into_iter().for_each(|group| group.next_launch = now + pause);
            return true;
        } else if is_over || instance.event_at().is_some_and(|at| at <= now) {
            let id = instance.id.clone();
            return self.replace_unhealthy(&id).is_some();
        }
        instance.phase = match instance.phase {
            Phase::Pending { .. } => {
                let group = self.groups.iter().find(|group| group.name == instance.group);
                instance.protected = group.is_some_and(|group| group.spec.protect_new);
                Phase::InService
            }
            Phase::Hooked { cause, .. } => {
                Phase::shutting_down(End { began: now, cause, by: None }, &self.settings)
            }
            Phase::ShuttingDown { end, .. } => {
                if let Some(host) = self.hosts.iter_mut().find(|host| host.id == instance.host) {
                    host.instance = None;
                    host.ready = now + self.settings.scrub_time;
                    host.firmware = self.firmware;
                }
                Phase::Terminated { end }
            }
            Phase::InService | Phase::Standby | Phase::Terminated { .. } => return false,
        };
        true
    }
}

fn not_hooked(id: &str) -> Refusal {
    Refusal::new(
        "ValidationError",
        format!("No active Lifecycle Action found with instance ID {id}"),
    )
}
