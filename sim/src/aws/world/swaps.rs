//! Standby, and the replacement of a running instance's root volume.

use std::time::Duration;

use super::{Phase, Refusal, Region};
use crate::aws::clock::Moment;

/// A region loads new volumes at 5,000 MiB/s in all, and each here asks for 300.
const LOADS_AT_ONCE: usize = 16;

pub struct Swap {
    pub id: String,
    pub ami: String,
    pub client_token: Option<String>,
    pub began: Moment,
    pub state: &'static str,
    /// `None` once nothing more will happen to it.
    pub(super) ends: Option<Moment>,
}

impl Region {
    pub fn enter_standby(&mut self, group: &str, id: &str, decrement: bool) -> Result<(), Refusal> {
        let instance =
            self.instances.iter_mut().find(|instance| instance.id == id && instance.group == group);
        let Some(instance) = instance.filter(|instance| matches!(instance.phase, Phase::InService))
        else {
            let message = format!("The instance {id} is not in InService.");
            return Err(Refusal::new("ValidationError", message));
        };
        if let Some(group) = self.groups.iter_mut().find(|known| known.name == group && decrement) {
            group.set_desired(group.desired.saturating_sub(1))?;
        }
        instance.phase = Phase::Standby;
        Ok(())
    }

    pub fn exit_standby(&mut self, group: &str, id: &str) -> Result<(), Refusal> {
        let instance =
            self.instances.iter_mut().find(|instance| instance.id == id && instance.group == group);
        let Some(instance) = instance.filter(|instance| matches!(instance.phase, Phase::Standby))
        else {
            let message = format!("The instance {id} is not in Standby.");
            return Err(Refusal::new("ValidationError", message));
        };
        if let Some(group) = self.groups.iter_mut().find(|known| known.name == group) {
            group.set_desired(group.desired + 1)?;
        }
        instance.phase = Phase::Pending { until: self.now + self.settings.start_time };
        Ok(())
    }

    /// Returns the task's id. An instance that is not on standby fails its health check meanwhile.
    pub fn swap(&mut self, id: &str, ami: String, token: Option<&str>) -> Result<String, Refusal> {
        let (task, began, time) = (self.new_id("replacevol"), self.now, self.settings.swap_time);
        let refusal = |what| Refusal::new("IncorrectInstanceState", format!("{id} {what}"));
        let instance = self.instance_mut(id).ok_or_else(|| refusal("does not exist"))?;
        let is_repeat = |swap: &&Swap| token.is_some() && swap.client_token.as_deref() == token;
        if let Some(earlier) = instance.swaps.iter().find(is_repeat) {
            return Ok(earlier.id.clone());
        } else if instance.states().0 != "running" {
            return Err(refusal("is not running"));
        } else if instance.swaps.last().is_some_and(|swap| swap.state == "in-progress") {
            return Err(refusal("has a task in progress"));
        }
        let (client_token, ends) = (token.map(str::to_owned), Some(began + time));
        instance.swaps.push(Swap {
            id: task.clone(),
            ami,
            client_token,
            began,
            state: "in-progress",
            ends,
        });
        instance.up_at = Duration::MAX;
        if instance.counts() {
            self.replace_unhealthy(id);
        }
        Ok(task)
    }

    pub(super) fn step_swaps(&mut self) -> bool {
        let (now, state) = (self.now, self.swap_failure.unwrap_or("succeeded"));
        let is_due = |swap: &Swap| swap.ends.is_some_and(|at| at <= now);
        let due =
            self.instances.iter_mut().find(|instance| instance.swaps.last().is_some_and(is_due));
        let Some(instance) = due else { return false };
        if let Some(swap) = instance.swaps.last_mut() {
            swap.state = state;
            swap.ends = None;
            if state == "succeeded" {
                instance.template.ami.clone_from(&swap.ami);
            }
        }
        let (id, host, ami) =
            (instance.id.clone(), instance.host.clone(), instance.template.ami.clone());
        if ["succeeded", "failed"].contains(&state) {
            let up_at = self.up_at(&host, &ami, now);
            self.instance_mut(&id).into_iter().for_each(|instance| instance.up_at = up_at);
        }
        true
    }

    /// When macOS is up after a boot at `start`. That is never, if the firmware is too old for it.
    pub(super) fn up_at(&self, host: &str, ami: &str, start: Moment) -> Moment {
        let firmware = self.hosts.iter().find(|known| known.id == host).map(|host| host.firmware);
        match self.images.get(ami).map(|(macos, _)| *macos) <= firmware {
            true => start + self.settings.boot_time.max(self.settings.start_time),
            false => Duration::MAX,
        }
    }

    pub(super) fn can_load_volume(&self) -> bool {
        let starts = self
            .instances
            .iter()
            .map(|instance| instance.swaps.last().map_or(instance.launched, |swap| swap.began));
        starts.filter(|at| self.now < *at + self.settings.load_time).count() < LOADS_AT_ONCE
    }
}
