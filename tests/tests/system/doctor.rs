//! `init` and `doctor`, from an empty folder to a fleet that GitHub will serve.

use std::{fs, path::PathBuf, time::Duration};

use serde_json::Value;
use tartfleet_sim::{
    GitHub, JobSpec,
    github::{Access, App, AppKey, GroupAccess, GroupId, PERSON, Settings, TOKEN},
};
use tartfleet_tests::{Deployment, Source, program, run};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    explaining::{url, why_says},
    scale_sets::polled,
};

/// An empty folder to run commands in, and a stand-in GitHub.
pub struct Newcomer {
    pub github: GitHub,
    folder: TempDir,
}

impl Newcomer {
    pub async fn with(settings: Settings) -> Self {
        Self { github: GitHub::start(settings).await.unwrap(), folder: TempDir::new().unwrap() }
    }

    /// Has run `init` for `scope`, and saved a token.
    async fn with_token(settings: Settings, scope: &str) -> Self {
        let newcomer = Self::with(settings).await;
        run(&mut newcomer.init(scope)).await.unwrap();
        fs::write(newcomer.path("github-token"), TOKEN).unwrap();
        newcomer
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn tartfleet(&self, arguments: &[&str]) -> Command {
        let mut command = program("tartfleet");
        command.current_dir(self.folder.path()).args(arguments);
        command
    }

    pub fn init(&self, scope: &str) -> Command {
        self.tartfleet(&["init", &format!("{}/{scope}", self.github.url())])
    }

    pub async fn doctor(&self, healthy: bool, words: &str) -> String {
        let output = self.tartfleet(&["doctor", "-f", "fleet.yaml"]).output().await.unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() == healthy && said.contains(words), "{words:?}: {said}");
        said
    }

    async fn first_pool(&self, file: &str) -> Value {
        let json = run(&mut self.tartfleet(&["check", "-o", "json", "-f", file])).await.unwrap();
        serde_json::from_str::<Value>(&json).unwrap()["pools"][0].take()
    }

    fn edit_fleet(&self, from: &str, to: &str) {
        let yaml = fs::read_to_string(self.path("fleet.yaml")).unwrap();
        assert!(yaml.contains(from), "{yaml}");
        fs::write(self.path("fleet.yaml"), yaml.replacen(from, to, 1)).unwrap();
    }
}

fn token_lasting(days: u64) -> Settings {
    let expires = tartfleet_service::now() + Duration::from_hours(24 * days + 1);
    Settings { token_expires: expires.to_string().parse().ok(), ..Settings::default() }
}

#[tokio::test]
async fn init_writes_a_file_that_doctor_guides_to_health() {
    let newcomer = Newcomer::with(Settings::default()).await;
    run(&mut newcomer.init("acme/")).await.unwrap();
    assert!(run(&mut newcomer.init("acme/")).await.unwrap_err().contains("exists already"));

    let said = newcomer.doctor(false, "there is no such file; create it").await;
    assert_eq!(said.matches("github-token").count(), 1, "{said}");
    fs::write(newcomer.path("github-token"), "wrong").unwrap();
    newcomer.doctor(false, "put a valid token in token_file").await;
    fs::write(newcomer.path("github-token"), TOKEN).unwrap();
    for access in [Access::Forbidden, Access::Hidden] {
        newcomer.github.change_faults(|faults| faults.runners_permission = access);
        let said = newcomer.doctor(false, "grant Self-hosted runners: write").await;
        assert!(said.contains("Administration: read") && said.contains("resource owner"), "{said}");
    }
    newcomer.github.change_faults(|faults| faults.runners_permission = Access::Granted);
    assert!(!newcomer.doctor(true, "its scale set will be made").await.contains("warn"));
    assert!(newcomer.github.records().scale_sets.is_empty(), "it changes nothing");

    newcomer.edit_fleet("# runner_group", "runner_group");
    newcomer.doctor(false, "there is no runner group \"iOS\"").await;

    newcomer.edit_fleet("runner_group: iOS", "demand: webhook");
    newcomer.edit_fleet("  token_file", "  webhook_secret_file: github-token\n  token_file");
    newcomer.github.add_repository("acme/app");
    newcomer.github.change_faults(|faults| faults.actions_permission = Access::Forbidden);
    newcomer.doctor(false, "grant Actions: read").await;
}

#[tokio::test]
async fn doctor_fails_for_a_cache_whose_runs_cannot_be_read() {
    let newcomer = Newcomer::with_token(Settings::default(), "acme").await;
    newcomer.edit_fleet("# cache", "cache");
    newcomer.doctor(true, "the credentials see no repository").await;
    newcomer.github.add_repository("acme/app");
    assert!(!newcomer.doctor(true, "may read those of acme/app").await.contains("warn"));
    newcomer.github.change_faults(|faults| faults.actions_permission = Access::Forbidden);
    let said = newcomer.doctor(false, "no job of pool tart-macos gets a cache").await;
    assert!(said.contains("grant Actions: read"), "{said}");
}

#[tokio::test]
async fn init_suggests_a_name_that_no_ordinary_mac_has_and_memory_for_xcode() {
    let newcomer = Newcomer::with_token(Settings::default(), "acme").await;
    let pool = newcomer.first_pool("fleet.yaml").await;
    assert_eq!(pool["labels"], serde_json::json!(["tart-macos"]));
    // A Mac may have less to give.
    assert!(cfg!(target_os = "macos") || pool["memory"] == "12GiB", "{pool}");
}

#[tokio::test]
async fn doctor_says_whom_a_runner_group_shuts_out() {
    let newcomer = Newcomer::with_token(Settings::default(), "acme").await;
    newcomer.github.publish_repository("acme/site");
    let said = newcomer.doctor(true, "shuts out public repositories").await;
    assert!(said.contains("warn") && said.contains("fork"), "{said}");

    let open = GroupAccess { allows_public: true, ..GroupAccess::default() };
    newcomer.github.set_group_access(GroupId::DEFAULT, open.clone()).unwrap();
    assert!(!newcomer.doctor(true, "admits every repository").await.contains("warn"));

    let workflow = "acme/app/.github/workflows/release.yml@refs/heads/main";
    let (repositories, workflows) = (Some(vec!["acme/app".into()]), Some(vec![workflow.into()]));
    let narrow = GroupAccess { repositories, workflows, ..open };
    newcomer.github.set_group_access(GroupId::DEFAULT, narrow).unwrap();
    let said = newcomer.doctor(true, "every repository but acme/app").await;
    assert!(said.contains(&format!("every workflow but {workflow}")), "{said}");

    let repository = Newcomer::with_token(Settings::default(), "acme/site").await;
    assert!(!repository.doctor(true, "will be made").await.contains("runner group"));
}

#[tokio::test]
async fn a_public_repositorys_job_waits_until_the_group_admits_it() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 1).await;
    polled(&fleet).await;
    fleet.github.publish_repository("acme/app");
    let job = fleet.github.queue(JobSpec::new(["macos"]));
    why_says(&fleet, &url(&fleet, job), &["has not offered it", "runner group Default", "public"])
        .await;
    let open = GroupAccess { allows_public: true, ..GroupAccess::default() };
    fleet.github.set_group_access(GroupId::DEFAULT, open).unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn doctor_asks_for_a_repository_in_place_of_a_personal_account() {
    let key = AppKey::generate().unwrap();
    let settings = Settings { app: Some(App::new(123, key.clone())), ..Settings::default() };
    let newcomer = Newcomer::with_token(settings, PERSON).await;
    let cure = "give the URL of one of its repositories";
    assert!(!newcomer.doctor(false, cure).await.contains("grant"));

    fs::write(newcomer.path("app.pem"), key.pkcs1_pem).unwrap();
    newcomer.edit_fleet("token_file: github-token", "app: {id: 123, key_file: app.pem}");
    newcomer.doctor(false, cure).await;
}

#[tokio::test]
async fn doctor_does_not_take_an_ip_allow_list_for_a_missing_permission() {
    let newcomer = Newcomer::with_token(Settings::default(), "acme").await;
    newcomer.github.change_faults(|faults| faults.outside_ip_allow_list = true);
    assert!(!newcomer.doctor(false, "Cure: add the public addresses").await.contains("grant"));
}

#[tokio::test]
async fn doctor_warns_of_a_token_only_in_its_last_two_weeks() {
    let soon = Newcomer::with_token(token_lasting(13), "acme").await;
    assert!(soon.doctor(true, "the token expires in 13d").await.contains("warn"));
    let later = Newcomer::with_token(token_lasting(14), "acme").await;
    assert!(!later.doctor(true, "will be made").await.contains("warn"));
}

#[tokio::test]
async fn status_warns_of_an_expiring_token_until_it_is_replaced() {
    let fleet = Deployment::start(Source::GITHUB_COM, token_lasting(13), &["--sweep-interval=1s"]);
    let fleet = fleet.await.and("", 1).await;
    fleet.status_says("the token expires in 13d").await;
    fleet.github.rotate_token("the next");
    fleet.write_secret("github-token", "the next");
    fleet.status_says("No problems.").await;
}
