//! Takes the webhook deliveries that a standby passes on to the leader.

use tartfleet_github::{Delivery, Rejected};
use tartfleet_model::access::Role;
use tartfleet_proto::pb::{self, peers_server::Peers};
use tonic::{Request, Status};

use crate::api::{Answer, Api};

#[tonic::async_trait]
impl Peers for Api {
    async fn deliver(&self, request: Request<pb::DeliverRequest>) -> Answer<pb::DeliverResponse> {
        let (_, leader) = self.admit(&request, &[Role::Controller])?;
        let pb::DeliverRequest { body, event, signature } = request.into_inner();
        let delivery = Delivery { body, event, signature };
        match self.context.sources.github.accept_delivery(&leader, &delivery).await {
            Ok(()) => Ok(pb::DeliverResponse {}.into()),
            Err(Rejected::Forged) => Err(Status::unauthenticated("forged")),
            Err(Rejected::Malformed(why)) => Err(Status::invalid_argument(why)),
            Err(Rejected::Unchecked(why)) => Err(Status::failed_precondition(why)),
            Err(Rejected::NotNow(why)) => Err(Status::unavailable(why)),
        }
    }
}
