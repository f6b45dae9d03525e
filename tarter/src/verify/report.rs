//! The steps of a run with their results and times, in a form that is safe to publish.

use std::{fmt, time::Duration};

use serde::Serialize;
use tartfleet_model::base::printable;
use tokio::time::{Instant, timeout_at};

use crate::{health::HostChecks, secrets::Secrets};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Passed,
    /// Jobs run, but something that some pools need is amiss.
    Warning,
    Failed,
    /// An earlier failure left nothing to try.
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub state: State,
    pub detail: String,
    pub cure: Option<String>,
}

impl Finding {
    /// From what a step saw, or what it found wrong.
    pub fn of(result: anyhow::Result<String>, cure: &str) -> Self {
        match result {
            Ok(detail) => Self { state: State::Passed, detail, cure: None },
            Err(error) => {
                Self { state: State::Failed, detail: format!("{error:#}"), cure: Some(cure.into()) }
            }
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
    pub seconds: f64,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, finding: Finding { state, detail, cure }, seconds } = self;
        let mark = match state {
            State::Passed => "pass",
            State::Warning => "warn",
            State::Failed => "FAIL",
            State::Skipped => "skip",
        };
        write!(f, "{mark}  {seconds:5.1}s  {name}: {detail}")?;
        cure.iter().try_for_each(|cure| write!(f, "\n{:14}Cure: {cure}", ""))
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub tarter: &'static str,
    pub tart: Option<String>,
    pub macos: Option<String>,
    pub chip: Option<String>,
    pub ec2: bool,
    pub image: Option<String>,
    pub passed: bool,
    pub steps: Vec<Step>,
}

impl Report {
    pub(super) fn new(tart: Option<String>, host: &HostChecks) -> Self {
        Self {
            tarter: env!("CARGO_PKG_VERSION"),
            tart: tart.as_deref().map(publishable),
            macos: host.macos.as_ref().map(ToString::to_string),
            chip: host.processor.as_deref().map(publishable),
            ec2: host.is_ec2,
            image: None,
            passed: false,
            steps: Vec::new(),
        }
    }

    pub(super) fn finish(&mut self, recorder: Recorder<'_>) {
        self.passed = !recorder.has_failed();
        self.steps = recorder.steps;
    }
}

/// Runs the steps against one deadline, and keeps their results.
pub struct Recorder<'a> {
    show: &'a dyn Fn(&Step),
    deadline: Instant,
    step_began: Instant,
    steps: Vec<Step>,
}

impl<'a> Recorder<'a> {
    pub fn new(time_for_all: Duration, show: &'a dyn Fn(&Step)) -> Self {
        let now = Instant::now();
        Self { show, deadline: now + time_for_all, step_began: now, steps: Vec::new() }
    }

    pub fn has_failed(&self) -> bool {
        self.steps.iter().any(|step| step.finding.state == State::Failed)
    }

    /// Returns whether the step passed.
    pub async fn run(
        &mut self,
        name: &'static str,
        cure: &str,
        step: impl Future<Output = anyhow::Result<String>>,
    ) -> bool {
        let finding = self.find(cure, step).await;
        let passed = finding.state == State::Passed;
        self.record(name, finding);
        passed
    }

    pub async fn run_as_warning(
        &mut self,
        name: &'static str,
        cure: &str,
        step: impl Future<Output = anyhow::Result<String>>,
    ) {
        let mut finding = self.find(cure, step).await;
        if finding.state == State::Failed {
            finding.state = State::Warning;
        }
        self.record(name, finding);
    }

    pub fn skip(&mut self, name: &'static str, why: &str) {
        self.record(name, Finding { state: State::Skipped, detail: why.into(), cure: None });
    }

    pub fn restart_clock(&mut self) {
        self.step_began = Instant::now();
    }

    pub fn record(&mut self, name: &'static str, mut finding: Finding) {
        finding.detail = publishable(&finding.detail);
        finding.cure = finding.cure.as_deref().map(publishable);
        let seconds = (self.step_began.elapsed().as_secs_f64() * 10.0).round() / 10.0;
        let step = Step { name, finding, seconds };
        (self.show)(&step);
        self.steps.push(step);
        self.restart_clock();
    }

    async fn find(
        &self,
        cure: &str,
        step: impl Future<Output = anyhow::Result<String>>,
    ) -> Finding {
        match timeout_at(self.deadline, step).await {
            Ok(result) => Finding::of(result, cure),
            Err(_) => Finding::of(
                Err(anyhow::anyhow!("the five minutes ran out before it was settled")),
                "cure the steps that took long, and try again",
            ),
        }
    }
}

/// One line, with neither the user's name nor anything that looks like a credential.
fn publishable(text: &str) -> String {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let text = home.map_or(text.into(), |home| text.replace(&*home.to_string_lossy(), "~"));
    printable(Secrets::default().mask(&text).trim(), 1000)
}
