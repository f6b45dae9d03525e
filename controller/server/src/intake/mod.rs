//! Taking in webhooks. Each is stored before it is acknowledged.

pub mod http;
pub mod sqs;

use tartfleet_github::{Delivery, Rejected};
use tartfleet_service::now;

use crate::{controller::Shared, leader::Leader};

/// `Ok` means that the delivery is stored, or is no concern of ours.
pub async fn accept(shared: &Shared, leader: &Leader, delivery: &Delivery) -> Result<(), Rejected> {
    let fleet = leader.fleet.borrow().clone();
    let taken = match delivery.open(&fleet, &shared.secrets, now()) {
        Ok(Some(event)) => (leader.commit(|cluster, now| cluster.job_event(event, now)).await)
            .map(|()| "stored")
            .map_err(|error| Rejected::NotNow(error.to_string())),
        Ok(None) => Ok("ignored"),
        Err(rejected) => Err(rejected),
    };
    let result = match &taken {
        Ok(result) => result,
        Err(Rejected::Forged) => "forged",
        Err(Rejected::Malformed(_)) => "malformed",
        Err(Rejected::NotNow(_)) => "failed",
    };
    shared.metrics.webhooks.with_label_values(&[result]).inc();
    taken.map(drop)
}
