//! Showing the fleet, comparing a `fleet.yaml` with it, and applying one, as far as the caller's
//! role allows.

use tartfleet_core::{Cluster, Record};
use tartfleet_model::access::Role;
use tartfleet_model::base::{Time, printable};
use tartfleet_model::fleet::{ConfigError, Fleet, Section};
use tartfleet_proto::pb;
use tartfleet_service::now;
use tonic::{Request, Status};

use super::{Answer, Api};
use crate::leader::Leader;

impl Api {
    pub(super) fn show_fleet(
        &self,
        request: &Request<pb::GetFleetRequest>,
    ) -> Answer<pb::GetFleetResponse> {
        let (caller, leader) = self.admit(request, Role::PEOPLE)?;
        let applied = leader.read(|cluster| cluster.fleet().clone());
        let version = self.version(&applied)?;
        let is_hidden = caller.role == Role::Viewer && applied.has_texts();
        let fleet = if is_hidden { applied.hidden() } else { applied };
        let answer = pb::GetFleetResponse { version, is_hidden, ..Default::default() };
        let answer = match &request.get_ref().pool {
            Some(name) => {
                let pool = fleet.pools.iter().find(|pool| pool.name.as_str() == name);
                let pool = pool.ok_or_else(|| Status::not_found("there is no such pool"))?;
                pb::GetFleetResponse {
                    json: pool.settings().map_err(internal)?.to_string(),
                    ..answer
                }
            }
            None => pb::GetFleetResponse {
                yaml: fleet.to_brief_yaml().map_err(internal)?,
                json: serde_json::to_string(&fleet).map_err(internal)?,
                ..answer
            },
        };
        Ok(answer.into())
    }

    pub(super) fn diff_fleet(
        &self,
        request: &Request<pb::DiffRequest>,
    ) -> Answer<pb::ApplyResponse> {
        let (caller, leader) = self.admit(request, Role::PEOPLE)?;
        let text = &request.get_ref().yaml;
        if caller.role == Role::Viewer {
            return Ok(self.diff_for_viewer(&leader, text)?.into());
        }
        let fleet = Fleet::parse(text).map_err(invalid)?;
        let mut preview = leader.read(|cluster| Preview::of(cluster, &fleet, now()));
        if caller.role == Role::Admin || preview.admins_change.is_none() {
            preview.warnings.extend(self.check_secrets(text, &fleet)?);
        }
        let version = self.version(&preview.before)?;
        Ok(preview.answer(&fleet, version)?.into())
    }

    /// A viewer could test guesses at a hidden text by comparing them. So the texts are compared only
    /// if nothing else differs, and then all at once: the answer says no more than the exit code must.
    fn diff_for_viewer(&self, leader: &Leader, text: &str) -> Result<pb::ApplyResponse, Status> {
        let fleet = Fleet::parse_with_hidden(text).map_err(invalid)?;
        let mut preview = leader
            .read(|cluster| Preview::of(cluster, &fleet.with_texts_of(cluster.fleet()), now()));
        let version = self.version(&preview.before)?;
        let (before, after) = (preview.before.hidden(), fleet.hidden());
        let are_compared = before == after && fleet != after;
        let texts_differ = are_compared && fleet != preview.before;
        if texts_differ {
            preview.changes.push("change a hidden value (env, before_job or smoke_test)".into());
        }
        if !are_compared && before.has_texts() && after.has_texts() {
            let warning = "the values of env, before_job and smoke_test are hidden from viewers, \
                           and were not compared";
            preview.warnings.push(warning.into());
        }
        let answer = Preview { before, ..preview }.answer(&after, version)?;
        Ok(pb::ApplyResponse { differs: answer.differs || texts_differ, ..answer })
    }

    pub(super) async fn apply_fleet(
        &self,
        request: Request<pb::ApplyRequest>,
    ) -> Answer<pb::ApplyResponse> {
        let pb::ApplyRequest { yaml: text, dry_run, if_version } = request.get_ref();
        let mut attempt = self.attempt(&request, Role::OPERATORS, "apply".into())?;
        let (role, leader) = (attempt.who.role, attempt.leader.clone());
        let permit = |fleet: &Fleet, cluster: &Cluster| match (role != Role::Admin)
            .then(|| cluster.admins_change(fleet))
            .flatten()
        {
            Some(what) => {
                Err(Status::permission_denied(format!("only an admin may change {what}")))
            }
            None => Ok(()),
        };
        let fleet = Fleet::parse(text).map_err(invalid)?;
        let changes = leader.read(|cluster| fleet.changes(cluster.fleet()));
        attempt.action = format!("apply: {}", changes.join("; "));
        // The role is checked before any secret is opened, so that an operator cannot probe which
        // secrets exist.
        leader
            .read(|cluster| permit(&fleet, cluster))
            .map_err(|refusal| attempt.refuse(refusal))?;
        let exposed = self.check_secrets(text, &fleet)?;
        let fits = leader.check_size(Record::Fleet(fleet.clone())).await;
        fits.map_err(|error| attempt.refuse(Status::invalid_argument(error.to_string())))?;

        let authority = self.context.authority();
        let applied = leader.commit(|cluster, now| {
            permit(&fleet, cluster)?;
            // A file that changes nothing is never stale. That lets a client repeat a call whose
            // answer was lost in a failover.
            if let Some(expected) = if_version.as_ref().filter(|_| fleet != *cluster.fleet()) {
                check_version(expected, &authority.version_of(cluster.fleet()).map_err(internal)?)?;
            }
            let preview = Preview::of(cluster, &fleet, now);
            if !dry_run {
                cluster.apply_for(&attempt.who, "apply", fleet.clone(), now);
            }
            Ok(preview)
        });
        let mut preview = applied.await?.map_err(|refusal| attempt.refuse(refusal))?;
        preview.warnings.splice(..0, exposed);
        let version = self.version(if *dry_run { &preview.before } else { &fleet })?;
        Ok(preview.answer(&fleet, version)?.into())
    }

    /// Fails if a secret cannot be read. Returns a warning for each one that others can read.
    fn check_secrets(&self, text: &str, fleet: &Fleet) -> Result<Vec<String>, Status> {
        let secrets = &self.context.secrets;
        secrets.check(fleet).map_err(|(key, error)| invalid(ConfigError::at(text, key, error)))?;
        Ok(secrets.exposed(fleet).into_iter().collect())
    }

    fn version(&self, fleet: &Fleet) -> Result<String, Status> {
        self.context.authority().version_of(fleet).map_err(internal)
    }
}

/// What applying a fleet would do to the cluster as it is at one moment.
struct Preview {
    before: Fleet,
    changes: Vec<String>,
    warnings: Vec<String>,
    admins_change: Option<String>,
}

impl Preview {
    fn of(cluster: &Cluster, fleet: &Fleet, now: Time) -> Self {
        let unfit = fleet.pools.iter().filter(|pool| !cluster.fits_somewhere(pool, fleet));
        let unfit = unfit.map(|pool| {
            format!(
                "pool {} fits no node, so its jobs will wait; check its cpu, memory and selector",
                pool.name
            )
        });
        Self {
            before: cluster.fleet().clone(),
            changes: cluster.apply_summary(fleet, now),
            warnings: unfit.chain(cluster.label_warnings(fleet)).collect(),
            admins_change: cluster.admins_change(fleet),
        }
    }

    fn answer(self, after: &Fleet, version: String) -> Result<pb::ApplyResponse, Status> {
        let Self { before, changes, warnings, admins_change } = self;
        let sections = after.sections_changed(&before).map_err(internal)?.into_iter();
        let sections = sections.map(|Section { title, before, after }| pb::FleetSection {
            title,
            before,
            after,
        });
        Ok(pb::ApplyResponse {
            before: yaml(&before)?,
            after: yaml(after)?,
            warnings: [after.warnings(), warnings].concat(),
            changes,
            version,
            differs: before != *after,
            sections: sections.collect(),
            removals: after.removals(&before),
            admins_change,
        })
    }
}

fn check_version(expected: &str, version: &str) -> Result<(), Status> {
    if expected.trim().eq_ignore_ascii_case(version) {
        return Ok(());
    }
    Err(Status::aborted(format!(
        "the applied fleet has version {version}, not {}, so nothing was applied; \
         `tartfleet diff` shows what this file would change now",
        printable(expected, 40)
    )))
}

fn invalid(error: ConfigError) -> Status {
    Status::invalid_argument(error.to_string())
}

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}

pub(super) fn yaml(fleet: &Fleet) -> Result<String, Status> {
    fleet.to_yaml().map_err(internal)
}
