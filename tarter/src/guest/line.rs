//! Parses the lines that our own scripts print in a guest.
//!
//! Those lines start with `tartfleet`. The agent's log quotes the job's name, which may hold
//! anything, so `follow.pl` starts each line of it with [`LOG_PREFIX`].

use tartfleet_watch::{Presence, Processes, Sign};

use crate::{caches::note::Note, secrets::quote};

pub const LOG_PREFIX: &str = "> ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The guest is up, and waits for its JIT config.
    Ready,
    /// The answer to a request for the runner program's version, which may be anything.
    Version(String),
    /// The answer to a request to replace the runner program.
    Installed(Result<(), String>),
    /// The answer to a request for the state of the network.
    Network(Result<(), Offline>),
    /// The answer to a request to set the guest up.
    Prepared,
    /// The smoke test has ended with this exit status. Its last lines came as warnings.
    Tested(u8),
    /// Something that our scripts could not do, and went on without.
    Warning(String),
    /// The log follows, from its first line.
    Following,
    /// This many of the runner's lines were left out here.
    Skipped(u64),
    /// The log has ended, and the end of the runner's `_diag` files follows.
    Diagnostics,
    Cache(Note),
    Sign(Sign),
}

/// Why a guest could not reach GitHub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Offline {
    #[error("it has no address; the host's DHCP leases may be used up, so see `tarter doctor`")]
    NoAddress,
    #[error("it has an address but no default route")]
    NoRoute,
    #[error(
        "it cannot resolve GitHub's name; give the pool DNS servers that can, as in \
         softnet: {{allow: [10.0.0.2/32], dns: [10.0.0.2]}}"
    )]
    CannotResolve,
}

/// What a line from one of our scripts means.
pub fn read(line: &str) -> Option<Event> {
    let line = line.strip_prefix("tartfleet ")?;
    Some(match line.split_once(' ').unwrap_or((line, "")) {
        ("ready", "") => Event::Ready,
        ("network", "up") => Event::Network(Ok(())),
        ("network", "no-address") => Event::Network(Err(Offline::NoAddress)),
        ("network", "no-route") => Event::Network(Err(Offline::NoRoute)),
        ("network", "no-dns") => Event::Network(Err(Offline::CannotResolve)),
        ("prepared", "") => Event::Prepared,
        ("tested", status) => Event::Tested(status.parse().ok()?),
        ("installed", "") => Event::Installed(Ok(())),
        ("not", why) => Event::Installed(Err(quote(why.strip_prefix("installed:")?))),
        ("version", answer) => Event::Version(quote(answer)),
        ("warning", warning) => Event::Warning(quote(warning)),
        ("following", "") => Event::Following,
        ("skipped", lines) => Event::Skipped(lines.parse().ok()?),
        ("diagnostics", "") => Event::Diagnostics,
        ("cache", note) => Event::Cache(Note::read(note)?),
        ("absent", "") => Event::Sign(Sign::Absent),
        ("exited", status) => Event::Sign(Sign::Exited(status.parse().ok()?)),
        ("pulse", found) => Event::Sign(Sign::Pulse(processes(found))),
        _ => return None,
    })
}

fn processes(found: &str) -> Option<Processes> {
    let presence = |word| match word {
        "live" => Some(Presence::Live),
        "stopped" => Some(Presence::Stopped),
        "gone" => Some(Presence::Gone),
        _ => None,
    };
    let (runner, job) = found.split_once(' ')?;
    Some(Processes { runner: presence(runner)?, job: presence(job)? })
}

#[cfg(test)]
mod tests {
    use tartfleet_watch::Sign::*;

    use super::*;

    #[test]
    fn our_scripts_are_understood_and_the_log_cannot_imitate_them() {
        let orphan = Processes { runner: Presence::Gone, job: Presence::Stopped };
        for (line, want) in [
            ("tartfleet ready", Some(Event::Ready)),
            ("tartfleet version 2.336.0", Some(Event::Version("2.336.0".into()))),
            ("tartfleet version", Some(Event::Version(String::new()))),
            ("tartfleet installed", Some(Event::Installed(Ok(())))),
            ("tartfleet not installed: disk full", Some(Event::Installed(Err("disk full".into())))),
            ("tartfleet exited 7", Some(Event::Sign(Exited(7)))),
            ("tartfleet pulse gone stopped", Some(Event::Sign(Pulse(Some(orphan))))),
            ("tartfleet pulse gone go", Some(Event::Sign(Pulse(None)))),
            ("> tartfleet exited 0", None),
        ] {
            assert_eq!(read(line), want, "{line}");
        }
    }
}

#[cfg(test)]
mod malformed {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn whatever_a_guest_says_is_short_and_printable_and_is_no_exit(
            line in r"(tartfleet |following |version|runner version: '| exited 0|\x1b|[\x00-\xff]{0,9}|.{0,90}){0,9}",
        ) {
            let quoted = quote(&line);
            prop_assert!(quoted.chars().count() <= 303 && !quoted.contains(char::is_control));
            let logged = read(&[LOG_PREFIX, &line].concat());
            prop_assert!(logged.is_none() && (read(&line).is_none() || line.starts_with("tartfleet ")));
            prop_assert!(!matches!(crate::agent::Agent::GitHub.read_log(&line, Some(&line)), Some(Sign::Exited(_))));
        }
    }
}
