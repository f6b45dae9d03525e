//! Authorises calls. A person can change something only through an [`Attempt`], which leaves an
//! entry in the audit log.

use std::sync::Arc;

use tartfleet_core::Cluster;
use tartfleet_model::access::{Credential, Role};
use tartfleet_model::base::Time;
use tartfleet_proto::Identity;
use tonic::{Request, Status};

use super::Api;
use crate::leader::Leader;

/// A change that a person has asked for, and has the role to make.
pub struct Attempt {
    pub who: Credential,
    pub leader: Arc<Leader>,
    /// The action in the words of the audit log.
    pub action: String,
}

pub fn identify<T>(request: &Request<T>) -> Result<Identity, Status> {
    let identity = request.peer_certs().and_then(|chain| Identity::of(chain.first()?));
    identity.ok_or_else(|| Status::unauthenticated("this call needs a client certificate"))
}

impl Api {
    /// Admits a caller that has one of `roles` and is not locked out, if this controller is leading.
    pub(super) fn admit<T>(
        &self,
        request: &Request<T>,
        roles: &[Role],
    ) -> Result<(Identity, Arc<Leader>), Status> {
        let caller = identify(request)?;
        if !roles.contains(&caller.role) {
            let needed = Vec::from_iter(roles.iter().map(Role::to_string)).join(" or ");
            let message = format!("the {} role may not do this; it takes {needed}", caller.role);
            return Err(Status::permission_denied(message));
        }
        let leader = self.leader()?;
        // A connection that was opened before a CA rotation ended may still carry a retired
        // certificate.
        if !self.context.authority().generations().contains(&caller.ca_generation)
            && !self.context.settings.inner_keys.contains(&caller.key.to_string())
        {
            let why = "the CA of these credentials has been retired; join again with a new token";
            return Err(Status::permission_denied(why));
        }
        // A controller holds the CA's key, so locking it out would achieve nothing.
        if caller.role != Role::Controller {
            (leader.update(|cluster, now| cluster.admit(&caller.credential(), caller.issued, now)))
                .map_err(|shut_out| Status::permission_denied(shut_out.to_string()))?;
        }
        Ok((caller, leader))
    }

    /// Like `admit`, for a call that changes something.
    pub(super) fn attempt<T>(
        &self,
        request: &Request<T>,
        roles: &[Role],
        action: String,
    ) -> Result<Attempt, Status> {
        let who = identify(request)?.credential();
        let attempt = Attempt { who, leader: self.leader()?, action };
        match self.admit(request, roles) {
            Ok(_) => Ok(attempt),
            Err(refusal) if attempt.who.role.is_person() => Err(attempt.refuse(refusal)),
            Err(refusal) => Err(refusal),
        }
    }

    /// Fails with `UNAVAILABLE` on a standby, which sends the client on to the next controller.
    pub(super) fn leader(&self) -> Result<Arc<Leader>, Status> {
        let leader = self.context.leading.borrow().clone().map_err(Status::unavailable)?;
        leader.still_leads()?;
        Ok(leader)
    }
}

impl Attempt {
    /// Stores a change together with its audit entry. `change` must change nothing if it fails.
    pub async fn commit<T>(
        &self,
        change: impl FnOnce(&mut Cluster, Time) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let audited = |cluster: &mut Cluster, now| {
            let result = change(cluster, now);
            cluster.audit(&self.who, &self.action, result.as_ref().err().map(Status::message), now);
            result
        };
        self.leader.commit(audited).await?
    }

    /// Stores the audit entry of an action that changes nothing in the cluster.
    pub async fn audit(&self) -> Result<(), Status> {
        self.commit(|_, _| Ok(())).await
    }

    /// Audits a refusal without waiting for the store, and returns it.
    pub fn refuse(&self, refusal: Status) -> Status {
        if !self.leader.has_backlog() {
            let why = Some(refusal.message());
            self.leader.update(|cluster, now| cluster.audit(&self.who, &self.action, why, now));
        }
        refusal
    }
}
