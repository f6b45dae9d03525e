//! Join tokens. Each holds a secret for the controller to check, and the CA to check it by.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;

use crate::{CaPin, Fingerprint, pb};

const PREFIX: &str = "tartfleet_";
const SECRET_BYTES: usize = 24;

#[derive(Clone)]
pub struct JoinToken(pb::JoinToken);

#[derive(Debug, thiserror::Error)]
#[error("this is not a join token; copy the whole line that `tartfleet token create` prints")]
pub struct NotAToken;

impl JoinToken {
    pub(crate) fn generate(CaPin(ca): CaPin) -> anyhow::Result<Self> {
        let mut secret = vec![0; SECRET_BYTES];
        aws_lc_rs::rand::fill(&mut secret)?;
        let (ca_subject, ca_public_key, next_ca) =
            (ca.subject, ca.public_key, ca.next.map(|pin| *pin));
        Ok(Self(pb::JoinToken { ca_subject, ca_public_key, secret, next_ca }))
    }

    /// What the controller stores in place of the secret.
    pub fn hash(&self) -> Fingerprint {
        Fingerprint::of(&self.0.secret)
    }

    pub(crate) fn secret(&self) -> &[u8] {
        &self.0.secret
    }

    pub(crate) fn pin(&self) -> CaPin {
        let (subject, public_key) = (self.0.ca_subject.clone(), self.0.ca_public_key.clone());
        CaPin(pb::CaPin { subject, public_key, next: self.0.next_ca.clone().map(Box::new) })
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.0.encode_to_vec()))
    }
}

impl FromStr for JoinToken {
    type Err = NotAToken;

    fn from_str(text: &str) -> Result<Self, NotAToken> {
        let encoded = text.trim().strip_prefix(PREFIX).ok_or(NotAToken)?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| NotAToken)?;
        let token = pb::JoinToken::decode(&*bytes).map_err(|_| NotAToken)?;
        if token.secret.len() == SECRET_BYTES { Ok(Self(token)) } else { Err(NotAToken) }
    }
}
