//! A `github` block: where runners register, and with what credentials.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::GitHubUrl;
use crate::base::SecretFile;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GitHub {
    pub url: GitHubUrl,
    /// There is exactly one of this and `app`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_file: Option<SecretFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<App>,
    /// Certificates to trust beside the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<SecretFile>,
    /// Left out, the controller's `HTTPS_PROXY` applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub proxy: Option<Url>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret_file: Option<SecretFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub sqs_queue_url: Option<Url>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct App {
    /// The App's id or its client id.
    #[serde(deserialize_with = "number_or_text")]
    #[schemars(with = "crate::fleet::schema::Text")]
    pub id: String,
    pub key_file: SecretFile,
}

fn number_or_text<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "write the App's id, as in 123, or its client id")]
    enum Id {
        Number(u64),
        Text(String),
    }
    Ok(match Id::deserialize(input)? {
        Id::Number(number) => number.to_string(),
        Id::Text(text) => text.trim().into(),
    })
}

impl GitHub {
    /// A block with only its `url`, and so no credentials yet.
    pub fn at(url: GitHubUrl) -> Self {
        Self {
            url,
            token_file: None,
            app: None,
            ca_file: None,
            proxy: None,
            webhook_secret_file: None,
            sqs_queue_url: None,
        }
    }

    /// Each file that the block names, with the key that names it.
    pub fn secret_files(&self) -> impl Iterator<Item = (&str, &SecretFile)> {
        let files = [
            ("token_file", self.token_file.as_ref()),
            ("app.key_file", self.app.as_ref().map(|app| &app.key_file)),
            ("ca_file", self.ca_file.as_ref()),
            ("webhook_secret_file", self.webhook_secret_file.as_ref()),
        ];
        files.into_iter().filter_map(|(key, file)| Some((key, file?)))
    }
}
