//! What the GitHub client finds out about a workflow run, which decides who may use a cache.

use std::{fs, sync::Arc};

use tartfleet_github::{Client, Clients, Error, Priority, Timeouts};
use tartfleet_model::cache::Trust;
use tartfleet_model::fleet::Fleet;
use tartfleet_model::github::RunOrigin;
use tartfleet_service::Secrets;
use tartfleet_sim::{
    GitHub, JobSpec,
    github::{Access, App, AppKey, Effect, Endpoint, Head, RestFault, Settings, TOKEN},
};
use tempfile::TempDir;

/// A client with a stand-in GitHub of its own.
struct Asker {
    github: GitHub,
    clients: Clients,
    client: Arc<Client>,
    _secrets: TempDir,
}

impl Asker {
    async fn new() -> Self {
        Self::with(Settings::default()).await
    }

    /// It signs in as the App of the settings, if they have one.
    async fn with(settings: Settings) -> Self {
        let secrets = TempDir::new().unwrap();
        let (login, secret) = match &settings.app {
            Some(app) => ("app: {id: 1, key_file: secret}", app.key.pkcs1_pem.as_str()),
            None => ("token_file: secret", TOKEN),
        };
        fs::write(secrets.path().join("secret"), secret).unwrap();
        let github = GitHub::start(settings).await.unwrap();
        let clients = Clients::new(Secrets::new(secrets.path()), Timeouts::default());
        let yaml = format!("github: {{url: '{}/acme', {login}}}\npools: []", github.url());
        let client = clients.get(&Fleet::parse(&yaml).unwrap().github.unwrap());
        Self { github, clients, client, _secrets: secrets }
    }

    fn run_of(&self, job: JobSpec) -> u64 {
        let id = self.github.queue(job);
        self.github.records().job(id).unwrap().run_id()
    }

    async fn origin(&self, job: JobSpec) -> Result<RunOrigin, Error> {
        let repository = job.repository.clone();
        self.client.run_origin(&repository, self.run_of(job)).await
    }

    async fn assert_trust(&self, job: JobSpec, wanted: Trust, words: &str) {
        let (trust, why) = self.origin(job.clone()).await.unwrap().trust();
        assert!(trust == wanted && why.contains(words), "{trust:?}, because {why}: {job:?}");
    }

    fn calls_to(&self, endpoint: Endpoint) -> usize {
        self.github.records().calls_to(endpoint).count()
    }
}

fn push() -> JobSpec {
    JobSpec::default()
}

#[tokio::test]
async fn only_the_default_branch_writes_and_a_strangers_code_gets_nothing() {
    let app = Some(App::new(1, AppKey::generate().unwrap()));
    for settings in [Settings::default(), Settings { app, ..Settings::default() }] {
        let asker = Asker::with(settings).await;
        let deleted_fork =
            JobSpec { head: Head::DeletedFork, ..push().triggered_by("pull_request") };
        for (job, trust, words) in [
            (push(), Trust::Write, "default branch"),
            (push().triggered_by("schedule"), Trust::Write, "default branch"),
            (push().on_branch("topic"), Trust::Read, "not a job of the default branch"),
            (push().on_tag("v1"), Trust::Read, "not a job of the default branch"),
            (push().pull_request(), Trust::Read, "pull_request"),
            (push().pull_request().in_fork().on_branch("main"), Trust::None, "fork"),
            (deleted_fork, Trust::None, "fork"),
            (push().triggered_by("pull_request_target"), Trust::None, "stranger"),
        ] {
            asker.assert_trust(job, trust, words).await;
        }
    }
}

#[tokio::test]
async fn without_contents_a_run_costs_one_call_and_the_refusal_is_no_problem() {
    let asker = Asker::new().await;
    for _ in 0..8 {
        asker.assert_trust(push(), Trust::Write, "").await;
    }
    // The repository, the refused comparison and the tags are each paid for once.
    assert_eq!(asker.github.records().rest_calls().filter(|call| call.counted).count(), 8 + 3);
    assert_eq!(asker.clients.views()[0].paused, None);

    asker.assert_trust(push().pull_request(), Trust::Read, "").await;
    assert_eq!(asker.calls_to(Endpoint::ListTags), 8, "a reader needs no tags");
}

#[tokio::test]
async fn without_contents_a_tag_with_the_default_branchs_name_stops_all_writing() {
    for is_hidden in [false, true] {
        let asker = Asker::new().await;
        if is_hidden {
            asker.github.inject(RestFault::new(Effect::Status(404)).on(Endpoint::CompareCommits));
        }
        (0..250).for_each(|number| asker.github.add_tag("acme/app", &format!("v{number}")));
        asker.assert_trust(push(), Trust::Write, "").await;
        for job in [push().on_tag("main"), push()] {
            asker.assert_trust(job, Trust::Read, "delete that tag, or give").await;
        }
        asker.github.delete_tag("acme/app", "main");
        asker.assert_trust(push(), Trust::Write, "").await;
    }
}

#[tokio::test]
async fn with_contents_the_commit_decides() {
    let asker = Asker::new().await;
    asker.github.change_faults(|faults| faults.may_read_contents = true);
    let name = "release/ü#1+50%";
    asker.github.set_default_branch("acme/app", name);
    let earlier = asker.run_of(push().on_branch(name));
    asker.assert_trust(push().on_tag(name), Trust::Read, "is not on the branch").await;
    let orphan = JobSpec { head: Head::OrphanTag, ..push().on_tag(name) };
    asker.assert_trust(orphan, Trust::Read, "No common ancestor").await;
    asker.assert_trust(push().on_branch(name), Trust::Write, "").await;
    asker.assert_trust(push(), Trust::Read, "not a job of the default branch").await;
    let origin = asker.client.run_origin("acme/app", earlier).await.unwrap();
    assert_eq!((origin.trust().0, asker.calls_to(Endpoint::ListTags)), (Trust::Write, 0));
}

#[tokio::test]
async fn a_failure_or_a_partial_listing_is_a_doubt() {
    for (effect, endpoint, cure) in [
        (Effect::Status(500), Endpoint::CompareCommits, "tartfleet doctor"),
        (Effect::Status(403), Endpoint::ListTags, "Contents: read"),
        (Effect::LaterPagesFail(404), Endpoint::ListTags, "Contents: read"),
    ] {
        let asker = Asker::new().await;
        (0..101).for_each(|number| asker.github.add_tag("acme/app", &format!("v{number}")));
        asker.github.inject(RestFault::new(effect).on(endpoint));
        asker.assert_trust(push(), Trust::Read, cure).await;
    }
    let asker = Asker::new().await;
    (0..1000).for_each(|number| asker.github.add_tag("acme/app", &format!("v{number}")));
    asker.assert_trust(push(), Trust::Write, "").await;
    asker.github.add_tag("acme/app", "v1000");
    asker.assert_trust(push(), Trust::Read, "too many pages").await;
}

#[tokio::test]
async fn a_run_or_a_repository_that_cannot_be_read_is_an_error() {
    let asker = Asker::new().await;
    asker.github.inject(RestFault::new(Effect::Status(404)).on(Endpoint::GetRepository).times(1));
    assert!(asker.origin(push()).await.unwrap_err().to_string().contains("the repository"));
    let run = asker.run_of(push());
    for name in ["acme/other", "acme/other/../app", ""] {
        assert!(asker.client.run_origin(name, run).await.is_err(), "{name}");
    }
    asker.github.change_faults(|faults| faults.actions_permission = Access::Forbidden);
    assert_eq!(asker.origin(push()).await.unwrap_err().status(), Some(403));
}

#[tokio::test]
async fn a_repository_keeps_its_id_when_its_name_passes_to_another() {
    let asker = Asker::new().await;
    let run = asker.run_of(push());
    asker.github.rename_repository("acme/app", "acme/shop").unwrap();
    let redirected = asker.client.run_origin("acme/app", run).await.unwrap();
    assert_eq!(redirected.trust().0, Trust::Write);
    assert_eq!(asker.origin(push().repository("acme/shop")).await.unwrap(), redirected);
    assert_ne!(asker.origin(push()).await.unwrap().repository_id, redirected.repository_id);
    assert!(asker.client.run_origin("acme/app", run).await.is_err());
}

#[tokio::test]
async fn look_ups_leave_some_of_the_allowance_for_runners() {
    let asker = Asker::with(Settings { calls_per_hour: 40, ..Settings::default() }).await;
    while asker.origin(push()).await.is_ok() {}
    assert_eq!(asker.clients.views()[0].allowance.unwrap().remaining, 4);
    asker.client.repositories(Priority::Upkeep).await.unwrap();
}
