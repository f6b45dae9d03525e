//! The calls of the scheduler and scaler roles.

use tartfleet_model::base::Time;
use tartfleet_model::fleet::NodeGroup;
use tartfleet_model::host::{HostInventory, Intent, ScalingPlan};
use tartfleet_model::job::PastJob;
use tartfleet_model::placement::Proposal;
use tartfleet_service::now;
use tonic::Streaming;

use super::{Client, Error};
use crate::{
    Term,
    pb::{self, planning_client::PlanningClient},
    wire::Wire,
};

/// The controller's answer to a batch of proposals.
#[derive(Clone, Copy, Debug)]
pub struct Proposed {
    /// A mirror at this revision shows the outcome.
    pub revision: u64,
    pub refused: u32,
}

/// The controller's answer to a batch of intents.
#[derive(Clone, Debug)]
pub struct Intended {
    pub revision: u64,
    pub refused: u32,
    /// The node groups and hosts as they are stored, after the intents that were accepted.
    pub inventory: HostInventory,
    /// When the answer was sent, by the controller's clock. Release 0.1.0 gives none.
    pub sent: Option<Time>,
}

impl Client {
    pub(crate) async fn watch(&self) -> Result<Streaming<pb::WatchEvent>, Error> {
        self.call(async |channel| {
            let client = PlanningClient::new(channel);
            client
                .max_decoding_message_size(super::MAX_ANSWER_BYTES)
                .watch(pb::WatchRequest {})
                .await
        })
        .await
    }

    pub async fn propose(&self, term: Term, proposals: &[Proposal]) -> Result<Proposed, Error> {
        let call = async |channel| {
            let proposals = proposals.iter().map(Wire::to_wire).collect();
            PlanningClient::new(channel)
                .propose(pb::ProposeRequest { term: term.0, proposals })
                .await
        };
        let pb::ProposeResponse { revision, refused } = self.call(call).await?;
        Ok(Proposed { revision, refused })
    }

    /// A page of the ledger, and the cursor for the next. The first is 0, and the last page is empty.
    pub async fn past_jobs(&self, cursor: u64) -> Result<(Vec<PastJob>, u64), Error> {
        let call = async |channel| {
            PlanningClient::new(channel).list_past_jobs(pb::LedgerRequest { cursor }).await
        };
        let pb::ListPastJobsResponse { jobs, cursor } = self.call(call).await?;
        Ok((Wire::from_wire(jobs)?, cursor))
    }

    pub async fn node_groups(&self) -> Result<Vec<NodeGroup>, Error> {
        let call = async |channel| {
            PlanningClient::new(channel).list_node_groups(pb::ListNodeGroupsRequest {}).await
        };
        Ok(Wire::from_wire(self.call(call).await?.node_groups)?)
    }

    pub async fn intend(
        &self,
        term: Term,
        intents: &[Intent],
        plan: Option<&ScalingPlan>,
    ) -> Result<Intended, Error> {
        let call = async |channel| {
            let (intents, plan) =
                (intents.iter().map(Wire::to_wire).collect(), plan.map(Wire::to_wire));
            PlanningClient::new(channel)
                .max_decoding_message_size(super::MAX_ANSWER_BYTES)
                .intend(pb::IntendRequest { term: term.0, intents, plan, sent: now().to_wire() })
                .await
        };
        let pb::IntendResponse { revision, refused, estate, sent } = self.call(call).await?;
        Ok(Intended {
            revision,
            refused,
            inventory: Wire::from_wire(estate)?,
            sent: Wire::from_wire(sent)?,
        })
    }
}
