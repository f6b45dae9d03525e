//! What a fleet must satisfy beyond the shape of its keys.

use super::{Demand, Fleet, GitHub, Pool};
use crate::Memory;

/// GitHub takes no more in one registration.
const MAX_LABELS: usize = 100;

/// The key at fault, and what is wrong with its cure.
type Fault = (String, String);

pub fn first_broken(fleet: &Fleet) -> Option<Fault> {
    let in_pools = fleet.pools.iter().enumerate().find_map(|(index, pool)| {
        within(&format!("pools[{index}]"), check_pool(fleet, index, pool))
    });
    within("github", fleet.github.as_ref().and_then(check_github)).or(in_pools)
}

fn within(parent: &str, fault: Option<Fault>) -> Option<Fault> {
    fault.map(|(key, message)| (format!("{parent}.{key}"), message))
}

fn first<const N: usize>(rules: [(bool, &str, &str); N]) -> Option<Fault> {
    rules.into_iter().find(|rule| rule.0).map(|(_, key, message)| (key.into(), message.into()))
}

fn check_github(github: &GitHub) -> Option<Fault> {
    let queue = github.sqs_queue_url.as_ref();
    first([
        (
            queue.is_some_and(|url| !matches!(url.scheme(), "https" | "http")),
            "sqs_queue_url",
            "give the queue's URL, as in https://sqs.us-east-1.amazonaws.com/123456789012/github",
        ),
        (
            queue.is_some() && github.webhook_secret_file.is_none(),
            "sqs_queue_url",
            "messages are checked against the webhook's secret; add webhook_secret_file",
        ),
    ])
}

fn check_pool(fleet: &Fleet, index: usize, pool: &Pool) -> Option<Fault> {
    let github = fleet.github_of(pool);
    let unsigned = github.is_some_and(|github| github.webhook_secret_file.is_none());
    within("github", pool.github.as_ref().and_then(check_github)).or(first([
        (
            fleet.pools.iter().take(index).any(|earlier| earlier.name == pool.name),
            "name",
            "an earlier pool has this name; rename one of them",
        ),
        (
            github.is_none(),
            "github",
            "there is no github block; add one at the top of the file, or to this pool",
        ),
        (pool.cpu == 0, "cpu", "a VM needs cores; write 1 or more, as in 4"),
        (pool.memory < Memory::from_gib(1), "memory", "this is too little; write 1GiB or more"),
        (
            pool.labels.len() > MAX_LABELS,
            "labels",
            "GitHub allows 100 labels, the pool's name among them; remove some",
        ),
        (
            pool.demand == Demand::Webhook && unsigned,
            "demand",
            "webhooks are checked against their secret; add webhook_secret_file to the github block",
        ),
    ]))
}
