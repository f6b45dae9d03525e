//! `why`: one job's wait, or its story.

use tartfleet_model::{Explanation, Job, Runner, Time, Verdict, printable, time::brief};
use tartfleet_proto::{Client, ControllerArgs};
use tartfleet_service::now;

use crate::{
    admin::Admin,
    output::{self, Output, or_dash, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// An id from `tartfleet get jobs`, GitHub's id, or the URL of the job or its run
    job: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        show(&admin.client(&self.controller)?, &self.job, self.output).await
    }
}

pub async fn show(client: &Client, job: &str, output: Output) -> anyhow::Result<()> {
    let explanation = client.explain(job).await?;
    output.show(&explanation, || print(&explanation, now()))
}

fn print(it: &Explanation, now: Time) -> anyhow::Result<()> {
    let job = &it.job;
    say!("{}", printable(&format!("{} in {} ({})", job.name, job.repository, job.id), 600))?;
    say!("{}", printable(&it.summary, 600))?;
    output::problems(&it.blockers)?;
    if it.verdict == Verdict::Waiting {
        let start = match it.estimated_start {
            Some(start) if start > now => {
                format!("should start in about {}", brief(start.since(now)))
            }
            Some(_) => "should start any moment".into(),
            None => "there is too little to estimate its start by".into(),
        };
        return say!("It has waited {}, and {start}.", brief(now.since(job.queued_at)));
    }
    if let Some(runner) = &it.runner {
        let Runner { name, pool, node, spec, .. } = runner;
        say!(
            "Runner {name} of {pool}, on {}, from the image {}.",
            or_dash(node.as_ref()),
            spec.image
        )?;
    }
    if matches!(it.verdict, Verdict::Running | Verdict::Ended) {
        say!("")?;
        output::table(["TIME", "AFTER", "STEP"], timeline(job, it.runner.as_ref()))?;
    }
    Ok(())
}

fn timeline(job: &Job, runner: Option<&Runner>) -> Vec<[String; 3]> {
    let ours = runner.map(|runner| runner.timeline.clone()).unwrap_or_default();
    let outcome = runner.and_then(|runner| runner.outcome.as_ref());
    // GitHub's times are whole seconds by its own clock, so ours are used where there are both.
    let ended = job
        .completed_at
        .map(|theirs| ours.job_ended.into_iter().chain(ours.ended).min().unwrap_or(theirs));
    let steps = [
        (runner.filter(|it| !it.began_warm).map(|_| ours.wanted), "runner wanted".to_owned()),
        (ours.scheduled, "placed on its node".into()),
        (ours.warm.or(ours.claimed), "VM booted".into()),
        (ours.taken, "warm VM taken".into()),
        (ours.running, "runner started".into()),
        (ours.listening, "listening for jobs".into()),
        (ours.job_started.or(job.started_at), "job started".into()),
        (ended, format!("job ended: {}", or_dash(job.conclusion.as_ref()))),
        (ours.ended, format!("runner gone, as {}", or_dash(outcome))),
    ];
    // News of a step can overtake that of the one before, which must have come first.
    let mut latest = Time::default();
    let mut in_order = |at: Time| {
        latest = latest.max(at);
        latest
    };
    let mut steps: Vec<_> =
        steps.into_iter().filter_map(|(at, it)| Some((in_order(at?), it))).collect();
    // A runner that was made for another job is older than this one.
    let queued = steps.partition_point(|(at, _)| *at < job.queued_at);
    steps.insert(queued, (job.queued_at, "job queued".into()));
    let mut last = None;
    let rows = steps.into_iter().map(|(at, step)| {
        [
            at.whole_seconds().to_string(),
            or_dash(last.replace(at).map(|last| brief(at.since(last)))),
            step,
        ]
    });
    rows.collect()
}
