//! The REST calls that tartfleet makes.

use std::{collections::BTreeSet, time::Duration};

use reqwest::{Method, RequestBuilder, Response, StatusCode, header::ACCEPT};
use serde::Deserialize;
use serde_json::json;
use tartfleet_model::{
    GitHub, GitHubJobId, GitHubUrl, JitConfig, Job, Label, RegistrationId, RunnerName, Scope,
    printable,
};

use crate::{Error, Secrets, job::WorkflowJob};

/// GitHub itself gives up on a call after 10 s.
const TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_RUNNER_GROUP: u64 = 1;

pub struct Api {
    http: reqwest::Client,
    secrets: Secrets,
}

pub struct Registered {
    pub id: RegistrationId,
    pub jit_config: JitConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Gone,
    /// Refused, because the runner has a job.
    Busy,
}

#[derive(Deserialize)]
struct Listed {
    id: RegistrationId,
    name: String,
}

impl Api {
    pub fn new(secrets: Secrets) -> Result<Self, Error> {
        let agent = concat!("tartfleet/", env!("CARGO_PKG_VERSION"));
        let http = reqwest::Client::builder().user_agent(agent).timeout(TIMEOUT).build()?;
        Ok(Self { http, secrets })
    }

    pub async fn register(
        &self,
        github: &GitHub,
        name: &RunnerName,
        labels: &BTreeSet<Label>,
    ) -> Result<Registered, Error> {
        #[derive(Deserialize)]
        struct Answer {
            runner: Listed,
            encoded_jit_config: String,
        }
        let body = json!({"name": name, "runner_group_id": DEFAULT_RUNNER_GROUP, "labels": labels});
        let path = format!("{}/generate-jitconfig", runners(&github.url));
        let answer: Answer =
            send(self.request(github, Method::POST, &path)?.json(&body)).await?.json().await?;
        Ok(Registered {
            id: answer.runner.id,
            jit_config: JitConfig::new(answer.encoded_jit_config),
        })
    }

    pub async fn find_registration(
        &self,
        github: &GitHub,
        name: &RunnerName,
    ) -> Result<Option<RegistrationId>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            runners: Vec<Listed>,
        }
        let request = self.request(github, Method::GET, &runners(&github.url))?;
        let answer: Answer = send(request.query(&[("name", name)])).await?.json().await?;
        Ok(answer.runners.into_iter().find(|it| it.name == name.as_str()).map(|it| it.id))
    }

    pub async fn delete_registration(
        &self,
        github: &GitHub,
        id: RegistrationId,
    ) -> Result<Deletion, Error> {
        let path = format!("{}/{}", runners(&github.url), id.0);
        match send(self.request(github, Method::DELETE, &path)?).await {
            Ok(_) => Ok(Deletion::Gone),
            Err(error) => match error.status() {
                Some(StatusCode::NOT_FOUND) => Ok(Deletion::Gone),
                Some(StatusCode::UNPROCESSABLE_ENTITY) => Ok(Deletion::Busy),
                _ => Err(error),
            },
        }
    }

    pub async fn job(
        &self,
        github: &GitHub,
        repository: &str,
        id: GitHubJobId,
    ) -> Result<Job, Error> {
        let path = format!("/repos/{repository}/actions/jobs/{id}");
        let job: WorkflowJob =
            send(self.request(github, Method::GET, &path)?).await?.json().await?;
        let state = job.state().ok_or(Error::NoAnswer("the job's status is unknown".into()))?;
        Ok(job.into_job(state, github.url.origin(), repository, tartfleet_service::now()))
    }

    fn request(
        &self,
        github: &GitHub,
        method: Method,
        path: &str,
    ) -> Result<RequestBuilder, Error> {
        Ok((self.http.request(method, format!("{}{path}", api_base(&github.url))))
            .bearer_auth(self.secrets.read(&github.token_file)?)
            .header(ACCEPT, "application/vnd.github+json, application/json")
            .header("X-GitHub-Api-Version", "2022-11-28"))
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    #[derive(Default, Deserialize)]
    struct Failure {
        message: String,
    }
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let failure: Failure = response.json().await.unwrap_or_default();
    Err(Error::Status { status, message: printable(&failure.message, 300) })
}

fn api_base(url: &GitHubUrl) -> String {
    match url.origin().strip_prefix("https://") {
        Some(host) if host == "github.com" || host.ends_with(".ghe.com") => {
            format!("https://api.{host}")
        }
        _ => format!("{}/api/v3", url.origin()),
    }
}

fn runners(url: &GitHubUrl) -> String {
    match url.scope() {
        Scope::Repository { owner, name } => format!("/repos/{owner}/{name}/actions/runners"),
        Scope::Organization(name) => format!("/orgs/{name}/actions/runners"),
        Scope::Enterprise(slug) => format!("/enterprises/{slug}/actions/runners"),
    }
}
