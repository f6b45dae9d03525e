//! The calls behind `label`, `maintain` and `cancel`.

use tartfleet_model::base::{Checksum, NodeName};
use tartfleet_model::operations::{LabelChange, MaintenanceProgress, MaintenanceStep};
use tartfleet_model::runner::Runner;

use super::{Client, Error};
use crate::{
    pb::{self, operations_client::OperationsClient},
    wire::Wire,
};

impl Client {
    /// Returns the nodes that were not labelled so already.
    pub async fn label(
        &self,
        nodes: &[NodeName],
        changes: &[LabelChange],
        overwrite: bool,
    ) -> Result<Vec<NodeName>, Error> {
        let (nodes, changes) = (nodes.to_vec().to_wire(), changes.to_vec().to_wire());
        let request = pb::LabelNodesRequest { nodes, changes, overwrite };
        let call =
            async |channel| OperationsClient::new(channel).label_nodes(request.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?.changed)?)
    }

    /// Returns the nodes that the run has finished already.
    pub async fn begin_maintenance(
        &self,
        run: &Checksum,
        nodes: &[NodeName],
        restart: bool,
    ) -> Result<Vec<NodeName>, Error> {
        let (run, nodes) = (run.to_wire(), nodes.to_vec().to_wire());
        let request = pb::BeginMaintenanceRequest { run, nodes, restart };
        let call =
            async |channel| OperationsClient::new(channel).begin_maintenance(request.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?.finished)?)
    }

    pub async fn advance_maintenance(
        &self,
        step: &MaintenanceStep,
    ) -> Result<Vec<MaintenanceProgress>, Error> {
        let step: pb::MaintenanceStep = step.to_wire();
        let call =
            async |channel| OperationsClient::new(channel).advance_maintenance(step.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?.nodes)?)
    }

    /// `target` is a runner's name or a job. Returns the runner that is being stopped.
    pub async fn cancel(&self, target: &str, reason: Option<String>) -> Result<Runner, Error> {
        let request = pb::CancelJobRequest { target: target.into(), reason };
        let call = async |channel| OperationsClient::new(channel).cancel_job(request.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?.runner)?)
    }
}
