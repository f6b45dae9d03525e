//! Renewing, listing and revoking credentials, and reading the audit log.

use tartfleet_core::RevokeError;
use tartfleet_model::{Credential, NodeName, Role};
use tartfleet_proto::{
    pb::{self, access_server::Access},
    wire::Wire,
};
use tonic::{Request, Status};

use super::{Answer, Api, enrolment::key_in};

#[tonic::async_trait]
impl Access for Api {
    async fn renew(&self, request: Request<pb::RenewRequest>) -> Answer<pb::RenewResponse> {
        let (caller, leader) =
            self.admit(&request, &[Role::Node, Role::Scheduler, Role::Scaler])?;
        let request_pem = request.into_inner().certificate_request_pem;
        // A new key would escape the revocation of this one.
        if key_in(&request_pem)? != caller.key {
            return Err(Status::invalid_argument("a renewal has to be for the same key"));
        }
        let renewed = Credential { expires: self.next_expiry(), ..caller.credential() };
        // Not waited for, so that an outage of the store does not let certificates run out.
        (leader.update(|cluster, now| cluster.admit(&renewed, caller.issued, now)))
            .map_err(|shut_out| Status::permission_denied(shut_out.to_string()))?;
        Ok(pb::RenewResponse { certificate_pem: self.certify(&renewed, &request_pem)? }.into())
    }

    async fn list_credentials(
        &self,
        request: Request<pb::ListCredentialsRequest>,
    ) -> Answer<pb::ListCredentialsResponse> {
        let (_, leader) = self.admit(&request, Role::ADMINS)?;
        let credentials = leader.read(|cluster| cluster.credentials().map(Wire::to_wire).collect());
        Ok(pb::ListCredentialsResponse { credentials }.into())
    }

    async fn revoke(&self, request: Request<pb::RevokeRequest>) -> Answer<pb::RevokeResponse> {
        let (target, unseen) = (named(&request.get_ref().target), request.get_ref().unseen);
        let action = format!("revoke {target}{}", if unseen { " --unseen" } else { "" });
        let attempt = self.attempt(&request, Role::ADMINS, action)?;
        let revoked = attempt.commit(|cluster, now| {
            let own = &attempt.who.key;
            let revoked = if unseen {
                cluster.revoke_unseen(&NodeName::from_wire(target.into())?, own, now)
            } else {
                cluster.revoke(target, own, now)
            };
            revoked.map_err(|error| match error {
                RevokeError::Unknown(_) => Status::not_found(error.to_string()),
                RevokeError::Node(_) | RevokeError::Own => {
                    Status::failed_precondition(error.to_string())
                }
            })
        });
        Ok(pb::RevokeResponse { revoked: revoked.await?.to_wire() }.into())
    }

    async fn list_tokens(
        &self,
        request: Request<pb::ListTokensRequest>,
    ) -> Answer<pb::ListTokensResponse> {
        let (_, leader) = self.admit(&request, Role::ADMINS)?;
        let tokens = leader.read(|cluster| cluster.token_views()).to_wire();
        Ok(pb::ListTokensResponse { tokens }.into())
    }

    async fn revoke_token(
        &self,
        request: Request<pb::RevokeTokenRequest>,
    ) -> Answer<pb::RevokeTokenResponse> {
        let id = named(&request.get_ref().id);
        let attempt = self.attempt(&request, Role::ADMINS, format!("revoke token {id}"))?;
        let unknown =
            || Status::not_found("no token has that id; `tartfleet get tokens` lists them");
        attempt
            .commit(|cluster, _| cluster.revoke_token(id).then_some(()).ok_or_else(unknown))
            .await?;
        Ok(pb::RevokeTokenResponse {}.into())
    }

    async fn list_audit(
        &self,
        request: Request<pb::ListAuditRequest>,
    ) -> Answer<pb::ListAuditResponse> {
        let (_, leader) = self.admit(&request, Role::ADMINS)?;
        let entries = leader.read(|cluster| cluster.audit_log().map(Wire::to_wire).collect());
        Ok(pb::ListAuditResponse { entries }.into())
    }
}

/// No id or name is longer than a fingerprint. A token is, and must stay out of the audit log.
fn named(target: &str) -> &str {
    if target.len() <= 64 { target } else { "(too long)" }
}
