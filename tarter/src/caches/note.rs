//! What `cache.pl` tells the host through the runner's log, and the one answer that it gets.

use std::time::Duration;

use tartfleet_model::base::{ByteSize, printable};
use tartfleet_model::cache::{CacheSettings, Trust};

use crate::secrets::quote;

/// The share's name in the guest. No folder of a pool can have it, because of the `+`.
pub const SHARE: &str = "tartfleet+cache";
/// The two names that the host puts in a share, each at most once.
pub const IMAGE: &str = "cache.sparseimage";
pub const ANSWER: &str = "cache-answer";
/// A little more than `cache.pl` allows itself to detach and compact an image.
pub const LONGEST_SAVE: Duration = Duration::from_mins(3);
/// Why the job of a VM that has no share is cold.
pub const NO_SHARE: &str = "its node had no cache volume when its VM started";

const SCRIPT: &str = include_str!("../../guest/cache.pl");

/// A job can forge any of these once it has begun.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// The job-started hook waits for the cache of this run.
    Asks(u64),
    Attached,
    /// The hook got no answer, or did not find the image.
    Missed(String),
    /// The image is there, but cannot be attached or written to.
    Damaged(String),
    /// The runner has exited, and a writer's image is being detached.
    Saving,
    Detached,
    /// The image was not detached cleanly, and holds this much.
    Left(ByteSize),
}

impl Note {
    pub fn read(text: &str) -> Option<Self> {
        Some(match text.split_once(' ').unwrap_or((text, "")) {
            ("asks", run_id) => Self::Asks(run_id.parse().ok()?),
            ("attached", "") => Self::Attached,
            ("missed", why) => Self::Missed(quote(why)),
            ("damaged", why) => Self::Damaged(quote(why)),
            ("saving", "") => Self::Saving,
            ("detached", "") => Self::Detached,
            ("left", bytes) => Self::Left(ByteSize(bytes.parse().ok()?)),
            _ => return None,
        })
    }
}

/// The text of the file [`ANSWER`]. `line` is for the job's log.
pub fn answer(access: Trust, line: &str) -> String {
    let access = match access {
        Trust::None => "none",
        Trust::Read => "read",
        Trust::Write => "write",
    };
    format!("{access}\n{}\nend\n", printable(line, 1000))
}

/// The answer for a job that gets no image.
pub fn refusal(why: &str) -> String {
    answer(Trust::None, &format!("cold, because {why}. Nothing that this job writes is kept."))
}

/// The files, by name, that a hand-over gives a guest whose pool has a cache.
pub fn guest_files(settings: &CacheSettings, has_share: bool) -> Vec<(&'static str, String)> {
    let paths = settings.paths.iter().map(|path| format!("{path}\n")).collect();
    let source = match has_share {
        true => ("cache-share", SHARE.into()),
        false => (ANSWER, refusal(NO_SHARE)),
    };
    vec![("cache.pl", SCRIPT.into()), ("cache-paths", paths), source]
}
