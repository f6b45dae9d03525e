//! Reads the host's settings with macOS's own tools, and turns them into checks.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use semver::Version;
use tartfleet_model::base::{Check, CheckState, Time, brief};
use tokio::{sync::watch, time::timeout};

use super::{UNLOCK_KEYCHAIN, failed, maintenance::Maintenance, passed, pending, warning};
use crate::{
    Options, Shared,
    host::{
        settings::{DHCP_SERVER, SHARING, lease_seconds},
        tools::{Answer, As, Error, Tool, Tools},
    },
    isolation::{Isolation, Protection, SET_UP},
    publish,
    tart::Tart,
};

const WHILE_WELL: Duration = Duration::from_mins(1);
const WHILE_FAILING: Duration = Duration::from_secs(5);
/// Amazon's macOS images all start this, and need it to bring up their network.
const EC2_INIT: &str = "/Library/LaunchDaemons/com.amazon.ec2.macos-init.plist";
const DEFAULT_LEASE_SECONDS: u64 = 86_400;
/// There are about 250 addresses, and a host can get through that many VMs in an hour.
const LONGEST_LEASE_SECONDS: u64 = 3600;
/// The first release of macOS whose VMs need the keychain.
const SEQUOIA: u64 = 15;

#[derive(Clone, Debug, PartialEq)]
pub struct HostChecks {
    pub macos: Option<Version>,
    pub processor: Option<String>,
    pub booted: Option<Time>,
    pub is_ec2: bool,
    pub protection: Protection,
    pub checks: Vec<Check>,
}

impl Default for HostChecks {
    fn default() -> Self {
        let checks = vec![pending("host", "macOS has not answered yet")];
        Self {
            macos: None,
            processor: None,
            booted: None,
            is_ec2: false,
            protection: Protection::default(),
            checks,
        }
    }
}

pub async fn keep_checking_host(shared: Arc<Shared>, results: watch::Sender<HostChecks>) {
    loop {
        let mut host = check_host(&shared.tools, &shared.tart, &shared.options).await;
        host.macos = host.macos.or_else(|| results.borrow().macos.clone());
        host.processor = host.processor.or_else(|| results.borrow().processor.clone());
        // The first answer is kept, so that the status does not change whenever the clock is set.
        host.booted = results.borrow().booted.or(host.booted);
        host.is_ec2 |= results.borrow().is_ec2;
        if let Some(error) = shared.awake_error.lock().as_ref() {
            host.checks.iter_mut().for_each(|check| correct_sleep_check(check, error));
        }
        let failing = host.checks.iter().any(|check| check.state == CheckState::Failed);
        shared.is_ec2.store(host.is_ec2, Ordering::Relaxed);
        shared.isolation.set(host.protection.isolation(&shared.options));
        publish(&results, host);
        let interval = if failing { WHILE_FAILING } else { WHILE_WELL };
        timeout(interval, shared.recheck_host.notified()).await.ok();
    }
}

pub async fn check_host(tools: &Tools, tart: &Tart, options: &Options) -> HostChecks {
    let (macos, processor, protection, uid, keychain_info, dhcp, sleep_minutes, block) = tokio::join!(
        tools.macos(),
        tools.processor(),
        Protection::find(tools, tart),
        tools.uid(),
        tools.ask(Tool::Security, &["show-keychain-info", "login.keychain"]),
        tools.preference(As::User, SHARING, DHCP_SERVER),
        tools.sleep_minutes(),
        look_for_block(tools),
    );
    let (maintenance, booted) = tokio::join!(Maintenance::read(tools), tools.boot_time());
    let maintenance = maintenance.checks(macos.as_ref());
    let is_ec2 = matches!(block, Ok(Block::InForce | Block::Missing));
    let mut checks = vec![
        user(uid),
        keychain(keychain_info, macos.as_ref()),
        match protection.isolation(options) {
            Isolation::Isolated => {
                passed("dhcp", "Softnet makes leases last 10m as each VM starts")
            }
            _ => leases(dhcp.map(|server| lease_seconds(&server?))),
        },
        sleep(sleep_minutes),
        metadata(block),
        protection.check(options),
    ];
    checks.extend(maintenance);
    HostChecks { macos, processor, booted: booted.ok(), is_ec2, protection, checks }
}

enum Block {
    NotNeeded,
    InForce,
    Missing,
}

async fn look_for_block(tools: &Tools) -> Result<Block, Error> {
    if tools.read(As::User, EC2_INIT).await?.is_none() {
        return Ok(Block::NotNeeded);
    }
    Ok(if tools.filter_proof().await?.is_some() { Block::InForce } else { Block::Missing })
}

pub(super) fn unknown(name: &str, error: &Error) -> Check {
    let cure = format!("make `{}` work for the user that runs tarter", error.tool);
    warning(name, format!("not known, as {error}"), &cure)
}

fn user(uid: Result<u32, Error>) -> Check {
    match uid {
        Ok(0) => {
            failed("user", "root, for whom guests fail to start", "run tarter as an ordinary user")
        }
        Ok(_) => passed("user", "not root"),
        Err(error) => unknown("user", &error),
    }
}

fn keychain(info: Answer, macos: Option<&Version>) -> Check {
    let create = "log in on the Mac's desktop once, or run `security create-keychain login.keychain` \
        and `security login-keychain -s login.keychain`";
    match info {
        Ok(_) => passed("keychain", "unlocked"),
        Err(_) if macos.is_some_and(|version| version.major < SEQUOIA) => {
            passed("keychain", "not needed before macOS 15")
        }
        Err(error) if error.complaint.contains("could not be found") => {
            failed("keychain", "there is no login keychain, so no VM can start", create)
        }
        Err(error) if error.complaint.contains("interaction is not allowed") => {
            failed("keychain", "the login keychain is locked, so no VM can start", UNLOCK_KEYCHAIN)
        }
        // On a desktop, `security` waits for a password instead. A VM will show whether it is that.
        Err(error) => warning("keychain", format!("it may be locked: {error}"), UNLOCK_KEYCHAIN),
    }
}

fn leases(seconds: Result<Option<u64>, Error>) -> Check {
    let last = |seconds| format!("leases last {}", brief(Duration::from_secs(seconds)));
    match seconds.map(|seconds| seconds.unwrap_or(DEFAULT_LEASE_SECONDS)) {
        Ok(seconds @ ..=LONGEST_LEASE_SECONDS) => passed("dhcp", last(seconds)),
        Ok(seconds) => {
            let detail = format!("{}, and only about 250 VMs get one in that time", last(seconds));
            warning("dhcp", detail, SET_UP)
        }
        Err(error) => unknown("dhcp", &error),
    }
}

fn sleep(minutes: Result<u32, Error>) -> Check {
    match minutes {
        Ok(0) => passed("sleep", "the Mac never sleeps"),
        Ok(minutes) => {
            let detail = format!(
                "the Mac sleeps after {minutes} min idle, and takes no jobs while it sleeps; tarter \
                 keeps it awake while it has work, unless its lid is closed"
            );
            warning("sleep", detail, "run `sudo pmset -c sleep 0`")
        }
        Err(error) => unknown("sleep", &error),
    }
}

/// Corrects the `sleep` check of a Mac that sleeps, and that tarter has failed to keep awake.
fn correct_sleep_check(check: &mut Check, error: &Error) {
    if check.name == "sleep" && check.state == CheckState::Warning {
        check.detail = format!("the Mac may sleep when idle, even during a job, as {error}");
    }
}

/// Unlike the other checks, this one fails when in doubt, because the host's AWS credentials are at
/// stake.
fn metadata(block: Result<Block, Error>) -> Check {
    match block {
        Ok(Block::NotNeeded) => passed("metadata", "not an EC2 host"),
        Ok(Block::InForce) => passed("metadata", "guests are blocked from EC2's metadata service"),
        Ok(Block::Missing) => {
            failed("metadata", "nothing keeps guests from this EC2 host's metadata service", SET_UP)
        }
        Err(error) => Check { state: CheckState::Failed, ..unknown("metadata", &error) },
    }
}

#[cfg(test)]
mod tests {
    use tartfleet_model::base::CheckState::*;

    use super::*;

    #[test]
    fn only_what_is_known_to_harm_jobs_fails() {
        let error = |complaint: &str| Error { tool: Tool::Security, complaint: complaint.into() };
        let locked = || Err(error("User interaction is not allowed."));
        for (why, check, want) in [
            ("a locked keychain stops VMs", keychain(locked(), None), Failed),
            ("but not on macOS 14", keychain(locked(), Some(&Version::new(14, 7, 0))), Passed),
            ("silence proves nothing", keychain(Err(error("no answer")), None), Warning),
            ("nor does a broken tool", user(Err(error("broken"))), Warning),
            ("unless credentials are at stake", metadata(Err(error("broken"))), Failed),
            ("long leases bite only a busy host", leases(Ok(None)), Warning),
            ("short ones never do", leases(Ok(Some(600))), Passed),
        ] {
            assert_eq!((check.state, check.cure.is_some()), (want, want != Passed), "{why}");
        }
    }
}
