//! Trading a join token for a certificate.

use tartfleet_model::{NodeName, Role};
use tartfleet_proto::{
    Fingerprint,
    pb::{self, enrolment_server::Enrolment},
    wire::Wire,
};
use tonic::{Request, Status};
use tracing::info;

use super::{Answer, Api};

#[tonic::async_trait]
impl Enrolment for Api {
    async fn join(&self, request: Request<pb::JoinRequest>) -> Answer<pb::JoinResponse> {
        let (leader, request) = (self.leader()?, request.into_inner());
        let (role, name) = (Role::from_wire(request.role)?, NodeName::from_wire(request.name)?);
        let authority = &self.0.authority;
        let (certificate_pem, key) =
            authority.sign(role, &name, &request.certificate_request_pem).map_err(|error| {
                Status::invalid_argument(format!("bad certificate request: {error}"))
            })?;

        let (token, key) = (Fingerprint::of(&request.secret).to_string(), key.to_string());
        (leader.commit(|cluster, now| cluster.join(&token, role, &name, &key, now)).await?)
            .map_err(|refused| Status::permission_denied(refused.to_string()))?;
        info!(%name, %role, "joined");
        Ok(pb::JoinResponse { certificate_pem, ca_pem: authority.pem().into() }.into())
    }
}
