//! The steps that need no VM.

use std::time::Duration;

use anyhow::bail;
use tartfleet_model::base::{Check, CheckState};
use tokio::time::{sleep, timeout};

use super::report::{Finding, State};
use crate::host::{
    awake::caffeinate,
    tools::{Tool, Tools},
};

const TIME_TO_ASSERT: Duration = Duration::from_secs(10);

/// Sums up the checks that a node makes of its host.
pub fn evaluate(checks: &[Check]) -> Finding {
    let worst = [CheckState::Failed, CheckState::Warning]
        .into_iter()
        .find(|state| checks.iter().any(|check| check.state == *state));
    let ailing = || checks.iter().filter(|check| Some(check.state) == worst);
    let details: Vec<_> =
        ailing().map(|check| format!("{}: {}", check.name, check.detail)).collect();
    let mut cures: Vec<_> = ailing().filter_map(|check| check.cure.clone()).collect();
    cures.dedup();
    let (state, detail) = match worst {
        None => (State::Passed, "Tart and macOS pass a node's checks".into()),
        Some(CheckState::Failed) => (State::Failed, details.join("; ")),
        Some(_) => (State::Warning, details.join("; ")),
    };
    Finding { state, detail, cure: worst.map(|_| cures.join("; ")) }
}

pub async fn awake(tools: &Tools) -> anyhow::Result<String> {
    let is_listed = async {
        let asserts =
            |line: &str| line.contains("caffeinate") && line.contains("PreventUserIdleSystemSleep");
        while !tools.ask(Tool::Pmset, &["-g", "assertions"]).await?.lines().any(asserts) {
            sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        complaint = caffeinate(tools, || ()) => bail!("`caffeinate` failed: {complaint}"),
        listed = timeout(TIME_TO_ASSERT, is_listed) => match listed {
            Ok(listed) => listed.map(|()| "`caffeinate` keeps this Mac from idle sleep".into()),
            Err(_) => bail!("`pmset` does not show `caffeinate` keeping this Mac awake"),
        },
    }
}
