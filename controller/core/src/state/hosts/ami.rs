//! Judging a group's new launch template by its nodes and their jobs. The scaler does the
//! replacing.

use std::time::Duration;

use tartfleet_model::base::{GroupId, GroupName, Time, printable};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::host::{AmiRollout, Group, Host, HostState};
use tartfleet_model::rollout::{PauseState, RolloutAction, Stage};
use tartfleet_model::runner::Runner;
use tartfleet_model::view::EventKind;

use super::{Hosts, ami_stages::advance};

/// Records that the scaler has not confirmed for this long are not judged.
const UNWATCHED: Duration = Duration::from_mins(15);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmiRolloutError {
    #[error("there is no node group called {0}")]
    Unknown(GroupName),
    #[error("the rollout of {0} is not under way")]
    NotUnderWay(GroupName),
    #[error(
        "put the old AMI back in the launch template of {0}; that is rolled out like any other"
    )]
    NoUndo(GroupName),
    #[error("`rollout {0}` is for a pool, and not for a node group")]
    OnlyForPools(RolloutAction),
}

fn waits_on_scaler(host: &Host) -> bool {
    matches!(host.state, HostState::Buying | HostState::Launching)
}

impl Hosts {
    /// The scaler has seen a group at AWS, and it has this launch `template`.
    pub(super) fn observe_template(&mut self, id: &GroupId, template: &str, now: Time) {
        let Some(Group { settings, rollout, .. }) = self.groups.get(id) else { return };
        let (name, known) = (settings.name.clone(), rollout.template.clone());
        let last = self.surveyed.insert(id.clone(), now);
        if last.is_some_and(|last| now.since(last) > UNWATCHED) {
            self.restart_timeouts(id, waits_on_scaler, now);
        }
        let template = printable(template, 300);
        if !template.is_empty() && template != known {
            let stage = if known.is_empty() { Stage::Done } else { Stage::Canary };
            if stage == Stage::Canary {
                self.tell(EventKind::Rollout, name, &format!("{template}: {stage}"), now);
                self.groups.edit(id, Group::doubt_afresh);
            }
            self.start_afresh(id, AmiRollout::new(template, stage, now), now);
        }
    }

    /// Forgives what went wrong with the group's nodes, as its cause may have been cured.
    fn start_afresh(&mut self, id: &GroupId, rollout: AmiRollout, now: Time) {
        self.groups.edit(id, |group| {
            group.rollout = rollout;
            group.evidence.capacity = None;
            group.forgive();
        });
        self.restart_timeouts(id, waits_on_scaler, now);
    }

    /// Whether a scaler has lately confirmed the group's records.
    pub(super) fn is_watched(&self, id: &GroupId, now: Time) -> bool {
        self.surveyed.get(id).is_some_and(|&at| now.since(at) <= UNWATCHED)
    }

    pub fn advance_ami_rollouts(&mut self, now: Time) {
        let watched = self.groups.iter().filter(|(id, _)| self.is_watched(id, now));
        let advanced = watched.filter_map(|(id, group)| {
            let hosts = Vec::from_iter(self.in_group(id));
            Some((id.clone(), group.settings.name.clone(), advance(group, &hosts, now)?))
        });
        for (id, name, rollout) in Vec::from_iter(advanced) {
            let detail = match &rollout.failure {
                Some(failure) => format!("{} has halted: {failure}", rollout.template),
                None => format!("{}: {}", rollout.template, rollout.stage),
            };
            self.tell(EventKind::Rollout, name, &detail, now);
            self.groups.edit(&id, |group| group.rollout = rollout);
        }
    }

    /// The group of a runner's host if its rollout is under way, and whether the host is outdated.
    fn ami_rollout_of(&self, runner: &Runner) -> Option<(GroupId, bool)> {
        let host = self.of_runner(runner)?;
        self.group(&host.group).filter(|group| group.rollout.stage != Stage::Done)?;
        Some((host.group.clone(), host.is_outdated()))
    }

    /// The comparison of new and old nodes begins with the first job on a new one.
    pub fn count_job_start(&mut self, runner: &Runner, now: Time) {
        let Some((id, false)) = self.ami_rollout_of(runner) else { return };
        self.groups.edit(&id, |Group { rollout, .. }| {
            if rollout.failures.is_empty() {
                rollout.failures.begin_period(now);
            }
        });
    }

    pub fn count_job_result(&mut self, runner: &Runner, failed: bool, now: Time) {
        // A job that passes on an up-to-date host is what proves a group's set-up.
        if let Some(host) = self.of_runner(runner).filter(|host| !failed && !host.is_outdated())
            && self.group(&host.group).is_some_and(Group::is_in_doubt)
        {
            let host = host.clone();
            self.groups.edit(&host.group, |group| group.count_pass(&host, now));
        }
        let Some((id, is_old)) = self.ami_rollout_of(runner) else { return };
        self.groups.edit(&id, |Group { rollout, .. }| {
            if rollout.is_halted() {
                // With no old node to compare, one pass shows that the jobs were at fault after
                // all.
                if failed || is_old || !rollout.fails_jobs() || rollout.old.jobs_passed > 0 {
                    return;
                }
                rollout.brake = None;
                rollout.failure = None;
            }
            let tally = if is_old { &mut rollout.old } else { &mut rollout.new };
            let counted = if failed { &mut tally.jobs_failed } else { &mut tally.jobs_passed };
            *counted = counted.saturating_add(1);
            rollout.failures.add(runner.timeline.job_started.unwrap_or(now), !is_old, failed, now);
            // A broken branch fails on old nodes too, so each failure there cancels one on a new
            // node.
            rollout.failures_in_a_row = match (is_old, failed) {
                (false, false) => 0,
                (false, true) => rollout.failures_in_a_row.saturating_add(1),
                (true, true) => rollout.failures_in_a_row.saturating_sub(1),
                (true, false) => rollout.failures_in_a_row,
            };
        });
    }

    pub fn act_on_ami_rollout(
        &mut self,
        name: &GroupName,
        action: RolloutAction,
        fleet: &Fleet,
        now: Time,
    ) -> Result<(), AmiRolloutError> {
        let group = self.groups(fleet).find(|group| group.settings.name == *name);
        let group = group.ok_or_else(|| AmiRolloutError::Unknown(name.clone()))?;
        let (id, rollout) = (group.settings.id(), group.rollout.clone());
        let anew_at = |stage| AmiRollout::new(rollout.template.clone(), stage, rollout.began);
        match action {
            RolloutAction::Undo => return Err(AmiRolloutError::NoUndo(name.clone())),
            RolloutAction::Refresh => return Err(AmiRolloutError::OnlyForPools(action)),
            RolloutAction::Promote => {
                let stage =
                    if rollout.stage == Stage::Done { Stage::Done } else { Stage::Finishing };
                self.start_afresh(&id, anew_at(stage), now);
                self.groups.edit(&id, |Group { evidence, .. }| {
                    evidence.is_proven = true;
                    evidence.has_launched = true;
                });
            }
            RolloutAction::Pause if rollout.stage == Stage::Done || rollout.is_halted() => {
                return Err(AmiRolloutError::NotUnderWay(name.clone()));
            }
            RolloutAction::Pause => {
                self.groups.edit(&id, |group| group.rollout.brake = Some(PauseState::Paused));
            }
            RolloutAction::Resume if rollout.is_halted() => {
                self.start_afresh(&id, anew_at(Stage::Canary), now)
            }
            RolloutAction::Resume => {
                self.start_afresh(&id, AmiRollout { brake: None, ..rollout }, now)
            }
        }
        Ok(())
    }
}
