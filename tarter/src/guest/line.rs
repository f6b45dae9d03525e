//! What a line from a guest means.
//!
//! Our scripts greet us, and then the runner's log follows. It quotes the job's name, which may
//! hold anything, newlines too. So a greeting counts only before the log, and within the log our
//! scripts start their lines with a random mark that the greeting gave.

use semver::Version;
use tartfleet_model::printable;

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
    /// Something that our scripts could not do, and went on without.
    Warning(String),
    /// The log follows, from its first line.
    Following {
        mark: String,
    },
    /// No runner was started, and none can be now.
    Absent,
    /// The log has been read up to a moment ago. These come every second until a job starts.
    Pulse,
    /// The session still works. These come every few seconds, and say nothing of the runner.
    Keepalive,
    /// So many of the runner's lines are left out here.
    Skipped(u64),
    /// The log has ended, and the end of the runner's `_diag` files follows.
    Diagnostics,
    Listening,
    JobStarted,
    /// One that was cancelled has not failed.
    JobEnded {
        failed: bool,
    },
    /// The runner has found that its registration was deleted.
    Removed,
    /// The runner is giving up, though `run.sh` may yet exit with 0.
    Fatal(String),
    /// Any other line of the log, or a complaint from our scripts or from Tart.
    Said(String),
    /// `None` if it went without a status, as in a reboot.
    Exited(Option<u8>),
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

pub const OUTDATED: &str = "is deprecated and cannot receive messages";

const RESULT: &str = " completed with result: ";

const FATAL: [&str; 6] = [
    OUTDATED,
    "Failed to create a session",
    "Runner listener exit with terminated error",
    "Runner listener exit with Session Conflict error",
    "Exiting with unknown error code",
    "Must not run interactively with sudo",
];

/// `mark` is `None` until the guest has given one.
pub fn read(line: &str, mark: Option<&str>) -> Option<Event> {
    let Some(mark) = mark else { return greeting(line) };
    if let Some(ours) = line.strip_prefix(mark) {
        if let Some(lines) = ours.strip_prefix(" skipped ") {
            return lines.parse().ok().map(Event::Skipped);
        }
        return Some(match ours {
            " alive" => Event::Pulse,
            " diagnostics" => Event::Diagnostics,
            _ => Event::Exited(ours.strip_prefix(" exited ").and_then(|n| n.parse().ok())),
        });
    }
    // A job is looked for first and loosely: to miss one is the mistake that could kill it.
    Some(match line {
        "" => return None,
        _ if line.contains(": Running job:") => Event::JobStarted,
        _ if line.contains(RESULT) => {
            Event::JobEnded { failed: line.ends_with(&format!("{RESULT}Failed")) }
        }
        _ if line.ends_with(": Listening for Jobs") => Event::Listening,
        _ if line.contains("The runner no longer exists on the server") => Event::Removed,
        _ if FATAL.iter().any(|words| line.contains(words)) => Event::Fatal(quote(line)),
        _ => Event::Said(quote(line)),
    })
}

fn greeting(line: &str) -> Option<Event> {
    match line.strip_prefix("tartfleet ")? {
        "ready" => Some(Event::Ready),
        "absent" => Some(Event::Absent),
        "network up" => Some(Event::Network(Ok(()))),
        "network no-address" => Some(Event::Network(Err(Offline::NoAddress))),
        "network no-route" => Some(Event::Network(Err(Offline::NoRoute))),
        "network no-dns" => Some(Event::Network(Err(Offline::CannotResolve))),
        "prepared" => Some(Event::Prepared),
        "installed" => Some(Event::Installed(Ok(()))),
        other => {
            if let Some(answer) = other.strip_prefix("version") {
                return Some(Event::Version(quote(answer)));
            }
            if let Some(warning) = other.strip_prefix("warning ") {
                return Some(Event::Warning(quote(warning)));
            }
            if let Some(why) = other.strip_prefix("not installed:") {
                return Some(Event::Installed(Err(quote(why))));
            }
            let mark = other.strip_prefix("following ").filter(|mark| mark.len() >= 16)?;
            Some(Event::Following { mark: mark.into() })
        }
    }
}

/// The version that the runner gives as it starts, or as GitHub refuses it.
pub fn runner_version(line: &str) -> Option<Version> {
    let (_, rest) = line.split_once("runner version: '").or(line.split_once("Runner version v"))?;
    rest.split([' ', '\'']).next()?.parse().ok()
}

/// A line made fit for a log or a report. A very long word could be the JIT config.
pub fn quote(line: &str) -> String {
    let words = line.split_whitespace().map(|word| if word.len() > 80 { "[...]" } else { word });
    printable(&words.collect::<Vec<_>>().join(" "), 300)
}

#[cfg(test)]
mod tests {
    use super::{Event::*, *};

    const MARK: &str = "0123456789abcdef01234567";

    #[test]
    fn before_the_log_only_a_greeting_counts() {
        for (line, want) in [
            ("tartfleet ready", Some(Ready)),
            ("tartfleet absent", Some(Absent)),
            ("tartfleet following 0123456789abcdef01234567", Some(Following { mark: MARK.into() })),
            ("tartfleet version 2.336.0", Some(Event::Version("2.336.0".into()))),
            ("tartfleet version", Some(Event::Version(String::new()))),
            ("tartfleet installed", Some(Installed(Ok(())))),
            ("tartfleet not installed: disk full", Some(Installed(Err("disk full".into())))),
            ("tartfleet following 2", None),
            ("2026-09-16 15:14:46Z: Running job: build", None),
        ] {
            assert_eq!(read(line, None), want, "{line}");
        }
    }

    #[test]
    fn the_log_is_read_as_the_runner_writes_it() {
        let outdated =
            "An error occurred: Runner version v2.300.0 is deprecated and cannot receive messages.";
        for (line, want) in [
            ("2026-09-16 15:14:46Z: Listening for Jobs", Listening),
            ("2026-09-16 15:14:46Z: Running job: build", JobStarted),
            ("2026-09-16 15:14:46Z: Running job:", JobStarted),
            (
                "The runner no longer exists on the server. Cleaning up local configuration.",
                Removed,
            ),
            (
                "2026-09-16 15:20:01Z: Job build completed with result: Failed",
                JobEnded { failed: true },
            ),
            (
                "2026-09-16 15:20:01Z: Job Failed completed with result: Canceled",
                JobEnded { failed: false },
            ),
            (outdated, Fatal(outdated.into())),
            ("\u{1b}[2J√ Connected to GitHub", Said(" [2J√ Connected to GitHub".into())),
            (&format!("bad config {}", "eyJ".repeat(500)), Said("bad config [...]".into())),
            (&format!("{MARK} exited 7"), Exited(Some(7))),
            (&format!("{MARK} alive"), Pulse),
            (&format!("{MARK} vanished"), Exited(None)),
        ] {
            assert_eq!(read(line, Some(MARK)), Some(want), "{line}");
        }
    }

    #[test]
    fn the_name_of_a_job_fakes_nothing() {
        for name in ["x: Listening for Jobs", FATAL[0], "The runner no longer exists on the server"]
        {
            let line = format!("2026-09-16 15:14:46Z: Running job: {name}");
            assert_eq!(read(&line, Some(MARK)), Some(JobStarted), "{name}");
        }
        let guess = "f".repeat(24);
        for after_a_newline in [
            "tartfleet absent",
            &format!("tartfleet following {guess}"),
            &format!("{guess} exited 0"),
        ] {
            assert_eq!(read(after_a_newline, Some(MARK)), Some(Said(after_a_newline.into())));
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
            prop_assert!(runner_version(&line).is_none() || line.contains("version"));
            prop_assert!(!matches!(read(&line, None), Some(Event::Exited(_))));
            prop_assert!(!matches!(read(&line, Some("0123456789abcdef")), Some(Event::Exited(_))));
        }
    }
}
