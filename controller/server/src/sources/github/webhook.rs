//! Takes in one webhook delivery, whether it came by HTTP, from a standby or through SQS. It is
//! stored before it is acknowledged.

use tartfleet_core::Feed;
use tartfleet_github::{Delivery, Rejected};
use tartfleet_service::now;

use super::{GitHubSource, feeds};
use crate::leader::Leader;

impl GitHubSource {
    /// `Ok` means that the delivery is stored, or is no concern of ours.
    pub async fn accept_delivery(
        &self,
        leader: &Leader,
        delivery: &Delivery,
    ) -> Result<(), Rejected> {
        leader.still_leads().map_err(|error| Rejected::NotNow(error.to_string()))?;
        let fleet = leader.fleet.borrow().clone();
        let taken = match delivery.open(&fleet, &self.secrets, now()) {
            Ok(Some(event)) => (leader.commit(|cluster, now| cluster.job_event(event, now)).await)
                .map(|()| "stored")
                .map_err(|error| Rejected::NotNow(error.to_string())),
            Ok(None) => Ok("ignored"),
            Err(rejected) => Err(rejected),
        };
        match &taken {
            Ok(_) => leader.update(|cluster, now| cluster.feed_answered(&Feed::Webhooks, now)),
            // Only a delivery that carries a signature suggests that our secret is wrong.
            Err(why @ (Rejected::Forged | Rejected::Unchecked(_)))
                if delivery.signature.is_some() =>
            {
                feeds::failed(leader, &Feed::Webhooks, format!("the last was refused, as {why}"));
            }
            Err(_) => {}
        }
        let result = match &taken {
            Ok(result) => result,
            Err(Rejected::Forged) => "forged",
            Err(Rejected::Malformed(_)) => "malformed",
            Err(Rejected::Unchecked(_) | Rejected::NotNow(_)) => "failed",
        };
        self.deliveries.with_label_values(&[result]).inc();
        taken.map(drop)
    }
}
