//! The CA's public key, by which a newcomer knows the cluster's controllers. It is no secret.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use rustls_pki_types::TrustAnchor;
use tonic::transport::ClientTlsConfig;

use crate::{
    Fingerprint,
    credentials::{CONTROLLER_NAME, der},
    pb,
};

const PREFIX: &str = "tartfleet-ca_";

#[derive(Clone, Debug, PartialEq)]
pub struct CaPin(pub(crate) pb::CaPin);

#[derive(Debug, thiserror::Error)]
#[error("this is not a CA pin; copy the whole line that `tartfleet token ca` prints")]
pub struct NotAPin;

impl CaPin {
    pub(crate) fn of(ca_pem: &str) -> anyhow::Result<Self> {
        let ca = der(ca_pem)?;
        let anchor = webpki::anchor_from_trusted_cert(&ca)?;
        let public_key = anchor.subject_public_key_info.to_vec();
        Ok(Self(pb::CaPin { subject: anchor.subject.to_vec(), public_key }))
    }

    /// Of the CA's key.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0.public_key)
    }

    /// Trusts only a controller of this CA's cluster.
    pub(crate) fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().domain_name(CONTROLLER_NAME).trust_anchor(TrustAnchor {
            subject: self.0.subject.clone().into(),
            subject_public_key_info: self.0.public_key.clone().into(),
            name_constraints: None,
        })
    }
}

impl fmt::Display for CaPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.0.encode_to_vec()))
    }
}

impl FromStr for CaPin {
    type Err = NotAPin;

    fn from_str(text: &str) -> Result<Self, NotAPin> {
        let encoded = text.trim().strip_prefix(PREFIX).ok_or(NotAPin)?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| NotAPin)?;
        let pin = pb::CaPin::decode(&*bytes).map_err(|_| NotAPin)?;
        if pin.public_key.is_empty() { Err(NotAPin) } else { Ok(Self(pin)) }
    }
}
