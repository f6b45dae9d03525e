//! A job's story, as its page and `tartfleet why` both tell it.

use std::time::Duration;

use super::{Explanation, Verdict};
use crate::base::{Time, brief};
use crate::runner::Runner;

pub struct Step {
    pub at: Time,
    /// The time since the step before. `None` for the first.
    pub after: Option<Duration>,
    pub what: String,
}

/// How long a waiting job has yet to wait, or which runner took it. `None` if neither is known.
pub fn detail(explanation: &Explanation, now: Time) -> Option<String> {
    if explanation.verdict == Verdict::Waiting {
        let start = match explanation.estimated_start {
            Some(start) if start > now => {
                format!("should start in about {}", brief(start.since(now)))
            }
            Some(_) => "should start any moment".into(),
            None => "there is too little to estimate its start by".into(),
        };
        return Some(format!(
            "It has waited {}, and {start}.",
            brief(now.since(explanation.job.queued_at))
        ));
    }
    let runner @ Runner { name, pool, node, .. } = explanation.runner.as_ref()?;
    let node = or_dash(node.as_ref());
    Some(format!("Runner {name} of {pool}, on {node}, from the image {}.", runner.image_title()))
}

/// Empty until the job has started or ended.
pub fn timeline(explanation: &Explanation) -> Vec<Step> {
    if !matches!(explanation.verdict, Verdict::Running | Verdict::Ended | Verdict::Unknown) {
        return Vec::new();
    }
    let (job, runner) = (&explanation.job, explanation.runner.as_ref());
    let ours = runner.map(|runner| runner.timeline.clone()).unwrap_or_default();
    let outcome = runner.and_then(|runner| runner.outcome.as_ref());
    // GitHub's times are whole seconds by its own clock, so ours are used where there are both.
    let ended = job
        .completed_at
        .map(|theirs| ours.job_ended.into_iter().chain(ours.ended).min().unwrap_or(theirs));
    let steps = [
        (
            runner.filter(|runner| !runner.began_warm).map(|_| ours.wanted),
            "runner wanted".to_owned(),
        ),
        (ours.scheduled, "placed on its node".into()),
        (ours.warm.or(ours.claimed), "VM booted".into()),
        (ours.taken, "warm VM taken".into()),
        (ours.running, "runner started".into()),
        (ours.listening, "listening for jobs".into()),
        (ours.job_started.or(job.started_at), "job started".into()),
        (ended, format!("job ended: {}", or_dash(job.conclusion.as_ref()))),
        (ours.ended, format!("runner gone, as {}", or_dash(outcome))),
        (ours.held, "VM held".into()),
    ];
    // A step may be reported before the one that preceded it, so times are kept from going back.
    let mut latest = Time::default();
    let mut in_order = |at: Time| {
        latest = latest.max(at);
        latest
    };
    let mut steps: Vec<_> =
        steps.into_iter().filter_map(|(at, what)| Some((in_order(at?), what))).collect();
    // A runner that was made for another job is older than this one.
    let queued = steps.partition_point(|(at, _)| *at < job.queued_at);
    steps.insert(queued, (job.queued_at, "job queued".into()));
    let mut last = None;
    let step = |(at, what): (Time, String)| Step {
        at,
        after: last.replace(at).map(|last| at.since(last)),
        what,
    };
    steps.into_iter().map(step).collect()
}

fn or_dash(value: Option<&impl ToString>) -> String {
    value.map_or_else(|| "-".into(), ToString::to_string)
}
