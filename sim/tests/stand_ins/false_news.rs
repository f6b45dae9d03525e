//! Starts, assignments and counts of a scale set that are not what they seem.

use std::process::Child;
use std::time::Duration;

use reqwest::Method;
use tartfleet_sim::github::{FalseEnd, Flaw, JobSpec, JobState, Settings};

use crate::api::send;
use crate::host::{Host, ended};
use crate::listener::{
    AGENTS, Listener, SOON, assert_exception, assigned, brisk, items, kinds, text,
};

async fn start_runner(host: &Host, listener: &Listener) -> Child {
    let config = listener.jit_config("r1").await.body;
    host.boot("vm");
    let script = format!("actions-runner/run.sh --jitconfig {}", text(&config["encodedJITConfig"]));
    host.start_sh("vm", &script)
}

#[tokio::test]
async fn a_runner_whose_job_never_came_takes_another_if_it_is_still_registered() {
    let (host, listener) = (Host::new(), Listener::with(brisk()).await);
    let (github, job) = (&listener.api.github, || JobSpec::new(["mac"]));
    github.queue(job().starting_falsely(FalseEnd::Cancelled, true));
    listener.next(1).await;
    let runner = start_runner(&host, &listener).await;
    let message = listener.next(1).await;
    assert_eq!(kinds(&message), ["JobStarted", "JobCompleted"]);
    let end = &items(&message)[1];
    assert_eq!((text(&end["result"]), text(&end["runnerName"])), ("canceled", "r1"));

    github.queue(JobSpec { name: "second".into(), ..job() });
    let output = ended(runner).await.ok();
    assert!(
        output.matches("Running job").count() == 1 && output.contains("job: second"),
        "{output}"
    );
    assert_eq!(Vec::from_iter(github.records().jobs.iter().map(|job| job.times_run)), [0, 1]);
}

#[tokio::test]
async fn a_job_that_never_came_can_hold_its_runner_and_leave_it_listening_unregistered() {
    for (end, last_items) in [(FalseEnd::Late, 1), (FalseEnd::Untold, 0)] {
        let (host, listener) = (Host::new(), Listener::with(brisk()).await);
        let github = &listener.api.github;
        github.change_faults(|faults| faults.lost_runner_timeout = Duration::from_mins(10));
        let job = github.queue(JobSpec::new(["mac"]).starting_falsely(end, false));
        listener.next(1).await;
        let mut runner = start_runner(&host, &listener).await;
        let mut message = listener.next(1).await;
        assert_eq!(kinds(&message), ["JobStarted"]);
        if end == FalseEnd::Late {
            let path = format!("{AGENTS}/{}", items(&message)[0]["runnerId"]);
            assert_exception(
                &send(listener.admin(Method::DELETE, &path)).await,
                400,
                "JobStillRunning",
            );
            github.cancel(job).unwrap();
            message = listener.next(1).await;
        }
        let ends = kinds(&message).into_iter().filter(|kind| kind == "JobCompleted");
        assert_eq!((assigned(&message), ends.count()), (0, last_items));
        assert!(github.records().registrations.is_empty() && runner.try_wait().unwrap().is_none());
    }
}

#[tokio::test]
async fn a_third_assignment_can_be_withheld_for_good_or_until_a_runner_connects() {
    let settings = Settings { reassign_after: SOON, reassign_pause: Duration::ZERO, ..brisk() };
    let (host, listener) = (Host::new(), Listener::with(settings).await);
    let github = &listener.api.github;
    let mut jobs = Vec::new();
    for flaw in [Flaw::NoThirdAssignment, Flaw::ThirdAssignmentNeedsRunner] {
        github.inject_flaw(flaw.times(1));
        jobs.push(github.queue(JobSpec::new(["mac"])));
        let mut heard = Vec::new();
        while heard.len() < 4 {
            heard.extend(kinds(&listener.next(1).await));
        }
        assert_eq!(heard, ["JobAssigned", "JobCompleted"].repeat(2));
        assert_eq!(listener.poll(1).await.status, 202);
    }
    ended(start_runner(&host, &listener).await).await.ok();
    let records = github.records();
    assert!(records.is(jobs[0], JobState::Queued) && records.is(jobs[1], JobState::Completed));
}

#[tokio::test]
async fn a_stale_count_outlasts_jobs_and_sessions() {
    let mut listener = Listener::with(brisk()).await;
    listener.api.github.add_phantom_job(listener.set);
    assert_eq!(assigned(&listener.next(9).await), 1);
    let job = listener.queue();
    assert_eq!(assigned(&listener.next(9).await), 2);
    listener.api.github.cancel(job).unwrap();
    listener.on_session(Method::DELETE).await;
    listener.session = listener.open().await.body;
    assert_eq!(assigned(&listener.session), 1);
}
