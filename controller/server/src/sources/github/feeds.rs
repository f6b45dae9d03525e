//! Tells the cluster whether each of GitHub's feeds answers, for `status`.

use std::fmt::Display;

use tartfleet_core::Feed;
use tracing::warn;

use crate::leader::Leader;

pub fn record<T>(leader: &Leader, feed: &Feed, result: &Result<T, impl Display>) {
    match result {
        Ok(_) => leader.update(|cluster, now| cluster.feed_answered(feed, now)),
        Err(error) => failed(leader, feed, error.to_string()),
    }
}

/// Records the failure, and logs it unless it is a repeat.
pub fn failed(leader: &Leader, feed: &Feed, error: String) {
    if leader.update(|cluster, _| cluster.feed_failed(feed, error.clone())) {
        warn!("{feed}: {error}");
    }
}
