//! `get fleet`: the applied fleet, as a file that `apply` takes.

use anyhow::anyhow;
use serde_json::{Map, Value};
use tartfleet_model::fleet::{HIDDEN, MAX_FILE_BYTES};
use tartfleet_proto::Client;
use tonic::Code;

use crate::output::{Output, remark, say};

pub async fn show(client: &Client, output: Output) -> anyhow::Result<()> {
    let fleet = client.fleet(None).await.map_err(|error| match error.code() {
        Some(Code::Unimplemented) => anyhow!("the controller is too old for this; upgrade it"),
        _ => error.into(),
    })?;
    let mut json: Map<String, Value> = serde_json::from_str(&fleet.json)?;
    // `apply` ignores this key, as it does every top-level key that starts with `x-`.
    json.insert("x-version".into(), fleet.version.clone().into());
    output.show(&json, || {
        let mut text = format!("# version: {}\n", fleet.version);
        if fleet.is_hidden {
            text += &format!("# Some values are {HIDDEN}, so this file cannot be applied.\n");
        }
        text += &fleet.yaml;
        if text.len() > MAX_FILE_BYTES {
            remark!("warning: this is too large to apply as it is; share more of it with anchors");
        }
        // Only the one line ending is taken off, as any more belong to a script at the end.
        say!("{}", text.strip_suffix('\n').unwrap_or(&text))
    })
}
