//! `init --app`, followed as a browser would follow it.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use regex_lite::Regex;
use reqwest::{Client, Url, redirect::Policy};
use serde_json::{Value, json};
use tartfleet_service::Daemon;
use tartfleet_sim::github::{Effect, Endpoint, Flow, PERSON, RestFault, Settings};
use tartfleet_tests::{eventually, run};

use crate::{browser::Browser, doctor::Newcomer};

/// A running `init --app`.
struct Init {
    process: Daemon,
    /// The first address that it printed.
    url: String,
    http: Client,
}

impl Init {
    async fn start(newcomer: &Newcomer, scope: &str, flags: &[&str]) -> Self {
        let mut command = newcomer.init(scope);
        command.args(["--app", "--http=127.0.0.1:0"]).args(flags);
        let process = Daemon::spawn(&mut command, newcomer.path("output")).unwrap();
        let address = Regex::new(r"(?m)^  (http\S+)\n").unwrap();
        eventually("it prints an address", async || {
            assert!(!process.logs().contains("error: "), "{}", process.logs());
            address.is_match(&process.logs())
        })
        .await;
        let url = address.captures(&process.logs()).unwrap()[1].to_owned();
        let ca = newcomer
            .github
            .ca_pem()
            .map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
        let http = Client::builder().no_proxy().tls_certs_only(ca).redirect(Policy::none());
        Self { process, url, http: http.build().unwrap() }
    }

    async fn get(&self, url: &str) -> (u16, String) {
        let answer = self.http.get(url).send().await.unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    }

    /// Submits the page's form number `form` to GitHub, and returns where GitHub sends the browser.
    async fn confirm(&self, form: usize, name: Option<&str>) -> String {
        let (_, page) = self.get(&self.url).await;
        let manifest = attributes(&page, "value").remove(form);
        let mut fields = Url::parse("http://form").unwrap();
        (fields.query_pairs_mut().append_pair("manifest", &manifest))
            .extend_pairs(name.map(|name| ("name", name)));
        let request = (self.http.post(attributes(&page, "action").remove(form)))
            .header("content-type", "application/x-www-form-urlencoded")
            .body(fields.query().unwrap().to_owned());
        let answer = request.send().await.unwrap();
        assert!(answer.status().is_redirection(), "{}", answer.text().await.unwrap());
        answer.headers()["location"].to_str().unwrap().to_owned()
    }

    /// Follows the link of the page at `url`, and presses Install.
    async fn install_from(self, url: &str) {
        let (status, page) = self.get(url).await;
        assert_eq!(status, 200, "{page}");
        self.install(&attributes(&page, "href").remove(0)).await;
    }

    async fn install(mut self, url: &str) {
        assert_eq!(self.http.post(url).send().await.unwrap().status(), 200);
        assert!(self.process.wait().await.unwrap().success(), "{}", self.process.logs());
        assert!(!self.process.logs().contains("PRIVATE KEY"));
    }
}

fn attributes(page: &str, name: &str) -> Vec<String> {
    let attribute = Regex::new(&format!(r#" {name}="([^"]*)""#)).unwrap();
    let values = attribute.captures_iter(page);
    values.map(|found| found[1].replace("&quot;", "\"").replace("&amp;", "&")).collect()
}

fn permissions(newcomer: &Newcomer) -> Value {
    json!(newcomer.github.app().unwrap().permissions)
}

fn conversions(newcomer: &Newcomer) -> usize {
    newcomer.github.records().calls_to(Endpoint::ConvertManifest).count()
}

async fn refusal(newcomer: &Newcomer, scope: &str, flags: &[&str]) -> String {
    run(newcomer.init(scope).args(["--app", "--http=127.0.0.1:0"]).args(flags)).await.unwrap_err()
}

#[tokio::test]
async fn an_organisation_gets_an_app_with_just_the_permissions_needed() {
    let newcomer = Newcomer::with(Settings::default()).await;
    newcomer.github.add_repository("acme/app");
    let init = Init::start(&newcomer, "acme", &[]).await;
    assert!(init.process.logs().contains("ssh -L"), "{}", init.process.logs());
    let back = init.confirm(0, None).await;
    init.install_from(&back).await;

    let needed =
        json!({"metadata": "read", "actions": "read", "organization_self_hosted_runners": "write"});
    assert_eq!(permissions(&newcomer), needed);
    assert_eq!(fs::metadata(newcomer.path("app.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!newcomer.doctor(true, "may read those of acme/app").await.contains("warn"));
}

#[tokio::test]
async fn a_repositorys_app_belongs_to_its_organisation_or_its_person() {
    for owner in ["acme", PERSON] {
        let newcomer = Newcomer::with(Settings::default()).await;
        let init = Init::start(&newcomer, &format!("{owner}/app"), &[]).await;
        let back = init.confirm(0, None).await;
        init.install_from(&back).await;
        let needed = json!({"metadata": "read", "actions": "read", "administration": "write"});
        assert_eq!(permissions(&newcomer), needed);
        assert_eq!(newcomer.github.app().unwrap().registered_by, owner);
        assert!(!newcomer.doctor(true, "may manage runners").await.contains("warn"));
    }
}

#[tokio::test]
async fn a_private_ghes_needs_its_ca_and_a_choice_of_owner() {
    let newcomer =
        Newcomer::with(Settings { tls: true, flow: Flow::Ghes, ..Settings::default() }).await;
    let scope = format!("{PERSON}/app");
    assert!(refusal(&newcomer, &scope, &[]).await.contains("--ca-file"));
    fs::write(newcomer.path("our-ca.pem"), newcomer.github.ca_pem().unwrap()).unwrap();
    let init = Init::start(&newcomer, &scope, &["--ca-file=our-ca.pem"]).await;
    let back = init.confirm(1, None).await;
    init.install_from(&back).await;
    newcomer.doctor(true, "may manage runners").await;
}

#[tokio::test]
async fn an_app_that_was_created_under_another_account_is_pointed_out() {
    let newcomer = Newcomer::with(Settings { flow: Flow::Ghes, ..Settings::default() }).await;
    let init = Init::start(&newcomer, "acme/app", &[]).await;
    let (_, page) = init.get(&init.confirm(1, None).await).await;
    assert!(page.contains("belongs to octocat"), "{page}");
    eventually("it says so too", async || init.process.logs().contains("belongs to octocat")).await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_an_app_is_created() {
    let newcomer = Newcomer::with(Settings::default()).await;
    for (scope, flags, words) in [
        ("enterprises/big", &[][..], "cannot manage an enterprise's runners"),
        (PERSON, &[], "give the URL of one of its repositories"),
        ("acme", &["--file=-"], "give --file a path"),
        ("acme", &["--file=absent/fleet.yaml"], "cannot write"),
        ("acme", &["--file=app.pem"], "another name"),
    ] {
        let said = refusal(&newcomer, scope, flags).await;
        assert!(said.contains(words), "{words:?}: {said}");
    }
    let exposed = run(newcomer.init("acme").args(["--app", "--http=0.0.0.0:0"])).await.unwrap_err();
    assert!(exposed.contains("loopback"), "{exposed}");
    for file in ["fleet.yaml", "app.pem"] {
        fs::write(newcomer.path(file), "precious").unwrap();
        let said = refusal(&newcomer, "acme", &[]).await;
        assert!(said.contains(&format!("{file} exists already")), "{said}");
        assert_eq!(fs::read_to_string(newcomer.path(file)).unwrap(), "precious");
        fs::remove_file(newcomer.path(file)).unwrap();
    }
    assert_eq!(fs::read_dir(newcomer.path("")).unwrap().count(), 0, "nothing is left behind");
}

#[tokio::test]
async fn the_key_is_fetched_once_and_only_when_it_can_be_saved() {
    let newcomer = Newcomer::with(Settings::default()).await;
    let init = Init::start(&newcomer, "acme", &[]).await;
    let back = init.confirm(0, Some("<script>&")).await;
    let (before_state, _) = back.split_once("&state=").unwrap();
    let (bare, _) = init.url.split_once('?').unwrap();
    for url in [before_state, &format!("{before_state}&state=wrong"), bare] {
        let (status, page) = init.get(url).await;
        assert!(status == 403 && !page.contains("state="), "{url}: {status} {page}");
    }
    fs::write(newcomer.path("app.pem"), "precious").unwrap();
    assert!(init.get(&back).await.1.contains("app.pem exists already"));
    assert_eq!(conversions(&newcomer), 0);
    fs::remove_file(newcomer.path("app.pem")).unwrap();

    newcomer
        .github
        .inject(RestFault::new(Effect::Status(502)).on(Endpoint::ConvertManifest).times(1));
    assert!(init.get(&back).await.1.contains("502"));
    let (first, reloaded) = tokio::join!(init.get(&back), init.get(&back));
    assert_eq!((&first, conversions(&newcomer)), (&reloaded, 2));
    assert!(first.1.contains("&lt;script&gt;&amp;") && !first.1.contains("<script>"), "{first:?}");
    assert_eq!(init.get(&init.url).await, first, "no second App is offered");
    init.install_from(&back).await;
}

#[tokio::test]
async fn an_interrupted_init_keeps_the_key_and_is_finished_by_the_same_command() {
    let newcomer = Newcomer::with(Settings::default()).await;
    let mut init = Init::start(&newcomer, "acme", &[]).await;
    assert_eq!(init.get(&init.confirm(0, None).await).await.0, 200);
    assert!(!init.process.stop(Signal::SIGINT).await.unwrap().success());
    assert!(init.process.logs().contains("run the same command again"), "{}", init.process.logs());
    newcomer.doctor(false, "is not installed").await;

    let again = Init::start(&newcomer, "acme", &[]).await;
    let url = again.url.clone();
    again.install(&url).await;
    assert_eq!(conversions(&newcomer), 1);
    newcomer.doctor(true, "may manage runners").await;
    assert!(refusal(&newcomer, "beta", &[]).await.contains("exists already"));
}

#[tokio::test]
#[ignore = "needs Chromium; .ci/run runs it"]
async fn a_browser_gets_through_with_three_clicks() {
    let newcomer = Newcomer::with(Settings::default()).await;
    let (mut init, browser) = (Init::start(&newcomer, "acme", &[]).await, Browser::start().await);
    browser.open(&init.url).await;
    for (words, control) in [("Create the App", "button"), ("is saved", "a"), ("Install", "button")]
    {
        browser.shows(words).await;
        browser.evaluate(&format!("document.querySelector('{control}').click()")).await;
    }
    browser.shows("The App is installed").await;
    browser.close().await;
    assert!(init.process.wait().await.unwrap().success(), "{}", init.process.logs());
}
