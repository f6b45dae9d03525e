//! Tries what a fleet needs of GitHub and AWS, changing nothing, and says what to put right.

use std::{path::Path, time::Duration};

use futures::future::join_all;
use tartfleet_github::{Client, Clients, Error, Priority::Upkeep, Secrets, Timeouts};
use tartfleet_model::{Check, CheckState, Demand, Fleet, GitHub, Pool, ScaleSetName};
use tokio::time::timeout;

use crate::intake::sqs;

/// Inside the time that the CLI waits for a controller.
const PATIENCE: Duration = Duration::from_secs(35);

/// For a fleet that no controller is running yet.
pub async fn examine_here(fleet: &Fleet, secrets_dir: &Path) -> Vec<Check> {
    let secrets = Secrets::new(secrets_dir);
    examine(fleet, &Clients::new(secrets.clone(), Timeouts::default()), &secrets).await
}

pub async fn examine(fleet: &Fleet, clients: &Clients, secrets: &Secrets) -> Vec<Check> {
    let scopes = fleet.githubs().into_iter().map(async |github| {
        let mut exam = Exam { github, client: &clients.get(github), checks: Vec::new() };
        if timeout(PATIENCE, exam.run(fleet, secrets)).await.is_err() {
            exam.note(
                "the rest",
                Err(fault("no answer in time", "check url, proxy and the network")),
            );
        }
        exam.checks
    });
    join_all(scopes).await.concat()
}

struct Exam<'a> {
    github: &'a GitHub,
    client: &'a Client,
    checks: Vec<Check>,
}

impl Exam<'_> {
    async fn run(&mut self, fleet: &Fleet, secrets: &Secrets) {
        let read =
            self.github.secret_files().try_for_each(|(_, file)| secrets.read(file).map(drop));
        let has_secrets = self.note(
            "secret files",
            read.map(|()| "readable".into())
                .map_err(|it| fault(it, "put the file in the secrets folder")),
        );

        let may_manage = self.client.registration_token().await;
        let is_told = !has_secrets
            && may_manage.as_ref().is_err_and(|it| matches!(it.cause(), Error::Secret(_)));
        let may_manage =
            may_manage.map_err(|error| self.advise(&error, self.github.url.scope().permission()));
        // Without this, every later call to GitHub would fail in the same way.
        if !is_told && self.note("credentials", may_manage.map(|_| "may manage runners".into())) {
            for demand in [Demand::ScaleSet, Demand::Webhook] {
                for pool in fleet.pools_of(self.github, demand) {
                    let found = self.pool(pool).await;
                    self.note(&format!("pool {}", pool.name), found);
                }
            }
            let needed = fleet.pools_of(self.github, Demand::Webhook).next().is_some();
            // A scale set needs them only for `why`.
            let jobs = self.jobs().await.map_err(|it| if needed { it } else { warning(it) });
            self.note("jobs", jobs);
            let program = self.runner_program().await;
            self.note("runner program", program);
        }
        if let Some(queue) = &self.github.sqs_queue_url {
            let cure = "check sqs_queue_url, and give the controller AWS credentials with \
                        sqs:ReceiveMessage, sqs:DeleteMessage and sqs:GetQueueAttributes on it";
            let found = sqs::backlog(queue).await.map(|count| format!("{count} messages wait"));
            self.note("queue", found.map_err(|error| fault(error, cure)));
        }
    }

    async fn pool(&self, pool: &Pool) -> Result<String, Fault> {
        let advise = |error| self.advise(&error, self.github.url.scope().permission());
        let group = pool.runner_group.as_ref();
        if pool.demand == Demand::Webhook {
            self.client.group_id(group).await.map_err(advise)?;
            return Ok(format!(
                "registers in the group {}",
                group.map_or("Default", |it| it.as_str())
            ));
        }
        let name = ScaleSetName::of(pool, self.github);
        match self.client.find_set(&name).await.map_err(advise)? {
            None => Ok("its scale set will be made".into()),
            Some(set) if set.labels().len() == 1 && pool.labels.len() > 1 => Err(fault(
                "its scale set has only its name as a label",
                "if that lasts after `apply`, turn on DistributedTask.AllowRunnerScaleSetCustomLabels in GHES",
            )),
            Some(_) => Ok("its scale set exists".into()),
        }
    }

    async fn jobs(&self) -> Result<String, Fault> {
        let advise =
            |error| self.advise(&error, "Actions: read (or the repo scope, for a classic token)");
        let repositories = self.client.repositories(Upkeep).await.map_err(advise)?;
        let Some(first) = repositories.first() else { return Ok("no repository to try".into()) };
        self.client.active_runs(Upkeep, first).await.map_err(advise)?;
        Ok(format!("may read those of {first}"))
    }

    async fn runner_program(&self) -> Result<String, Fault> {
        match self.client.runner_program(Upkeep).await {
            Ok(Some(program)) => Ok(format!("nodes supply {} to older images", program.version)),
            Ok(None) => Err(warning(fault(
                "GitHub offers none with a checksum",
                "keep your images' own current",
            ))),
            Err(error) => Err(self.advise(&error, self.github.url.scope().permission())),
        }
    }

    fn advise(&self, error: &Error, permission: &str) -> Fault {
        let cure = match (error.cause(), error.cause().status()) {
            (_, Some(401)) if self.github.app.is_some() => {
                "check the App's id and key_file, and this machine's clock".into()
            }
            (_, Some(401)) => "put a valid token in token_file".into(),
            (_, Some(403 | 404)) => format!("check url, and grant {permission}"),
            (Error::NotSent(why), _) if why.contains("certificate") => {
                "if the server has a private CA, name it in ca_file".into()
            }
            (Error::NotSent(_), _) => "check url, proxy and the network".into(),
            _ => return Fault { cure: None, ..fault(error, "") },
        };
        fault(error, &cure)
    }

    /// Returns whether the check passed.
    fn note(&mut self, name: &str, found: Result<String, Fault>) -> bool {
        let (name, passed) = (format!("{}: {name}", self.github.url), found.is_ok());
        self.checks.push(match found {
            Ok(detail) => Check::new(name, CheckState::Passed, detail),
            Err(Fault { state, detail, cure }) => Check { name, state, detail, cure },
        });
        passed
    }
}

/// A check that did not pass, before it has its name.
struct Fault {
    state: CheckState,
    detail: String,
    cure: Option<String>,
}

fn fault(detail: impl ToString, cure: &str) -> Fault {
    Fault { state: CheckState::Failed, detail: detail.to_string(), cure: Some(cure.into()) }
}

fn warning(fault: Fault) -> Fault {
    Fault { state: CheckState::Warning, ..fault }
}
