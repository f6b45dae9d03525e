//! Which runner program a guest gets, and which archives the cache holds: pure functions.

use semver::Version;
use serde::{Deserialize, Serialize};
use tartfleet_model::github::RunnerProgram;

/// The most releases that are needed at once. Pools on one GitHub host share a release, so this
/// allows for as many hosts.
pub const MOST_NEEDED: usize = 6;
/// Archives that are kept to fall back on while a newer one cannot be had.
const SPARES: usize = 2;

/// The runner program that a guest came with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum GuestProgram {
    #[strum(to_string = "{0}")]
    Version(Version),
    /// There is none, or none that gives a version.
    Missing,
    /// It did not answer in time, which may be the fault of a busy host.
    Slow,
}

impl GuestProgram {
    pub fn from_answer(answer: &str) -> Self {
        match answer.trim() {
            "slow" => Self::Slow,
            version => version.parse().map_or(Self::Missing, Self::Version),
        }
    }

    pub fn is_older_than(&self, program: &RunnerProgram) -> bool {
        match self {
            Self::Version(version) => *version < program.version,
            Self::Missing | Self::Slow => true,
        }
    }
}

/// The pool's own release, or else the newest archive that improves on the guest's program.
pub fn best<'a>(
    release: &RunnerProgram,
    own: &GuestProgram,
    cached: &'a [RunnerProgram],
) -> Option<&'a RunnerProgram> {
    let exact = cached.iter().find(|program| program.sha256 == release.sha256);
    exact.or_else(|| {
        cached
            .iter()
            .filter(|program| own.is_older_than(program))
            .max_by_key(|program| &program.version)
    })
}

/// Returns the archives to hold, given every request for one, with the most urgent first.
pub fn needed<'a>(requests: impl Iterator<Item = &'a RunnerProgram>) -> Vec<RunnerProgram> {
    let mut needed = Vec::<RunnerProgram>::new();
    for request in requests {
        if needed.len() < MOST_NEEDED
            && needed.iter().all(|program| program.sha256 != request.sha256)
        {
            needed.push(request.clone());
        }
    }
    needed
}

/// The archives to delete.
pub fn surplus(cached: &[RunnerProgram], needed: &[RunnerProgram]) -> Vec<RunnerProgram> {
    let unneeded =
        cached.iter().filter(|program| needed.iter().all(|need| need.sha256 != program.sha256));
    let mut unneeded: Vec<_> = unneeded.cloned().collect();
    unneeded.sort_by(|a, b| b.version.cmp(&a.version));
    unneeded.into_iter().skip(SPARES).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn program(minor: u64) -> RunnerProgram {
        let sha256 = format!("{minor:064x}").parse().unwrap();
        RunnerProgram { version: Version::new(2, minor, 0), sha256 }
    }

    pub fn own(minor: u64) -> GuestProgram {
        GuestProgram::Version(program(minor).version)
    }

    #[test]
    fn only_a_version_that_is_at_least_the_release_is_current() {
        for (answer, older) in [
            ("2.336.0\r", false),
            ("2.1000.0", false),
            ("2.99.0", true),
            ("none", true),
            ("slow", true),
            ("Segmentation fault", true),
            ("", true),
        ] {
            assert_eq!(
                GuestProgram::from_answer(answer).is_older_than(&program(336)),
                older,
                "{answer}"
            );
        }
    }

    #[test]
    fn a_guest_gets_its_release_or_else_the_newest_improvement() {
        let cached = [5, 9, 7].map(program);
        for (why, release, own, want) in [
            ("its GitHub may not know a later one", 7, own(1), Some(7)),
            ("the release has yet to come", 10, own(6), Some(9)),
            ("an equal version is no gain", 10, own(9), None),
            ("anything beats nothing", 10, GuestProgram::Missing, Some(9)),
        ] {
            let best = best(&program(release), &own, &cached).cloned();
            assert_eq!(best, want.map(program), "{why}");
        }
    }

    #[test]
    fn the_cache_holds_what_is_needed_and_the_newest_spares() {
        let requests = [1, 1, 2, 3, 4, 5, 6, 7].map(program);
        assert_eq!(needed(requests.iter()), [1, 2, 3, 4, 5, 6].map(program));
        assert_eq!(surplus(&[3, 1, 5, 2, 4].map(program), &[program(1)]), [3, 2].map(program));
    }
}
