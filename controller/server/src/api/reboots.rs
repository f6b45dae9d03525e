//! The call behind `reboot`.

use tartfleet_core::{RebootError, RebootRequest};
use tartfleet_model::access::Role;
use tartfleet_model::base::printable;
use tartfleet_proto::{
    pb::{self, reboots_server::Reboots},
    wire::Wire,
};
use tonic::{Request, Status};

use super::{Answer, Api};

const MAX_REASON_CHARS: usize = 200;

#[tonic::async_trait]
impl Reboots for Api {
    async fn reboot_nodes(
        &self,
        request: Request<pb::RebootNodesRequest>,
    ) -> Answer<pb::RebootNodesResponse> {
        let pb::RebootNodesRequest { nodes, max_unavailable, reason } = request.get_ref().clone();
        let reason = reason.map(|reason| printable(reason.trim(), MAX_REASON_CHARS));
        let reason = reason.filter(|reason| !reason.is_empty());
        let why = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let action = format!("reboot {}{why}", nodes.join(" "));
        let attempt = self.attempt(&request, Role::OPERATORS, action)?;
        let reboots = attempt.commit(|cluster, now| {
            let (nodes, by) = (Wire::from_wire(nodes)?, attempt.who.name.clone());
            let request = RebootRequest { nodes, max_unavailable, by, reason };
            cluster.request_reboots(&request, now).map_err(|error| match error {
                RebootError::NoNodes => Status::invalid_argument(error.to_string()),
                RebootError::Node(_) => Status::not_found(error.to_string()),
                RebootError::Refused(_) => Status::failed_precondition(error.to_string()),
            })?;
            Ok(Vec::from_iter(request.nodes.iter().filter_map(|name| cluster.reboot_view(name))))
        });
        Ok(pb::RebootNodesResponse { reboots: reboots.await?.to_wire() }.into())
    }
}
