//! The calls of the scheduler and scaler roles.

use tartfleet_model::Binding;
use tonic::Streaming;

use super::{Client, Error};
use crate::{
    Term,
    pb::{self, planning_client::PlanningClient},
    wire::Wire,
};

/// The controller's answer to a batch of bindings.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// A mirror at this revision shows the outcome.
    pub revision: u64,
    pub refused: u32,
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

    pub async fn bind(&self, term: Term, bindings: &[Binding]) -> Result<Bound, Error> {
        let call = async |channel| {
            let bindings = bindings.iter().map(Wire::to_wire).collect();
            PlanningClient::new(channel).bind(pb::BindRequest { term: term.0, bindings }).await
        };
        let pb::BindResponse { revision, refused } = self.call(call).await?;
        Ok(Bound { revision, refused })
    }
}
