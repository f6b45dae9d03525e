//! An SQS queue in moto, and the forwarders that put webhooks on it.

use aws_sdk_sqs::{
    Client,
    config::{BehaviorVersion, Credentials, Region},
    types::{MessageAttributeValue, QueueAttributeName},
};
use serde_json::json;
use tartfleet_sim::github::Delivery;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::{mpsc::UnboundedReceiver, watch},
};

use crate::Moto;

pub struct Queue {
    pub url: String,
    client: Client,
    _moto: Moto,
}

impl Queue {
    pub async fn new() -> Self {
        let moto = Moto::start().await;
        let config = aws_sdk_sqs::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("testing", "testing", None, None, "test"))
            .endpoint_url(&moto.url);
        let client = Client::from_conf(config.build());
        let created = client.create_queue().queue_name("github").send().await.unwrap();
        Self { url: created.queue_url.unwrap(), client, _moto: moto }
    }

    pub async fn send(&self, body: &str, attributes: &[(&str, &str)]) {
        send(&self.client, &self.url, body, attributes).await;
    }

    /// Forwards deliveries, by turns as API Gateway does and in SNS's envelope.
    pub fn forward(&self, mut deliveries: UnboundedReceiver<Delivery>) {
        let (client, url) = (self.client.clone(), self.url.clone());
        tokio::spawn(async move {
            for enveloped in [false, true].into_iter().cycle() {
                let Some(Delivery { headers, body }) = deliveries.recv().await else { return };
                let (event, signature) =
                    (&headers["X-GitHub-Event"], &headers["X-Hub-Signature-256"]);
                if enveloped {
                    let envelope = json!({
                        "Type": "Notification",
                        "TopicArn": "arn:aws:sns:us-east-1:123456789012:github",
                        "Message": body,
                        "Signature": "AWS's own",
                        "MessageAttributes": {
                            "X-GitHub-Event": {"Type": "String", "Value": event},
                            "X-Hub-Signature-256": {"Type": "String", "Value": signature},
                        },
                    });
                    send(&client, &url, &envelope.to_string(), &[]).await;
                } else {
                    send(&client, &url, &body, &[("event", event), ("signature", signature)]).await;
                }
            }
        });
    }

    /// Another URL for the queue, which is cut off for as long as the switch is set to false.
    pub async fn behind_relay(&self) -> (String, watch::Sender<bool>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let moto = self.url.split('/').nth(2).unwrap().to_owned();
        let url = self.url.replace(&moto, &listener.local_addr().unwrap().to_string());
        let (switch, up) = watch::channel(true);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut up, mut moto) = (up.clone(), TcpStream::connect(&moto).await.unwrap());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = up.wait_for(|up| !up) => {}
                        _ = copy_bidirectional(&mut client, &mut moto) => {}
                    }
                });
            }
        });
        (url, switch)
    }

    /// Counts the messages in flight too.
    pub async fn is_empty(&self) -> bool {
        let request = self.client.get_queue_attributes().queue_url(&self.url);
        let answer = request.attribute_names(QueueAttributeName::All).send().await.unwrap();
        let counts = answer.attributes.unwrap();
        counts[&QueueAttributeName::ApproximateNumberOfMessages] == "0"
            && counts[&QueueAttributeName::ApproximateNumberOfMessagesNotVisible] == "0"
    }
}

async fn send(client: &Client, url: &str, body: &str, attributes: &[(&str, &str)]) {
    let mut request = client.send_message().queue_url(url).message_body(body);
    for (name, value) in attributes {
        let value = MessageAttributeValue::builder().data_type("String").string_value(*value);
        request = request.message_attributes(*name, value.build().unwrap());
    }
    request.send().await.unwrap();
}
