//! The tokens that the stand-in has issued, and what each is good for.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::guid;
use crate::github::{ScaleSetId, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TokenKind {
    Installation,
    Registration,
    Admin,
    Queue,
    Download,
}

#[derive(Debug, Clone)]
pub enum Grant {
    /// The App's access to this owner.
    Installation(String),
    Registration(Scope),
    Admin(Scope),
    Queue {
        set: ScaleSetId,
        session: String,
    },
    Download,
}

#[derive(Default)]
pub struct Tokens(HashMap<String, (Grant, Timestamp)>);

impl Tokens {
    /// A new token, and when it expires.
    pub fn issue(&mut self, grant: Grant, lifetime: Duration) -> (String, Timestamp) {
        // Rounded up, so that the second which the token names is exact.
        let end = Timestamp::now().checked_add(lifetime).map(|end| end.as_second() + 1);
        let expires = end.and_then(Timestamp::from_second).unwrap_or(Timestamp::MAX);
        let token = match grant {
            Grant::Installation(_) => format!("ghs_1_{}", jwt(expires)),
            Grant::Registration(_) => guid().replace('-', "").to_uppercase(),
            Grant::Admin(_) | Grant::Download | Grant::Queue { .. } => jwt(expires),
        };
        self.0.insert(token.clone(), (grant, expires));
        (token, expires)
    }

    /// `None` unless the token is in force.
    pub fn grant(&self, token: &str) -> Option<&Grant> {
        self.0.get(token).filter(|(_, expires)| Timestamp::now() < *expires).map(|(grant, _)| grant)
    }

    pub fn is_revoked(&self, token: &str) -> bool {
        !self.0.contains_key(token)
    }

    pub fn of_kind(&self, kind: TokenKind) -> Vec<String> {
        let tokens = self.0.iter().filter(|(_, (grant, _))| grant.kind() == kind);
        tokens.map(|(token, _)| token.clone()).collect()
    }

    pub fn revoke(&mut self, kind: TokenKind) {
        self.0.retain(|_, (grant, _)| grant.kind() != kind);
    }
}

impl Grant {
    fn kind(&self) -> TokenKind {
        match self {
            Self::Installation(_) => TokenKind::Installation,
            Self::Registration(_) => TokenKind::Registration,
            Self::Admin(_) => TokenKind::Admin,
            Self::Queue { .. } => TokenKind::Queue,
            Self::Download => TokenKind::Download,
        }
    }
}

/// The signature is noise: a client has no key to check it with, and the stand-in looks tokens up.
fn jwt(expires: Timestamp) -> String {
    let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    // The subject encodes to characters that only the URL-safe alphabet has.
    let claims =
        json!({"exp": expires.as_second(), "jti": guid(), "aud": "actions", "sub": "???~~~"});
    let signature = BASE64_URL_SAFE_NO_PAD.encode(guid().repeat(7));
    [part(json!({"typ": "JWT", "alg": "RS256"})), part(claims), signature].join(".")
}
