//! Applying a `fleet.yaml`, as far as the caller's role allows.

use tartfleet_core::{Cluster, Record};
use tartfleet_model::access::Role;
use tartfleet_model::fleet::{ConfigError, Fleet};
use tartfleet_proto::pb;
use tonic::{Request, Status};

use super::{Answer, Api};

impl Api {
    pub(super) async fn apply_fleet(
        &self,
        request: Request<pb::ApplyRequest>,
    ) -> Answer<pb::ApplyResponse> {
        let pb::ApplyRequest { yaml: text, dry_run } = request.get_ref();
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
        let invalid = |error: ConfigError| Status::invalid_argument(error.to_string());
        let fleet = Fleet::parse(text).map_err(invalid)?;
        let seen = leader.fleet.borrow().clone();
        attempt.action = format!("apply: {}", fleet.changes(&seen).join("; "));
        // The role is checked before any secret is opened, so that an operator cannot probe which
        // secrets exist.
        leader
            .read(|cluster| permit(&fleet, cluster))
            .map_err(|refusal| attempt.refuse(refusal))?;
        self.context
            .secrets
            .check(&fleet)
            .map_err(|(key, error)| invalid(ConfigError::at(text, key, error)))?;
        let fits = leader.check_size(Record::Fleet(fleet.clone())).await;
        fits.map_err(|error| attempt.refuse(Status::invalid_argument(error.to_string())))?;

        let mut warnings = Vec::from_iter(self.context.secrets.exposed(&fleet));
        warnings.extend(fleet.warnings());
        let after = yaml(&fleet)?;
        let applied = leader.commit(|cluster, now| {
            permit(&fleet, cluster)?;
            let unfit = fleet.pools.iter().filter(|pool| !cluster.fits_somewhere(pool, &fleet));
            warnings.extend(unfit.map(|pool| {
                format!("pool {} fits no node, so its jobs will wait; check its cpu, memory and selector", pool.name)
            }));
            warnings.extend(cluster.label_warnings(&fleet));
            let (before, changes) = (cluster.fleet().clone(), cluster.apply_summary(&fleet, now));
            if !dry_run {
                cluster.apply_for(&attempt.who, "apply", fleet, now);
            }
            Ok((before, changes))
        });
        let (before, changes) = applied.await?.map_err(|refusal| attempt.refuse(refusal))?;
        Ok(pb::ApplyResponse { before: yaml(&before)?, after, warnings, changes }.into())
    }
}

pub(super) fn yaml(fleet: &Fleet) -> Result<String, Status> {
    fleet.to_yaml().map_err(|error| Status::internal(error.to_string()))
}
