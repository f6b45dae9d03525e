//! Judging a group's new launch template by its nodes and their jobs. The scaler does the replacing.

use std::time::Duration;

use tartfleet_model::{
    AmiRollout, AmiRolloutView, Brake, Departure, EventKind, Group, GroupId, GroupName, Host,
    HostState, Runner, Stage, Steer, Time, count, printable,
};

use crate::Cluster;

/// The jobs that must pass on new nodes before the rest are replaced.
const CANARY_JOBS: u32 = 3;
/// In a quiet group one job will do after this, and after the second, being in service will.
const SOAK: Duration = Duration::from_mins(30);
const IDLE_SOAK: Duration = Duration::from_hours(24);
/// Records that no survey has confirmed for this long are not judged.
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
    OnlyForPools(Steer),
}

/// The rollout as it should now be; `None` if it stays as it is.
fn advance(group: &Group, hosts: &[&Host], now: Time) -> Option<AmiRollout> {
    let rollout = &group.rollout;
    let at = |stage| Some(AmiRollout { stage, ..rollout.clone() });
    let halt = |failure| {
        Some(AmiRollout { brake: Some(Brake::Halted), failure: Some(failure), ..rollout.clone() })
    };
    let any_outdated = hosts.iter().any(|host| host.is_outdated());
    match rollout.stage {
        Stage::Done if any_outdated => {
            return Some(AmiRollout::new(rollout.template.clone(), Stage::Canary, now));
        }
        Stage::Done => return None,
        // A halt for a node that failed to serve ends with that failure.
        _ if rollout.is_halted() => {
            let is_over = group.failed_nodes == 0 && !rollout.fails_jobs();
            return is_over.then(|| AmiRollout { brake: None, failure: None, ..rollout.clone() });
        }
        _ => {}
    }

    let new = || hosts.iter().filter(|host| !host.is_outdated());
    let working = new().filter(|host| host.is_open() && host.unfit_since.is_none());
    let first = working.map(|host| host.since).min();
    // Once one new node works, one that does not is more likely its host's fault.
    if let Some(failure) = &group.evidence.failure
        && group.failed_nodes > u32::from(first.is_some())
        && failure.launched >= rollout.began
    {
        return halt(format!("a new node has failed to serve on {}", failure.what));
    }
    if rollout.fails_jobs() {
        let (new, old) = rollout.failures.totals();
        return halt(match rollout.failures.is_worse() {
            true => format!(
                "new nodes failed {} of {} jobs, while old ones failed {} of {}",
                new.failed, new.jobs, old.failed, old.jobs
            ),
            false => format!("{} jobs in a row failed on new nodes", rollout.failures_in_a_row),
        });
    }
    if rollout.stage == Stage::Finishing {
        let is_unfinished = |host: &&Host| {
            host.is_outdated()
                || host.departure == Some(Departure::Outdated)
                || matches!(host.state, HostState::Booting | HostState::Swapping)
        };
        let done = AmiRollout { stage: Stage::Done, brake: None, ..rollout.clone() };
        return (!hosts.iter().any(is_unfinished)).then_some(done);
    }
    let soak = match rollout.new.jobs_passed {
        0 => IDLE_SOAK,
        1..CANARY_JOBS => SOAK,
        _ => Duration::ZERO,
    };
    // A node from before the change shows that the template has only gone back to what it was.
    let is_proven = |since: Time| since < rollout.began || now.since(since) >= soak;
    let looks_sound = rollout.failures_in_a_row == 0 && rollout.failures.suspicion() <= 0.0;
    at(Stage::Finishing).filter(|_| first.is_some_and(is_proven) && looks_sound)
}

fn waits_on_scaler(host: &Host) -> bool {
    matches!(host.state, HostState::Buying | HostState::Launching)
}

impl Cluster {
    pub(super) fn note_survey(&mut self, id: &GroupId, template: &str, now: Time) {
        let Some(Group { settings, rollout, .. }) = self.rented.groups.get(id) else { return };
        let (name, known) = (settings.name.clone(), rollout.template.clone());
        let last = self.rented.surveyed.insert(id.clone(), now);
        if last.is_some_and(|last| now.since(last) > UNWATCHED) {
            self.restart_clocks(id, waits_on_scaler, now);
        }
        let template = printable(template, 300);
        if !template.is_empty() && template != known {
            let stage = if known.is_empty() { Stage::Done } else { Stage::Canary };
            if stage == Stage::Canary {
                self.note(EventKind::Rollout, name, &format!("{template}: {stage}"), now);
                self.rented.groups.edit(id, Group::doubt_afresh);
            }
            self.start_afresh(id, AmiRollout::new(template, stage, now), now);
        }
    }

    /// Forgives what went wrong with the group's nodes, as its cause may have been cured.
    fn start_afresh(&mut self, id: &GroupId, rollout: AmiRollout, now: Time) {
        self.rented.groups.edit(id, |group| {
            group.rollout = rollout;
            group.evidence.capacity = None;
            group.forgive();
        });
        self.restart_clocks(id, waits_on_scaler, now);
    }

    pub(super) fn restart_clocks(&mut self, id: &GroupId, which: fn(&Host) -> bool, now: Time) {
        for name in self.rented.hosts.keys_where(|host| host.group == *id && which(host)) {
            self.rented.hosts.edit(&name, |it| (it.unfit_since, it.failure) = (Some(now), None));
        }
    }

    /// Whether a scaler has lately confirmed the group's records.
    pub(super) fn is_watched(&self, id: &GroupId, now: Time) -> bool {
        self.rented.surveyed.get(id).is_some_and(|&at| now.since(at) <= UNWATCHED)
    }

    pub(super) fn advance_ami_rollouts(&mut self, now: Time) {
        let watched = self.rented.groups.iter().filter(|(id, _)| self.is_watched(id, now));
        let advanced = watched.filter_map(|(id, group)| {
            let hosts: Vec<_> = self.rented.hosts_in(id).collect();
            Some((id.clone(), group.settings.name.clone(), advance(group, &hosts, now)?))
        });
        for (id, name, rollout) in advanced.collect::<Vec<_>>() {
            let detail = match &rollout.failure {
                Some(failure) => format!("{} has halted: {failure}", rollout.template),
                None => format!("{}: {}", rollout.template, rollout.stage),
            };
            self.note(EventKind::Rollout, name, &detail, now);
            self.rented.groups.edit(&id, |group| group.rollout = rollout);
        }
    }

    /// The group of a runner's host if its rollout is under way, and whether the host is outdated.
    fn ami_rollout_of(&self, runner: &Runner) -> Option<(GroupId, bool)> {
        let host = self.rented.host_of(runner.node.as_ref()?)?;
        self.rented.groups.get(&host.group).filter(|it| it.rollout.stage != Stage::Done)?;
        Some((host.group.clone(), host.is_outdated()))
    }

    /// The comparison begins with the first job on a new node.
    pub(crate) fn count_start_on_host(&mut self, runner: &Runner, now: Time) {
        let Some((id, false)) = self.ami_rollout_of(runner) else { return };
        self.rented.groups.edit(&id, |Group { rollout, .. }| {
            if rollout.failures.is_empty() {
                rollout.failures.begin_period(now);
            }
        });
    }

    pub(crate) fn count_job_on_host(&mut self, runner: &Runner, passed: bool, now: Time) {
        if passed {
            self.count_pass_for_group(runner, now);
        }
        let Some((id, outdated)) = self.ami_rollout_of(runner) else { return };
        self.rented.groups.edit(&id, |Group { rollout, .. }| {
            if rollout.is_halted() {
                // With no old node to compare, one pass shows that it was the jobs after all.
                if !(passed && !outdated && rollout.fails_jobs() && rollout.old.jobs_passed == 0) {
                    return;
                }
                (rollout.brake, rollout.failure) = (None, None);
            }
            let tally = if outdated { &mut rollout.old } else { &mut rollout.new };
            let counted = if passed { &mut tally.jobs_passed } else { &mut tally.jobs_failed };
            *counted = counted.saturating_add(1);
            rollout.failures.add(
                runner.timeline.job_started.unwrap_or(now),
                !outdated,
                !passed,
                now,
            );
            // A broken branch fails on old nodes too, and is not the AMI's fault.
            rollout.failures_in_a_row = match (outdated, passed) {
                (false, true) => 0,
                (false, false) => rollout.failures_in_a_row.saturating_add(1),
                (true, false) => rollout.failures_in_a_row.saturating_sub(1),
                (true, true) => rollout.failures_in_a_row,
            };
        });
    }

    pub fn steer_ami_rollout(
        &mut self,
        name: &GroupName,
        steer: Steer,
        now: Time,
    ) -> Result<(), AmiRolloutError> {
        let group = self.groups().find(|group| group.settings.name == *name);
        let group = group.ok_or_else(|| AmiRolloutError::Unknown(name.clone()))?;
        let (id, rollout) = (group.settings.id(), group.rollout.clone());
        match steer {
            Steer::Undo => return Err(AmiRolloutError::NoUndo(name.clone())),
            Steer::Refresh => return Err(AmiRolloutError::OnlyForPools(steer)),
            Steer::Promote => {
                let stage =
                    if rollout.stage == Stage::Done { Stage::Done } else { Stage::Finishing };
                self.start_afresh(
                    &id,
                    AmiRollout::new(rollout.template, stage, rollout.began),
                    now,
                );
                self.rented.groups.edit(&id, |Group { evidence, .. }| {
                    (evidence.is_proven, evidence.has_launched) = (true, true)
                });
            }
            Steer::Pause if rollout.stage == Stage::Done || rollout.is_halted() => {
                return Err(AmiRolloutError::NotUnderWay(name.clone()));
            }
            Steer::Pause => {
                self.rented.groups.edit(&id, |group| group.rollout.brake = Some(Brake::Paused));
            }
            Steer::Resume if rollout.is_halted() => {
                let again = AmiRollout::new(rollout.template, Stage::Canary, rollout.began);
                self.start_afresh(&id, again, now);
            }
            Steer::Resume => self.start_afresh(&id, AmiRollout { brake: None, ..rollout }, now),
        }
        Ok(())
    }

    pub fn ami_rollout_views(&self) -> Vec<AmiRolloutView> {
        let views = self.groups().filter(|group| !group.removed).map(|group| {
            let id = group.settings.id();
            let hosts = self.rented.hosts_in(&id);
            let in_service = |host: &&Host| host.is_open() && host.unfit_since.is_none();
            AmiRolloutView {
                node_group: group.settings.name.clone(),
                rollout: group.rollout.clone(),
                hosts: count(hosts.clone()),
                outdated: count(hosts.clone().filter(|host| host.is_outdated())),
                up_to_date: count(hosts.filter(|host| !host.is_outdated()).filter(in_service)),
            }
        });
        views.collect()
    }
}
