//! A just-in-time config: base64 of a JSON object that maps file names to base64 contents.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::github::RunnerId;

/// What a JIT config tells a runner.
#[derive(Debug)]
pub struct Identity {
    pub id: RunnerId,
    pub name: String,
    pub secret: String,
    pub server: SocketAddr,
}

impl Identity {
    pub fn encode(&self) -> String {
        let file = |contents: Value| BASE64_STANDARD.encode(contents.to_string());
        file(json!({
            ".runner": file(json!({
                "AgentId": self.id.to_string(),
                "AgentName": self.name,
                "Ephemeral": "True",
                "DisableUpdate": "True",
                "ServerUrl": format!("tcp://{}", self.server),
                "WorkFolder": "_work",
            })),
            ".credentials": file(json!({"Scheme": "OAuth", "Data": {"ClientId": self.secret}})),
            // Not a key, but it makes the whole as long as a real one: several kilobytes.
            ".credentials_rsaparams": file(json!({"d": self.secret.repeat(48)})),
        }))
    }

    /// Reads a JIT config and, as the real runner does, leaves its files in `root`.
    pub fn unpack(encoded: &str, root: &Path) -> Result<Self> {
        let files: BTreeMap<String, String> = serde_json::from_slice(&decode(encoded)?)?;
        let unpack = |name: &str| {
            let contents = decode(files.get(name).with_context(|| format!("no {name}"))?)?;
            fs::write(root.join(name), &contents)?;
            anyhow::Ok(serde_json::from_slice::<Value>(&contents)?)
        };
        let (runner, credentials) = (unpack(".runner")?, unpack(".credentials")?);
        unpack(".credentials_rsaparams")?;
        Ok(Self {
            id: RunnerId(text(&runner, "/AgentId")?.parse()?),
            name: text(&runner, "/AgentName")?.to_owned(),
            secret: text(&credentials, "/Data/ClientId")?.to_owned(),
            server: text(&runner, "/ServerUrl")?.trim_start_matches("tcp://").parse()?,
        })
    }
}

fn decode(encoded: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(encoded.trim()).ok().context("The input is not a valid Base-64 string")
}

fn text<'a>(file: &'a Value, pointer: &str) -> Result<&'a str> {
    file.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"))
}
