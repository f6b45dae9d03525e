//! The nodes that people have taken out of service, and the progress of `tartfleet maintain`.

use std::time::Duration;

use tartfleet_model::base::{NodeName, Time, brief};
use tartfleet_model::node::{Admission, Health, Node};
use tartfleet_model::operations::{
    Cordon, MaintenanceProgress, MaintenanceStage as Stage, MaintenanceStep,
};
use tartfleet_model::view::Problem;

use super::blockers::problem;
use crate::{cluster::Cluster, state::nodes::Standing};

const FORGOTTEN_AFTER: Duration = Duration::from_hours(24);

impl Cluster {
    /// Who has taken a node out of service. A turn in `maintain` hides an earlier cordon meanwhile.
    pub fn cordon_of(&self, name: &NodeName) -> Option<Cordon> {
        let node = self.nodes.get(name)?;
        let has_stopped = self.is_turn_abandoned(name, self.clock.last_reconciled());
        node.turn.as_ref().map(|turn| turn.as_cordon(has_stopped)).or_else(|| node.cordon.clone())
    }

    pub fn maintenance_progress(
        &self,
        step: &MaintenanceStep,
        now: Time,
    ) -> Vec<MaintenanceProgress> {
        let out = self.unavailable_for(step);
        let named =
            out.iter().take(5).map(|node| format!("{} ({})", node.name, self.why_out(node)));
        let in_the_way = Vec::from_iter(named).join(", ");
        let progress = step.nodes.iter().map(|name| {
            let (stage, turn) = (self.stage_in(name, step), self.nodes.turn(name));
            let is_yours = turn.is_some_and(|turn| turn.process == step.process);
            let detail = match stage {
                Stage::Waiting => Some(in_the_way.clone()),
                Stage::Draining | Stage::Running if !is_yours => {
                    turn.map(|turn| format!("in the hands of another `maintain`, by {}", turn.by))
                }
                Stage::Draining => {
                    self.drain_awaits(name).map(|what| format!("waiting for {what}"))
                }
                Stage::Checking => {
                    self.check_awaits(name).map(|what| format!("waiting for {what}"))
                }
                Stage::Running => None,
                Stage::Done => {
                    (self.nodes.get(name).and_then(|node| node.cordon.as_ref())).map(|cordon| {
                        format!("left out of service, as ordered {}", cordon.describe(now))
                    })
                }
                Stage::Failed => {
                    match self.nodes.get(name).and_then(|node| node.standing_in(&step.run)) {
                        None => Some("the controller no longer knows of this run".into()),
                        Some(Standing::CalledOff) => Some("a person called off its turn".into()),
                        Some(_) => turn.and_then(|turn| turn.failure.clone()),
                    }
                }
                Stage::Skipped => Some("it has left the cluster".into()),
            };
            let detail = detail.unwrap_or_default();
            MaintenanceProgress { node: name.clone(), stage, detail, is_yours }
        });
        progress.collect()
    }

    fn why_out(&self, node: &Node) -> &'static str {
        match node.admission {
            _ if self.is_turn_abandoned(&node.name, self.clock.last_reconciled()) => {
                "left by a `maintain` that has stopped"
            }
            _ if self.nodes.turn(&node.name).is_some() => "in maintenance",
            _ if self.nodes.get(&node.name).is_some_and(|node| node.is_rebooting()) => "rebooting",
            Admission::Cordoned => "cordoned",
            Admission::Draining => "drained",
            Admission::Open if node.health != Health::Ready || !node.connected => "not reporting",
            Admission::Open if node.quarantine.is_some() => "quarantined",
            Admission::Open => "failing its checks",
        }
    }

    /// A node that maintenance has left drained, or that a person seems to have forgotten.
    pub(super) fn cordon_problem(&self, name: &NodeName, now: Time) -> Option<Problem> {
        let node = self.nodes.get(name)?;
        if let Some(turn) = &node.turn {
            let what = match &turn.failure {
                Some(failure) if !turn.stage.is_under_way() => {
                    format!("left drained by `maintain`, as {failure}")
                }
                _ if self.is_turn_abandoned(name, now) => {
                    format!("left drained by a `maintain` of {} that has stopped", turn.by)
                }
                _ => return None,
            };
            let cure = "run the same `tartfleet maintain` again, or `tartfleet uncordon NODE`";
            return Some(problem(what, cure));
        }
        let cordon = node.cordon.as_ref().filter(|cordon| !cordon.indefinitely)?;
        let days = now.since(cordon.at).as_secs() / FORGOTTEN_AFTER.as_secs();
        (days > 0).then(|| {
            // In whole days, so that nodes which were taken out together share a line.
            let length = brief(Duration::from_secs(days * FORGOTTEN_AFTER.as_secs()));
            let verb = if node.admission == Admission::Cordoned { "cordoned" } else { "drained" };
            let by = cordon.by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
            let why = cordon.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            problem(
                format!("{verb}{by} over {length} ago{why}, and perhaps forgotten"),
                "run `tartfleet uncordon NODE`, or `tartfleet cordon NODE --indefinitely` if it is meant to stay out",
            )
        })
    }
}
