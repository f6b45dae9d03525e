//! What people may do, from where and for how long, and the record of it.

use std::time::Duration;

use futures::StreamExt;
use nix::sys::signal::Signal;
use tartfleet_model::{access::Role, node::Admission};
use tartfleet_proto::{Authority, Client, Mirror};
use tartfleet_service::now;
use tartfleet_sim::{JobSpec, mac::FaultKind};
use tartfleet_tests::{Deployment, eventually, program, run};

use crate::members::{client, denied, join, member};

async fn laptop(fleet: &Deployment, arguments: &str) -> Result<String, String> {
    run(program("tartfleet").env("HOME", fleet.path("laptop")).args(arguments.split(' '))).await
}

async fn join_laptop(fleet: &Deployment, context: &str, token_flags: &str) {
    let create = Vec::from_iter(["token", "create"].into_iter().chain(token_flags.split(' ')));
    let token = fleet.tartfleet(&create).await.unwrap();
    let flags = format!("--controller {} --token {}", fleet.address, token.trim());
    laptop(fleet, &format!("join --name ada --context {context} {flags}")).await.unwrap();
}

#[tokio::test]
async fn a_laptop_keeps_several_contexts_and_is_told_when_one_has_expired() {
    let fleet = Deployment::new().await;
    join_laptop(&fleet, "brief", "--role admin --lifetime 1s").await;
    join_laptop(&fleet, "boss", "--role admin").await;
    join_laptop(&fleet, "look", "--role viewer").await;
    laptop(&fleet, "get nodes").await.unwrap();
    assert!(laptop(&fleet, "get audit").await.unwrap_err().contains("it takes admin"));
    laptop(&fleet, "get audit --context boss").await.unwrap();
    laptop(&fleet, "context use boss").await.unwrap();
    assert!(laptop(&fleet, "get credentials").await.unwrap().contains("viewer"));
    let list = laptop(&fleet, "context list").await.unwrap();
    assert!(list.lines().any(|line| line.starts_with('*') && line.contains("boss")), "{list}");
    assert!(laptop(&fleet, "context use other").await.is_err());
    assert!(laptop(&fleet, "context use ../..").await.is_err());

    eventually("it says so, with the cure", async || {
        let said = laptop(&fleet, "get nodes --context brief").await.err().unwrap_or_default();
        said.contains("expired at") && said.contains("tartfleet join --context brief")
    })
    .await;
    join_laptop(&fleet, "brief", "--role operator").await;
    laptop(&fleet, "get nodes").await.unwrap();
}

#[tokio::test]
async fn joining_replaces_a_context_only_when_told_to() {
    let fleet = Deployment::new().await;
    join_laptop(&fleet, "prod", "--role admin").await;
    let token = fleet.admin.create_token(Role::Viewer, Duration::from_mins(5), 1).await.unwrap();
    let again =
        format!("join --name ada --context prod --controller {} --token {token}", fleet.address);
    let refusal = laptop(&fleet, &again).await.unwrap_err();
    assert!(refusal.contains("holds the admin ada") && refusal.contains("--replace"), "{refusal}");
    laptop(&fleet, "get audit").await.unwrap();
    assert!(laptop(&fleet, &format!("{again} --replace")).await.unwrap().contains("viewer ada"));
}

#[tokio::test]
async fn a_name_that_the_store_never_saw_is_locked_out_until_it_joins_again() {
    let fleet = Deployment::new().await;
    let authority = Authority::load(&fleet.path("data/ca")).unwrap();
    let credentials = authority.issue(Role::Admin, &"ada".parse().unwrap()).unwrap();
    let issued = credentials.identity().unwrap().issued;
    eventually("its second is over", async || now().whole_seconds() > issued).await;
    assert!(fleet.tartfleet(&["revoke", "ada"]).await.unwrap_err().contains("--unseen"));
    fleet.tartfleet(&["revoke", "ada", "--unseen"]).await.unwrap();
    // She joins from the folder of which someone else has a copy.
    credentials.save(&fleet.path("ada")).unwrap();
    let ada = member(&fleet, Role::Admin, "ada").await;
    assert!(denied(client(&fleet, &credentials).pools().await));
    ada.pools().await.unwrap();
    let by_id = fleet.tartfleet(&["revoke", "3dc763c40636", "--unseen"]).await;
    assert!(by_id.unwrap().contains("nobody is locked out"));
}

#[tokio::test]
async fn a_mac_that_has_joined_is_not_renamed_by_joining_again() {
    let fleet = Deployment::new().await;
    member(&fleet, Role::Node, "mini").await;
    let token = fleet.admin.create_token(Role::Node, Duration::from_mins(5), 1).await.unwrap();
    let refusal = join(&fleet, &token, Role::Node, "studio", "mini").await.err().unwrap();
    assert!(refusal.contains("has joined as mini"), "{refusal}");
    assert!(
        fleet
            .admin
            .credentials()
            .await
            .unwrap()
            .iter()
            .all(|credential| credential.revoked.is_none())
    );
}

#[tokio::test]
async fn credentials_expire_on_a_connection_that_stays_open() {
    let fleet = Deployment::new().await;
    let (ttl, lifetime) = (Duration::from_mins(5), Some(Duration::from_secs(8)));
    let token = fleet.admin.create_token_lasting(Role::Viewer, ttl, 1, lifetime).await.unwrap();
    let viewer = join(&fleet, &token, Role::Viewer, "ada", "ada").await.unwrap();
    viewer.pools().await.unwrap();
    eventually("it is refused", async || denied(viewer.pools().await)).await;
}

#[tokio::test]
async fn revoking_ends_open_streams_and_outlasts_the_controller() {
    let mut fleet = Deployment::with_pool("", 1).await;
    fleet.start_endless_job().await;
    let runner = fleet.admin.runners(false).await.unwrap()[0].runner.name.to_string();
    let (ada, scaler) =
        (member(&fleet, Role::Operator, "ada").await, member(&fleet, Role::Scaler, "s").await);
    let mut log = Box::pin(ada.log(&runner, true).await.unwrap());
    log.next().await.unwrap().unwrap();
    let mut mirror: Mirror = Mirror::list(&scaler).await.unwrap();

    for name in ["ada", "s"] {
        fleet.tartfleet(&["revoke", name]).await.unwrap();
    }
    eventually("the log ends", async || denied(log.next().await.unwrap())).await;
    eventually("the watch ends", async || denied(mirror.changed().await)).await;
    for (target, words) in [("admin", "in use"), ("mac-1", "tartfleet remove"), ("x", "no cred")] {
        assert!(fleet.tartfleet(&["revoke", target]).await.unwrap_err().contains(words));
    }

    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    eventually("she is still refused", async || denied(ada.pools().await)).await;
}

#[tokio::test]
async fn a_revoked_token_lets_nobody_join() {
    let fleet = Deployment::new().await;
    let token = fleet.tartfleet(&["token", "create", "--role", "operator"]).await.unwrap();
    let listed =
        fleet.get("tokens").await.into_iter().find(|token| token["role"] == "operator").unwrap();
    assert_eq!(listed["uses_left"], 1);
    fleet.tartfleet(&["token", "revoke", listed["id"].as_str().unwrap()]).await.unwrap();
    assert!(join(&fleet, &token, Role::Operator, "ada", "ada").await.is_err());
}

#[tokio::test]
async fn an_operator_cannot_widen_a_pools_reach_and_all_that_they_try_is_on_record() {
    let mut fleet = Deployment::with_pool("softnet: {}", 0).await;
    let ada = member(&fleet, Role::Operator, "ada").await;
    let (github, keys) = (fleet.github_keys(), fleet.pool_keys());
    let yaml = |github: &str, macos: &str, more: &str| {
        format!("github: {{{github}}}\npools: [{{name: macos, {keys}, {macos}}}, {more}]")
    };
    let (confined, new_pool) = ("softnet: {}", |more| format!("{{name: new, {keys}, {more}}}"));
    let refused = [
        yaml(&github.replace("github-token", "guess"), confined, ""),
        yaml(&github, "", ""),
        yaml(&github, "softnet: {allow: [10.0.0.0/8]}", ""),
        yaml(&github, "softnet: {}, runner_group: release", ""),
        yaml(&github, "softnet: {}, folders: [{name: home, path: /Users}]", ""),
        yaml(&github, confined, &new_pool("")),
    ];
    for yaml in &refused {
        assert!(denied(ada.apply(yaml, false).await), "{yaml}");
    }
    let allowed = yaml(&github, "softnet: {}, env: {A: private}", &new_pool(confined));
    ada.apply(&allowed, true).await.unwrap();
    assert!(denied(ada.create_token(Role::Admin, Duration::from_mins(1), 1).await));
    member(&fleet, Role::Node, "mac").await;
    ada.set_admission(&"mac".parse().unwrap(), Admission::Draining, true).await.unwrap();
    ada.apply(&allowed, false).await.unwrap();

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    let log = fleet.admin.audit_log().await.unwrap();
    let (done, tried): (Vec<_>, Vec<_>) = log
        .iter()
        .filter(|entry| entry.name.as_str() == "ada")
        .partition(|entry| entry.refusal.is_none());
    let done = Vec::from_iter(done.iter().map(|entry| entry.action.as_str()));
    assert!(done[0].starts_with("join with token"));
    assert_eq!(done[1..], ["drain mac --force", "apply: change pool macos (env); add pool new"]);
    assert_eq!(tried.len(), refused.len() + 1);
    assert!(fleet.tartfleet(&["get", "audit"]).await.unwrap().contains("only an admin may"));
}

#[tokio::test]
async fn a_viewer_sees_no_log() {
    let fleet = Deployment::with_pool("", 1).await;
    fleet.until_nodes_are_tested().await;
    fleet.nodes[0].mac.inject(FaultKind::HostTooOld).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    let has_log = async |client: &Client| {
        client.runners(true).await.unwrap().iter().any(|view| !view.runner.log_tail.is_empty())
    };
    eventually("a runner has left a log", async || has_log(&fleet.admin).await).await;
    assert!(!has_log(&member(&fleet, Role::Viewer, "ada").await).await);
}
