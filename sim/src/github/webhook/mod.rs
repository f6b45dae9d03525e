//! `workflow_job` deliveries: their payload, headers and signature.
//!
//! `courier` carries them to their target.

mod courier;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use aws_lc_rs::hmac;
use serde_json::{Value, json};

pub(super) use self::courier::{Courier, Parcel, Target};
use super::Job;
use super::world::Repository;

/// A hook's settings. It covers every repository.
#[derive(Debug, Clone, Default)]
pub struct Hook {
    /// Without one, deliveries are unsigned.
    pub secret: Option<String>,
    pub encoding: Encoding,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Encoding {
    #[default]
    Json,
    /// A form with the JSON in its `payload` field
    Form,
}

/// One `POST`, as GitHub would make it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// Named as GitHub spells them, such as `X-Hub-Signature-256`.
    pub headers: BTreeMap<&'static str, String>,
    pub body: String,
}

impl Hook {
    /// A hook that sends signed JSON.
    pub fn signed(secret: impl Into<String>) -> Self {
        Self { secret: Some(secret.into()), encoding: Encoding::Json }
    }

    #[must_use]
    pub fn as_form(self) -> Self {
        Self { encoding: Encoding::Form, ..self }
    }

    pub(super) fn deliver(
        &self,
        job: &Job,
        repository: &Repository,
        guid: &str,
        url: &str,
    ) -> Delivery {
        let json = payload(job, repository, url).to_string();
        let (content_type, body) = match self.encoding {
            Encoding::Json => ("application/json", json),
            Encoding::Form => {
                let mut form = form_urlencoded::Serializer::new(String::new());
                ("application/x-www-form-urlencoded", form.append_pair("payload", &json).finish())
            }
        };
        let mut headers: BTreeMap<_, _> = [
            ("Content-Type", content_type),
            ("User-Agent", "GitHub-Hookshot/stand-in"),
            ("X-GitHub-Event", "workflow_job"),
            ("X-GitHub-Delivery", guid),
            ("X-GitHub-Hook-ID", "1"),
            ("X-GitHub-Hook-Installation-Target-ID", "1"),
            ("X-GitHub-Hook-Installation-Target-Type", "organization"),
        ]
        .map(|(name, value)| (name, value.to_owned()))
        .into();
        if let Some(secret) = &self.secret {
            headers.insert("X-Hub-Signature-256", signature(secret, &body));
        }
        Delivery { headers, body }
    }
}

fn signature(secret: &str, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())))
}

fn payload(job: &Job, repository: &Repository, url: &str) -> Value {
    let (owner, _) = repository.name.split_once('/').unwrap_or_default();
    json!({
        "action": job.state,
        "workflow_job": job.to_wire(url),
        "repository": describe_repository(repository, url),
        "organization": {"login": owner, "id": id_of(owner)},
        "sender": {"login": "octocat", "id": 1, "type": "User"},
    })
}

pub(super) fn describe_repository(repository: &Repository, url: &str) -> Value {
    let full_name = &repository.name;
    let (owner, name) = full_name.split_once('/').unwrap_or_default();
    json!({
        "id": repository.id,
        "name": name,
        "full_name": full_name,
        "private": !repository.is_public,
        "owner": {"login": owner, "id": id_of(owner), "type": "Organization"},
        "html_url": format!("{url}/{full_name}"),
        "url": format!("{url}/api/v3/repos/{full_name}"),
        // Catches a receiver that mangles the bytes or decodes a form badly.
        "description": "Café ☕ <b>&</b> 100% + more",
        "archived": false,
        "default_branch": repository.default_branch,
    })
}

fn id_of(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.to_ascii_lowercase().hash(&mut hasher);
    hasher.finish() >> 28
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_signature_matches_githubs_published_example() {
        assert_eq!(
            super::signature("It's a Secret to Everybody", "Hello, World!"),
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
        );
    }
}
