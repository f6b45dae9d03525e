//! `check`, `apply` and the probes, as an operator meets them.

use std::fs;

use serde_json::Value;
use tartfleet_tests::{Deployment, eventually, http_client, program, run};

#[tokio::test]
async fn check_fills_in_defaults_and_reads_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("fleet.yaml");
    let yaml = "\u{feff}github:\r\n  url: https://github.com/acme/\r\n  token_file: absent\r\n\
                pools:\r\n  - name: macOS\r\n    image: base\r\n    memory: 12 GB\r\n";
    fs::write(&file, yaml).unwrap();
    let check =
        async || run(program("tartfleet").args(["check", "-o", "json", "-f"]).arg(&file)).await;
    let fleet: Value = serde_json::from_str(&check().await.unwrap()).unwrap();
    let pool = &fleet["pools"][0];
    assert_eq!((&pool["memory"], &pool["demand"]), (&"12GiB".into(), &"scale-set".into()));

    fs::write(&file, yaml.replace("memory", "ram")).unwrap();
    assert!(check().await.unwrap_err().contains("fleet.yaml: line 7: pools[0].ram: unknown key"));
}

#[tokio::test]
async fn apply_shows_the_difference_and_a_mistake_changes_nothing() {
    let fleet = Deployment::new().await;
    let yaml = |cpu| {
        let pool = format!("{{name: a, image: base, demand: webhook, cpu: {cpu}}}");
        format!("github: {{{}}}\npools:\n  - {pool}\n", fleet.github_keys())
    };
    fleet.apply(&yaml(4)).await.unwrap();
    assert_eq!(fleet.apply(&yaml(4)).await.unwrap(), "No changes.\n");

    let missing = fleet.apply(&yaml(6).replace("github-token", "absent")).await.unwrap_err();
    assert!(missing.contains("line 1: github.token_file: cannot read the secret"), "{missing}");
    let unchecked = fleet.admin.apply(&yaml(0), false).await.unwrap_err().to_string();
    assert!(unchecked.contains("line 3: pools[0].cpu"), "{unchecked}");

    let file = fleet.path("next.yaml");
    fs::write(&file, yaml(8)).unwrap();
    let shown =
        fleet.tartfleet(&["apply", "--dry-run", "-f", file.to_str().unwrap()]).await.unwrap();
    let changed: Vec<_> = shown.lines().filter(|line| line.contains("cpu:")).collect();
    assert!(shown.contains("Changes:\n  change pool a (cpu)\n"), "{shown}");
    assert!(
        matches!(changed[..], [old, new] if old.starts_with('-') && new.starts_with('+')),
        "{shown}"
    );
    assert_eq!(fleet.get("pools").await[0]["cpu"], 4);
}

#[tokio::test]
async fn every_service_answers_its_probes() {
    let mut fleet = Deployment::with_pool("", 1).await;
    fleet.github.queue(tartfleet_sim::JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    let http = http_client();
    for (service, metric) in [
        (&mut fleet.controller, "tartfleet_webhooks_total{result=\"stored\"}"),
        (&mut fleet.scheduler, "tartfleet_scheduler_proposals_total{result=\"accepted\"} 1"),
        (&mut fleet.nodes[0].tarter, "tarter_"),
    ] {
        let address = service.address("http").await.unwrap();
        let get = async |path| http.get(format!("http://{address}/{path}")).send().await.unwrap();
        assert_eq!(get("healthz").await.status(), 200);
        eventually("it is ready", async || get("readyz").await.status() == 200).await;
        assert!(get("metrics").await.text().await.unwrap().contains(metric), "{metric}");
    }
}

#[tokio::test]
async fn a_new_token_comes_with_its_id_and_expiry() {
    let fleet = Deployment::new().await;
    let created = fleet.tartfleet(&["token", "create", "-o", "json"]).await.unwrap();
    let created: Value = serde_json::from_str(&created).unwrap();
    let is_it = |listed: &Value| ["id", "expires"].iter().all(|key| listed[key] == created[key]);
    assert!(fleet.get("tokens").await.iter().any(is_it), "{created}");
}
