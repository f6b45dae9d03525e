//! Carries deliveries to their target: in order unless a fault says otherwise, and never again
//! after a failure.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Delivery;
use crate::github::{Fate, JobId, Shared};

/// How long GitHub gives a receiver.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a slow answer holds up the next delivery.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub enum Target {
    Url(String),
    Channel(UnboundedSender<Delivery>),
}

#[derive(Debug, Clone)]
pub struct Parcel {
    pub delivery: Delivery,
    pub target: Target,
    pub job: JobId,
    pub fate: Fate,
    pub lateness: Duration,
    /// Its position in the records.
    pub record: usize,
}

#[derive(Clone)]
pub struct Courier {
    shared: Shared,
    client: reqwest::Client,
}

impl Courier {
    pub(in crate::github) fn new(shared: Shared) -> reqwest::Result<Self> {
        // Receivers are local and plain, and loading the system's certificates is slow.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.redirect(reqwest::redirect::Policy::none()).timeout(ANSWER_TIMEOUT);
        Ok(Self { shared, client: client.build()? })
    }

    pub async fn run(self, mut parcels: UnboundedReceiver<Parcel>) {
        // Dropping a job's entry lets its overtaken event go.
        let mut overtaken = BTreeMap::<JobId, oneshot::Sender<()>>::new();
        while let Some(parcel) = parcels.recv().await {
            let earlier = overtaken.remove(&parcel.job);
            let lateness = parcel.lateness;
            match parcel.fate {
                Fate::Dropped => {}
                Fate::Delayed => self.send_after(sleep(lateness), parcel),
                Fate::Reordered if earlier.is_none() => {
                    let (release, released) = oneshot::channel();
                    overtaken.insert(parcel.job, release);
                    self.send_after(timeout(lateness, released), parcel);
                }
                Fate::Sent | Fate::Reordered => self.send_in_turn(parcel).await,
                Fate::Repeated => {
                    self.send_in_turn(parcel.clone()).await;
                    self.send_in_turn(parcel).await;
                }
            }
        }
    }

    async fn send_in_turn(&self, parcel: Parcel) {
        let _ = timeout(HEAD_START, self.shared.spawn(self.clone().send(parcel))).await;
    }

    fn send_after(&self, wait: impl Future + Send + 'static, parcel: Parcel) {
        let send = self.clone().send(parcel);
        self.shared.spawn(async move {
            wait.await;
            send.await;
        });
    }

    async fn send(self, Parcel { delivery, target, record, .. }: Parcel) {
        let answer = match target {
            Target::Channel(channel) => channel.send(delivery).ok().map(|()| 202),
            Target::Url(url) => {
                let mut request = self.client.post(url).body(delivery.body);
                for (name, value) in delivery.headers {
                    request = request.header(name, value);
                }
                request.send().await.ok().map(|response| response.status().as_u16())
            }
        };
        self.shared.change(|world| {
            if let Some(webhook) = world.records.webhooks.get_mut(record) {
                webhook.answers.push(answer);
            }
        });
    }
}
