//! A GitHub App: its key, where it is installed, and the check of the JWTs that it signs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::Value;

const FIRST_INSTALLATION: u64 = 6_000_000_001;
const LONGEST_JWT_SECONDS: i64 = 600;
const PKCS1: &str = "RSA PRIVATE KEY";

#[derive(Debug, Clone)]
pub struct App {
    pub id: u64,
    pub key: AppKey,
    pub name: String,
    /// The account that it belongs to.
    pub registered_by: String,
    /// `read` or `write`, by the names that a manifest uses.
    pub permissions: BTreeMap<String, String>,
    /// The accounts that it is installed on, each for all its repositories.
    pub owners: Vec<String>,
}

/// An RSA key, in both of the forms that a client may be given.
#[derive(Debug, Clone)]
pub struct AppKey {
    /// `BEGIN RSA PRIVATE KEY`, as GitHub issues it.
    pub pkcs1_pem: String,
    /// `BEGIN PRIVATE KEY`
    pub pkcs8_pem: String,
    public: Vec<u8>,
}

impl App {
    /// An App of `acme` that is installed there, and may manage any runner and read jobs.
    pub fn new(id: u64, key: AppKey) -> Self {
        let permissions = [
            ("metadata", "read"),
            ("actions", "read"),
            ("administration", "write"),
            ("organization_self_hosted_runners", "write"),
        ];
        Self {
            id,
            key,
            name: "Runners".to_owned(),
            registered_by: "acme".to_owned(),
            permissions: permissions.map(|(name, level)| (name.into(), level.into())).into(),
            owners: vec!["acme".to_owned()],
        }
    }

    /// Its name as it appears in URLs.
    pub fn slug(&self) -> String {
        let words = self.name.split(|c: char| !c.is_ascii_alphanumeric());
        Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_lowercase()
    }

    /// A JWT's `iss` may be this in place of the id.
    pub fn client_id(&self) -> String {
        format!("Iv23li{:014}", self.id)
    }

    pub fn installation_id(&self, owner: &str) -> Option<u64> {
        self.installations().find(|(_, login)| login.eq_ignore_ascii_case(owner)).map(|(id, _)| id)
    }

    pub(super) fn installations(&self) -> impl Iterator<Item = (u64, &String)> {
        (FIRST_INSTALLATION..).zip(&self.owners)
    }

    /// The error says what is wrong with the JWT.
    pub(super) fn verify(&self, jwt: &str) -> Result<(), &'static str> {
        let claims = self.key.claims(jwt).ok_or("A JSON web token could not be decoded")?;
        let now = Timestamp::now().as_second();
        let time = |claim| claims.get(claim).and_then(Value::as_i64);
        let issuer = claims.get("iss").and_then(Value::as_str);
        if issuer.is_none_or(|issuer| issuer != self.id.to_string() && issuer != self.client_id()) {
            return Err("'Issuer' claim ('iss') must be the App's id or client id, as a string");
        }
        if time("iat").is_none_or(|issued| issued > now) {
            return Err("'Issued at' claim ('iat') must be a time in the past");
        }
        match time("exp").filter(|&expiry| expiry > now) {
            None => Err("'Expiration time' claim ('exp') must be a time in the future"),
            Some(expiry) if expiry > now + LONGEST_JWT_SECONDS => {
                Err("'Expiration time' claim ('exp') is too far in the future")
            }
            Some(_) => Ok(()),
        }
    }
}

impl AppKey {
    pub fn generate() -> Result<Self> {
        Self::new(&KeyPair::generate(KeySize::Rsa2048).context("cannot generate an RSA key")?)
    }

    /// Reads either form.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self> {
        let pem = pem::parse(text).context("the key is not PEM")?;
        let read = if pem.tag() == PKCS1 { KeyPair::from_der } else { KeyPair::from_pkcs8 };
        Self::new(&read(pem.contents()).context("the key is not an RSA private key")?)
    }

    fn new(pair: &KeyPair) -> Result<Self> {
        let pkcs8 = pair.as_der()?;
        // PKCS#8 is a version, an algorithm, and then the PKCS#1 form.
        let pkcs1 = yasna::parse_der(pkcs8.as_ref(), |reader| {
            reader.read_sequence(|fields| {
                fields.next().read_der()?;
                fields.next().read_der()?;
                fields.next().read_bytes()
            })
        })?;
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        let encode = |tag, der: &[u8]| pem::encode_config(&Pem::new(tag, der), config);
        Ok(Self {
            pkcs1_pem: encode(PKCS1, &pkcs1),
            pkcs8_pem: encode("PRIVATE KEY", pkcs8.as_ref()),
            public: pair.public_key().as_ref().to_vec(),
        })
    }

    /// `None` unless this key signed the JWT with RS256.
    fn claims(&self, jwt: &str) -> Option<Value> {
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let (signed, signature) = jwt.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.public);
        key.verify(signed.as_bytes(), &decode(signature)?).ok()?;
        let (header, claims) = signed.split_once('.')?;
        (json(header)?.get("alg")? == "RS256").then(|| json(claims))?
    }
}
