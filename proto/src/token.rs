//! Join tokens. Each holds a secret for the controller to check, and the CA to check it by.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use rustls_pki_types::{CertificateDer, TrustAnchor};
use tonic::transport::ClientTlsConfig;

use crate::{Fingerprint, credentials::CONTROLLER_NAME, pb};

const PREFIX: &str = "tartfleet_";
const SECRET_BYTES: usize = 24;

#[derive(Clone)]
pub struct JoinToken(pb::JoinToken);

#[derive(Debug, thiserror::Error)]
#[error("this is not a join token; copy the whole line that `tartfleet token create` prints")]
pub struct NotAToken;

impl JoinToken {
    pub(crate) fn generate(ca: &CertificateDer) -> anyhow::Result<Self> {
        let anchor = webpki::anchor_from_trusted_cert(ca)?;
        let mut secret = vec![0; SECRET_BYTES];
        aws_lc_rs::rand::fill(&mut secret)?;
        Ok(Self(pb::JoinToken {
            ca_subject: anchor.subject.to_vec(),
            ca_public_key: anchor.subject_public_key_info.to_vec(),
            secret,
        }))
    }

    /// What the controller stores in place of the secret.
    pub fn hash(&self) -> Fingerprint {
        Fingerprint::of(&self.0.secret)
    }

    pub(crate) fn secret(&self) -> &[u8] {
        &self.0.secret
    }

    /// Trusts only a controller of the cluster that made the token.
    pub(crate) fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().domain_name(CONTROLLER_NAME).trust_anchor(TrustAnchor {
            subject: self.0.ca_subject.clone().into(),
            subject_public_key_info: self.0.ca_public_key.clone().into(),
            name_constraints: None,
        })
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
