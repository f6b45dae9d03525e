//! Variables and files that a pool's jobs get from the secrets folder.

use std::fs;

use tartfleet_model::access::Role;
use tartfleet_service::files::write_private;
use tartfleet_sim::JobSpec;
use tartfleet_tests::{Deployment, metrics_of};

use crate::{
    members::{denied, member},
    up::{IMAGE, Up, github},
};

const PASSWORD: &str = "it's 100% $ecret";
const SECRETS: &str = "secrets: {env: {MATCH_PASSWORD: match}, files: {SIGNING_P12: signing.p12}}";

#[tokio::test]
async fn secrets_reach_the_job_and_no_store_backup_diff_or_log() {
    let mut fleet = Deployment::with_pool("", 1).await;
    let (seen, key) = (fleet.path("seen"), Vec::from_iter((0..=255).cycle().take(9000)));
    let script = format!(
        r#"cd ~/.tartfleet/$RUNNER_NAME; echo "leaked $MATCH_PASSWORD" >>log; cp masks {0}.masks; cp "$SIGNING_P12" {0}; echo "$MATCH_PASSWORD" >{0}.txt"#,
        seen.display()
    );
    let plain = fs::read_to_string(fleet.path("fleet.yaml")).unwrap();
    let yaml =
        plain.replace("name: macos,", &format!("name: macos, {SECRETS}, before_job: '{script}',"));
    let refusal = fleet.apply(&yaml).await.unwrap_err();
    assert!(refusal.contains("pools[0].secrets") && refusal.contains("no such file"), "{refusal}");
    fleet.write_secret("match", &format!("\u{feff}{PASSWORD}\r\n"));
    write_private(&fleet.path("data/secrets/signing.p12"), &key).unwrap();
    let operator = member(&fleet, Role::Operator, "otto").await;
    assert!(denied(operator.apply(&yaml, false).await));
    let diff = fleet.apply(&yaml).await.unwrap();

    fleet.run_job().await;
    let runner = fleet.assert_nothing_left().await.jit_configs.remove(0).runner_name;
    assert!(fs::read(&seen).unwrap() == key);
    assert_eq!(fs::read_to_string(seen.with_extension("txt")).unwrap().trim_end(), PASSWORD);
    let log = fleet.tartfleet(&["logs", &runner]).await.unwrap();
    assert!(log.contains("leaked ***"), "{log}");
    let for_github = fs::read_to_string(seen.with_extension("masks")).unwrap();
    assert_eq!(for_github.trim_end(), "::add-mask::it's 100%25 $ecret");
    for (place, text) in [
        ("the store", format!("{:?}", fleet.etcd.dump().await)),
        ("a backup", String::from_utf8(fleet.admin.backup().await.unwrap()).unwrap()),
        ("the diff", diff),
        ("the runner's log", log),
        ("the metrics", metrics_of(&mut fleet.controller).await),
        ("the logs", fleet.logs()),
        ("the calls of tart", format!("{:?}", fleet.nodes[0].mac.record().unwrap().calls())),
    ] {
        assert!(!text.contains("$ecret"), "it is in {place}: {text}");
    }

    // No job runs without them.
    fs::remove_file(fleet.path("data/secrets/match")).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.has_problem("cannot read the secret").await;
    fleet.write_secret("match", "another");
    fleet.assert_all_ran().await;
    assert_eq!(fs::read_to_string(seen.with_extension("txt")).unwrap(), "another\n");
}

#[tokio::test]
async fn a_pools_missing_secret_does_not_keep_up_from_starting() {
    let github = github().await;
    let up = Up::new(&github);
    up.write_pools(&github, &format!("{{name: macos, image: {IMAGE}, {SECRETS}}}"));
    let daemon = up.start().await;
    assert!(daemon.logs().contains("pools[0].secrets: cannot read"), "{}", daemon.logs());
    assert_eq!(up.admin().pools().await.unwrap().len(), 1);
}
