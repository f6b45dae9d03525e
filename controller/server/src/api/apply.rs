//! Applying a `fleet.yaml`, as far as the caller's role allows.

use tartfleet_model::{
    Fleet, Role,
    fleet::{Mistake, Overlap},
};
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
        let permit = |fleet: &Fleet, before: &Fleet| match fleet.admins_change(before) {
            Some(what) if role != Role::Admin => {
                Err(Status::permission_denied(format!("only an admin may change {what}")))
            }
            _ => Ok(()),
        };
        let invalid = |mistake: Mistake| Status::invalid_argument(mistake.to_string());
        let fleet = Fleet::parse(text).map_err(invalid)?;
        let seen = leader.fleet.borrow().clone();
        attempt.action = format!("apply: {}", fleet.changes(&seen).join("; "));
        // Before any secret is opened, so that an operator cannot learn which there are.
        permit(&fleet, &seen).map_err(|refusal| attempt.refuse(refusal))?;
        self.0.read_fleet(text).map_err(invalid)?;

        let mut warnings = Vec::from_iter(self.0.exposed_secrets(&fleet));
        warnings.extend(fleet.overlaps().iter().map(Overlap::warning));
        let after = yaml(&fleet)?;
        let applied = leader.commit(|cluster, now| {
            let before = cluster.fleet().clone();
            permit(&fleet, &before)?;
            let unfit = fleet.pools.iter().filter(|pool| !cluster.fits_somewhere(pool, &fleet));
            warnings.extend(unfit.map(|pool| {
                format!("pool {} fits no node, so its jobs will wait; check its cpu, memory and selector", pool.name)
            }));
            warnings.extend(cluster.label_warnings(&fleet));
            if !dry_run && fleet != before {
                let action = format!("apply: {}", fleet.changes(&before).join("; "));
                cluster.audit(&attempt.who, &action, None, now);
                cluster.apply(fleet, now);
            }
            Ok(before)
        });
        let before = applied.await?.map_err(|refusal| attempt.refuse(refusal))?;
        Ok(pb::ApplyResponse { before: yaml(&before)?, after, warnings }.into())
    }
}

pub(super) fn yaml(fleet: &Fleet) -> Result<String, Status> {
    fleet.to_yaml().map_err(|error| Status::internal(error.to_string()))
}
