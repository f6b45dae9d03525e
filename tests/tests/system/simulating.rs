//! `simulate`, as someone who has installed nothing else meets it.

use std::fs;

use serde_json::Value;
use tartfleet_tests::{program, run};

#[tokio::test]
async fn simulate_compares_policies_and_writes_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, out) = (folder.path().join("<b>.csv"), folder.path().join("new/out"));
    let rows = (9..19).map(|hour| format!("2026-03-02T{hour:02}:00:00Z,600,macos-15,a/b\n"));
    let rows: String = rows.collect();
    fs::write(&trace, format!("queued_at,duration_s,labels,repository\n{rows}")).unwrap();
    let simulate = async |more: &[&str]| {
        let fleet = concat!(env!("CARGO_MANIFEST_DIR"), "/../traces/fleet.yaml");
        let mut command = program("tartfleet");
        command.args(["simulate", "--config", fleet, "--trace"]).arg(&trace);
        run(command.arg("--out").arg(&out).args(more)).await
    };
    assert!(simulate(&[]).await.unwrap_err().contains("--map macos-15=macos-4c"));

    let alone = simulate(&["--map", "macos-15=macos-8c", "--no-baselines"]).await.unwrap();
    assert!(alone.contains("Jobs scored: 10") && alone.contains("cold start"), "{alone}");
    assert!(alone.contains("As configured") && !alone.contains("Fixed fleet"), "{alone}");

    let json = simulate(&["--map", "macos-15=macos-8c", "-o", "json"]).await.unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    let fixed = &json["policies"][2];
    assert_eq!((&fixed["policy"], &fixed["host_hours"]), (&"fixed".into(), &24.0.into()));
    assert_eq!((&fixed["wait_s"]["p99"], &fixed["meets_target"]), (&3.0.into(), &true.into()));

    let read = |name| fs::read_to_string(out.join(name)).unwrap();
    assert!(read("hosts.csv").starts_with("host,allocated_at,terminated_at\nh-1,2026-03-02T"));
    assert!(read("jobs.csv").lines().last().unwrap().starts_with("10,h-"));
    let page = read("report.html");
    assert!(page.contains(&read("chart.svg")) && page.contains("Office hours"));
    assert!(page.contains("Replay of &lt;b&gt;.csv"));
    assert!(["<b>", "<script", "src=", "href="].iter().all(|tag| !page.contains(tag)));
}

#[tokio::test]
async fn simulate_names_a_budget_that_the_rent_overruns() {
    let folder = tempfile::tempdir().unwrap();
    let fleet = include_str!("../../../traces/fleet.yaml")
        .replace("max_hosts: 100", "max_hosts: 9\n    min_hosts: 2");
    fs::write(folder.path().join("fleet.yaml"), fleet + "scaling: {monthly_budget: 50}\n").unwrap();
    let trace = "queued_at,duration_s,labels\n2026-03-02T09:00:00Z,600,macos-4c\n";
    fs::write(folder.path().join("jobs.csv"), trace).unwrap();
    let arguments = ["simulate", "-f", "fleet.yaml", "--trace", "jobs.csv", "--no-baselines"];
    let said = run(program("tartfleet").current_dir(folder.path()).args(arguments)).await.unwrap();
    assert!(
        said.contains("monthly_budget is 50") && said.contains("75 in rent. That is over"),
        "{said}"
    );
}

#[tokio::test]
async fn simulate_does_not_call_a_group_of_a_fixed_size_predictive() {
    let folder = tempfile::tempdir().unwrap();
    let fleet = include_str!("../../../traces/fleet.yaml")
        .replace("max_hosts: 100", "max_hosts: 2\n    min_hosts: 2");
    fs::write(folder.path().join("fleet.yaml"), fleet).unwrap();
    let trace = "queued_at,duration_s,labels\n2026-03-02T09:00:00Z,600,macos-4c\n";
    fs::write(folder.path().join("jobs.csv"), trace).unwrap();
    let arguments = ["simulate", "-f", "fleet.yaml", "--trace", "jobs.csv", "--no-baselines"];
    let said = run(program("tartfleet").current_dir(folder.path()).args(arguments)).await.unwrap();
    assert!(said.contains("always 2") && !said.contains("predictive"), "{said}");
}
