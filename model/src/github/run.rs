//! Who started a workflow run, and so how far its jobs are trusted with a cache.

use crate::cache::Trust;

/// What GitHub's REST API says of a run and of its repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunOrigin {
    /// Unlike its name, a repository's id never passes to another repository.
    pub repository_id: u64,
    /// The repository that the run's commit came from. `None` if that has been deleted.
    pub head_repository_id: Option<u64>,
    pub event: String,
    /// The name of a branch, or of a tag.
    pub head_branch: Option<String>,
    pub default_branch: String,
    /// Why `head_branch` may be a tag, though it has the default branch's name, to follow
    /// "because". It is looked into only if [`Self::claims_default_branch`].
    pub tag_doubt: Option<String>,
}

/// Only someone with write access can cause these, and they run the code of their own branch.
const WRITING_EVENTS: [&str; 3] = ["push", "schedule", "workflow_dispatch"];

/// Every other event, such as `pull_request_target`, `workflow_run` or `issue_comment`, can be
/// caused by a stranger and is often used to build a stranger's code.
const READING_EVENTS: [&str; 6] =
    ["pull_request", "merge_group", "release", "create", "deployment", "repository_dispatch"];

impl RunOrigin {
    /// Whether the run may write, unless its `head_branch` turns out to be a tag.
    pub fn claims_default_branch(&self) -> bool {
        self.head_repository_id == Some(self.repository_id)
            && WRITING_EVENTS.contains(&self.event.as_str())
            && self.head_branch.as_ref() == Some(&self.default_branch)
    }

    /// The trust, and the reason for it, to follow "because".
    pub fn trust(&self) -> (Trust, String) {
        let event = self.event.as_str();
        if self.head_repository_id != Some(self.repository_id) {
            (Trust::None, "its code comes from a fork".into())
        } else if self.claims_default_branch() {
            match &self.tag_doubt {
                Some(doubt) => (Trust::Read, doubt.clone()),
                None => (Trust::Write, "it is a job of the default branch".into()),
            }
        } else if WRITING_EVENTS.contains(&event) {
            (Trust::Read, "it is not a job of the default branch".into())
        } else if READING_EVENTS.contains(&event) {
            (Trust::Read, format!("its event is {event}"))
        } else {
            (Trust::None, format!("its event, {event}, can run a stranger's code"))
        }
    }
}
