//! One webhook delivery, by whichever road it came: is it GitHub's, and what does it say?

use std::borrow::Cow;

use aws_lc_rs::hmac;
use serde::Deserialize;
use tartfleet_model::base::Time;
use tartfleet_model::fleet::Fleet;
use tartfleet_model::github::GitHub;
use tartfleet_model::job::{JobEvent, JobState};
use tartfleet_service::{SecretError, Secrets};

use crate::job::{self, WorkflowJob};

/// A job's event is about 10 KB.
pub const MAX_DELIVERY_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    /// The bytes that GitHub signed: JSON, or a form with the JSON in `payload`.
    pub body: Vec<u8>,
    /// `X-GitHub-Event`; `None` if a forwarder dropped it.
    pub event: Option<String>,
    /// `X-Hub-Signature-256`.
    pub signature: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    #[error("the signature is missing, or matches no webhook_secret_file")]
    Forged,
    #[error("this is not a GitHub event: {0}")]
    Malformed(String),
    /// The delivery may be good. As with `NotNow`, the fault is ours.
    #[error("its signature cannot be checked: {0}")]
    Unchecked(String),
    #[error("it cannot be taken now: {0}")]
    NotNow(String),
}

#[derive(Deserialize)]
struct Payload {
    action: Option<String>,
    workflow_job: Option<WorkflowJob>,
    repository: Option<Repository>,
    enterprise: Option<Enterprise>,
}

#[derive(Deserialize)]
struct Repository {
    full_name: String,
}

#[derive(Deserialize)]
struct Enterprise {
    slug: Option<String>,
}

impl Delivery {
    /// Checks the signature, and only then reads the body. `None` is for a true event that is no
    /// concern of ours: not about a job, or from outside the scope whose secret signed it.
    pub fn open(
        &self,
        fleet: &Fleet,
        secrets: &Secrets,
        now: Time,
    ) -> Result<Option<JobEvent>, Rejected> {
        let signers = self.signers(fleet, secrets)?;
        if self.event.as_deref().is_some_and(|event| event != "workflow_job") {
            return Ok(None);
        }
        let payload: Payload = serde_json::from_slice(&self.json())
            .map_err(|error| Rejected::Malformed(error.to_string()))?;
        if self.event.is_none() && payload.workflow_job.is_none() {
            return Ok(None);
        }
        let (Some(action), Some(job), Some(Repository { full_name })) =
            (payload.action, payload.workflow_job, payload.repository)
        else {
            return Err(Rejected::Malformed("it needs action, workflow_job and repository".into()));
        };
        let enterprise = payload.enterprise.and_then(|enterprise| enterprise.slug);
        let signer =
            signers.iter().find(|github| github.url.covers(&full_name, enterprise.as_deref()));
        let state = job::state(&action).zip(job.state()).map(|(action, status)| {
            // It is queued only if both say so, and has started if either does.
            match action.max(status) {
                JobState::Unapproved | JobState::Queued => action.min(status),
                started => started,
            }
        });
        Ok(signer.zip(state).map(|(signer, state)| {
            let origin = signer.url.origin();
            let job = job.into_job(state, origin, &full_name, now);
            JobEvent { job, origin: origin.into(), enterprise }
        }))
    }

    /// The `github` blocks whose secret made the signature.
    fn signers<'a>(
        &self,
        fleet: &'a Fleet,
        secrets: &Secrets,
    ) -> Result<Vec<&'a GitHub>, Rejected> {
        let tag = self
            .signature
            .as_deref()
            .and_then(|signature| signature.trim().strip_prefix("sha256="));
        let tag = tag.and_then(|tag| hex::decode(tag).ok()).ok_or(Rejected::Forged)?;
        if fleet.githubs().is_empty() {
            return Err(Rejected::Unchecked("no fleet has been applied".into()));
        }
        let (mut signers, mut unreadable) = (Vec::new(), None::<SecretError>);
        for github in fleet.githubs() {
            match github.webhook_secret_file.as_ref().map(|file| secrets.read(file)) {
                Some(Ok(secret)) => {
                    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
                    signers.extend(hmac::verify(&key, &self.body, &tag).ok().map(|()| github));
                }
                Some(Err(error)) => unreadable = Some(error),
                None => {}
            }
        }
        match unreadable {
            _ if !signers.is_empty() => Ok(signers),
            Some(error) => Err(Rejected::Unchecked(error.to_string())),
            None => Err(Rejected::Forged),
        }
    }

    /// Returns the JSON of the body. A form is recognised by its content, as forwarders may drop
    /// the content type.
    fn json(&self) -> Cow<'_, [u8]> {
        match self.body.starts_with(b"payload=").then(|| form_urlencoded::parse(&self.body).next())
        {
            Some(Some((_, json))) => json.into_owned().into_bytes().into(),
            _ => self.body.as_slice().into(),
        }
    }
}
