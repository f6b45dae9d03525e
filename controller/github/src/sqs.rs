//! The shapes in which forwarders put a webhook on an SQS queue.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Delivery;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SnsEnvelope {
    #[serde(rename = "TopicArn")]
    _topic: String,
    message: String,
    #[serde(default)]
    message_attributes: BTreeMap<String, SnsAttribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SnsAttribute {
    value: String,
}

impl Delivery {
    /// Takes a message's body and its string attributes, with or without an SNS envelope.
    pub fn from_sqs(body: String, attributes: BTreeMap<String, String>) -> Self {
        let (body, attributes) = match serde_json::from_str::<SnsEnvelope>(&body) {
            Ok(sns) => {
                let attributes = sns.message_attributes.into_iter();
                (sns.message, attributes.map(|(name, attribute)| (name, attribute.value)).collect())
            }
            Err(_) => (body, attributes),
        };
        // Whoever deploys the forwarder names the attributes.
        let event = attributes.iter().find(|(name, _)| name.to_lowercase().ends_with("event"));
        Self {
            event: event.map(|(_, event)| event.clone()),
            signature: attributes.values().find(|value| value.starts_with("sha256=")).cloned(),
            body: body.into_bytes(),
        }
    }
}
