//! The call behind `tartfleet reboot`.

use tartfleet_model::base::NodeName;
use tartfleet_model::node::RebootView;

use super::{Client, Error};
use crate::{
    pb::{self, reboots_client::RebootsClient},
    wire::Wire,
};

impl Client {
    /// Returns each node's reboot, in the order of `nodes`.
    pub async fn reboot(
        &self,
        nodes: &[NodeName],
        max_unavailable: u32,
        reason: Option<String>,
    ) -> Result<Vec<RebootView>, Error> {
        let nodes = nodes.iter().map(NodeName::to_string).collect();
        let request = pb::RebootNodesRequest { nodes, max_unavailable, reason };
        let call = async |channel| RebootsClient::new(channel).reboot_nodes(request.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?.reboots)?)
    }
}
