//! The hand-over as `start.sh` reads it: a few files for the guest, and last the JIT config.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tartfleet_model::{GuestSettings, HandOver, SecretValues};

use crate::secrets::{SHORTEST, Secrets};

const DETACH: &str = include_str!("../../guest/detach.sh");
const SUPERVISE: &str = include_str!("../../guest/supervise.sh");
const LAUNCH: &str = include_str!("../../guest/launch.sh");
const JOB_STARTED: &str = include_str!("../../guest/job-started.sh");
const SMOKE_TEST: &str = include_str!("../../guest/smoke-test.sh");
const HOOK: &str = "ACTIONS_RUNNER_HOOK_JOB_STARTED";
/// Shorter values among a runner's credentials are words such as `OAuth`.
const SHORTEST_CREDENTIAL: usize = 16;

pub fn requests(hand_over: &HandOver, settings: &GuestSettings, secrets: &Secrets) -> String {
    let HandOver { jit_config, env, before_job, secrets: given, smoke_test } = hand_over;
    // The guest keeps these for us. The next tarter needs them, and the host's disk may not have them.
    let secrets = secrets.pieces().map(|piece| format!("tartfleet secret {piece}\n")).collect();
    let scripts = [("detach.sh", DETACH), ("supervise.sh", SUPERVISE), ("launch.sh", LAUNCH)];
    let mut files = scripts.map(|(name, text)| (name, text.to_owned())).to_vec();
    files.push(("secrets", secrets));
    if settings.privacy_grants {
        files.push(("under-agent", String::new()));
    }
    let names = Vec::from_iter(env.keys().chain(given.env.keys()).chain(given.files.keys()));
    if !names.is_empty() || before_job.is_some() {
        // With `command`, a name that the shell keeps for itself is no fatal error.
        let values = env.iter().chain(&given.env).map(|(name, value)| {
            format!("command export {name}='{}'\n", value.replace('\'', r"'\''"))
        });
        // Whoever reads this file has it, or its folder, as the first argument.
        let paths = (given.files.keys())
            .map(|name| format!("command export {name}=\"${{1%/env}}/secret.{name}\"\n"));
        let patterns =
            names.iter().map(|name| name.as_str()).chain([HOOK]).map(|name| format!("^{name}=\n"));
        files.extend([("env", values.chain(paths).collect()), ("names", patterns.collect())]);
    }
    // The runner reads these from the hook's output, and then keeps the values out of GitHub's log.
    let lines =
        texts(given).flat_map(str::lines).map(str::trim).filter(|line| line.len() >= SHORTEST);
    let masks =
        String::from_iter(lines.map(|line| format!("::add-mask::{}\n", line.replace('%', "%25"))));
    if before_job.is_some() || !masks.is_empty() {
        let script = before_job.clone().unwrap_or_default();
        files.extend([
            ("before-job", script),
            ("masks", masks),
            ("job-started.sh", JOB_STARTED.into()),
        ]);
    }
    let last = match smoke_test {
        Some(script) => {
            files.extend([("smoke-test", script.clone()), ("smoke-test.sh", SMOKE_TEST.into())]);
            "smoke-test\n".into()
        }
        None => format!("start {}\n", jit_config.expose().trim()),
    };
    let files = files.iter().map(|(name, text)| format!("file {name} {}\n", escape(text)));
    let secret_files = given
        .files
        .iter()
        .map(|(name, bytes)| format!("bytes secret.{name} {}\n", hex::encode(bytes)));
    files.chain(secret_files).chain([last]).collect()
}

/// The secret variables, and the secret files that are text.
fn texts(SecretValues { env, files }: &SecretValues) -> impl Iterator<Item = &str> {
    let files = files.values().filter_map(|bytes| str::from_utf8(bytes).ok());
    env.values().map(String::as_str).chain(files.filter(|text| !text.contains('\0')))
}

/// One word, which `printf %b` turns back into `text`.
fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'!'..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\0{byte:03o}"),
    });
    escaped.collect()
}

/// The pool's values, and the JIT config: whole, file by file, and the credentials in those.
pub fn secrets(HandOver { jit_config, env, secrets: given, .. }: &HandOver) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add(jit_config.expose());
    let files: BTreeMap<String, String> = unpack(jit_config.expose()).unwrap_or_default();
    for (name, contents) in files {
        secrets.add(&contents);
        let mut values = Vec::from_iter(unpack(&contents).filter(|_| name != ".runner"));
        while let Some(value) = values.pop() {
            match value {
                Value::Object(fields) => values.extend(fields.into_values()),
                Value::String(text) if text.len() >= SHORTEST_CREDENTIAL => secrets.add(&text),
                _ => {}
            }
        }
    }
    // Release 0.1.0 had no other place for a secret than `env`, so its values are masked too.
    env.values().map(String::as_str).chain(texts(given)).for_each(|value| secrets.add(value));
    secrets
}

fn unpack<T: serde::de::DeserializeOwned>(encoded: &str) -> Option<T> {
    let json = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    serde_json::from_str(json.trim_start_matches('\u{feff}')).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tartfleet_model::JitConfig;

    use super::*;

    #[test]
    fn the_credentials_inside_a_config_are_secrets_too() {
        let pack = |value: Value| BASE64_STANDARD.encode(value.to_string());
        let config = pack(json!({
            ".runner": pack(json!({"AgentName": "tf-0123456789abcdef"})),
            ".credentials": pack(json!({"Scheme": "OAuth", "Data": {"ClientId": "0123-4567-89ab-cdef"}})),
        }));
        let jit_config = JitConfig::new(config);
        let secrets = secrets(&HandOver::of(jit_config));
        let masked = secrets.mask("tf-0123456789abcdef by OAuth as 0123-4567-89ab-cdef");
        assert_eq!(masked, "tf-0123456789abcdef by OAuth as ***");
    }
}
