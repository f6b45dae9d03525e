//! Webhooks that come through SQS. A message is deleted once it is stored, or known to be useless.

use std::time::Duration;

use anyhow::anyhow;
use aws_config::{
    BehaviorVersion, Region, meta::region::RegionProviderChain, timeout::TimeoutConfig,
};
use aws_sdk_sqs::{
    Client,
    types::{DeleteMessageBatchRequestEntry, Message, QueueAttributeName},
};
use futures::future::join_all;
use tartfleet_core::{Feed, backoff};
use tartfleet_github::{Delivery, Rejected};
use tartfleet_service::chain;
use tokio::time::sleep;
use tracing::{info, warn};
use url::Url;

use super::{GitHubSource, feeds};
use crate::leader::Leader;

/// These two are the most that SQS allows.
const LONG_POLL: Duration = Duration::from_secs(20);
const BATCH: i32 = 10;
/// A message that a dying leader took comes back after this, whatever the queue's own setting.
const VISIBILITY: Duration = Duration::from_secs(20);

pub async fn poll(service: &GitHubSource, leader: &Leader, queue: &Url) {
    let client = client(queue).await;
    info!(%queue, "polling for webhooks");
    let (feed, mut failures) = (Feed::Queue(queue.to_string()), 0);
    // Each receive counts towards the dead-letter queue's limit, so receive nothing while the store
    // is behind.
    while leader.stored().await.is_ok() {
        match take_batch(service, leader, &client, queue).await {
            Ok(()) => {
                leader.update(|cluster, now| cluster.feed_answered(&feed, now));
                failures = 0;
            }
            Err(error) => {
                feeds::failed(leader, &feed, error.to_string());
                failures += 1;
                sleep(backoff(failures, LONG_POLL)).await;
            }
        }
    }
}

async fn take_batch(
    service: &GitHubSource,
    leader: &Leader,
    client: &Client,
    queue: &Url,
) -> anyhow::Result<()> {
    let receive = (client.receive_message().queue_url(queue.as_str()))
        .max_number_of_messages(BATCH)
        .wait_time_seconds(LONG_POLL.as_secs() as i32)
        .visibility_timeout(VISIBILITY.as_secs() as i32)
        .message_attribute_names("All");
    let messages = receive.send().await.map_err(|error| anyhow!(chain(&error)))?.messages;
    let taken = messages.unwrap_or_default().into_iter().map(async |message| {
        let (receipt, id) = (message.receipt_handle.clone(), message.message_id.clone());
        match service.accept_delivery(leader, &delivery(message)).await {
            Ok(()) => {}
            Err(error @ Rejected::NotNow(_)) => return Err(error),
            // The message stays in the queue for another try, and does not hold up the others.
            Err(Rejected::Unchecked(_)) => return Ok(None),
            Err(rejected) => warn!(%queue, message = id, %rejected, "deleting a bad message"),
        }
        Ok(receipt)
    });

    let (mut done, mut result) = (Vec::new(), Ok(()));
    for (index, taken) in join_all(taken).await.into_iter().enumerate() {
        let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
        match taken {
            Ok(receipt) => done.extend(entry.set_receipt_handle(receipt).build()),
            Err(error) => result = Err(error.into()),
        }
    }
    if !done.is_empty() {
        // A message whose deletion fails comes again, and changes nothing.
        let delete =
            client.delete_message_batch().queue_url(queue.as_str()).set_entries(Some(done));
        delete.send().await.map_err(|error| anyhow!(chain(&error)))?;
    }
    result
}

/// Returns roughly how many messages wait in a queue. Unlike a receive, this leaves them as they
/// are.
pub async fn backlog(queue: &Url) -> anyhow::Result<String> {
    let name = QueueAttributeName::ApproximateNumberOfMessages;
    let request = client(queue).await.get_queue_attributes().queue_url(queue.as_str());
    let answer = request.attribute_names(name.clone()).send().await;
    let attributes = answer.map_err(|error| anyhow!(chain(&error)))?.attributes;
    Ok(attributes.and_then(|mut all| all.remove(&name)).unwrap_or("no".into()))
}

fn delivery(message: Message) -> Delivery {
    let attributes = message.message_attributes.unwrap_or_default().into_iter();
    let attributes = attributes.filter_map(|(name, value)| Some((name, value.string_value?)));
    Delivery::from_sqs(message.body.unwrap_or_default(), attributes.collect())
}

/// The queue's URL gives the endpoint and, in AWS's own URLs, the region.
async fn client(queue: &Url) -> Client {
    let mut host = queue.host_str().unwrap_or_default().split('.');
    let region = host.find(|label| label.starts_with("sqs")).and_then(|_| host.next());
    let region = RegionProviderChain::first_try(region.map(|name| Region::new(name.to_owned())));
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(LONG_POLL + LONG_POLL / 2);
    let config = aws_config::defaults(BehaviorVersion::latest())
        .region(region.or_default_provider().or_else("us-east-1"))
        .endpoint_url(queue.origin().ascii_serialization())
        .timeout_config(timeouts.build());
    Client::new(&config.load().await)
}
