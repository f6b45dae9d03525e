//! `import`, `seed`, `export` and `cost`.

use std::{fs, time::Duration};

use nix::sys::signal::Signal;
use serde_json::Value;
use tartfleet_model::base::Time;
use tartfleet_service::now;
use tartfleet_sim::{
    GitHub, JobSpec,
    github::{Effect, Endpoint, JobId, RestFault, Settings, TOKEN},
};
use tartfleet_tests::{Deployment, eventually, program, run};
use tempfile::TempDir;

const HEADER: &str = "queued_at,duration_s,labels,repository\n";
const DAY: u64 = 86_400;

struct Past {
    github: GitHub,
    folder: TempDir,
    /// Seventy days ago.
    start: Time,
}

fn days_ago(days: i64) -> Time {
    Time::from_unix_millis(now().unix_millis() - days * 86_400_000).whole_seconds()
}

impl Past {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), TOKEN).unwrap();
        Self {
            github: GitHub::start(Settings::default()).await.unwrap(),
            folder,
            start: days_ago(70),
        }
    }

    fn at(&self, second: u64) -> Time {
        self.start + Duration::from_secs(second)
    }

    fn add(&self, spec: JobSpec, queued: u64, started: Option<u64>) -> JobId {
        let time = |second| self.at(second).to_string().parse().unwrap();
        self.github.add_past_job(
            spec.lasting(Duration::from_secs(90)),
            time(queued),
            started.map(time),
        )
    }

    async fn import(&self, flags: &[&str]) -> Result<String, String> {
        let url = format!("{}/acme", self.github.url());
        let arguments = ["import", "--url", &url, "--token-file", "token"];
        run(program("tartfleet").current_dir(&self.folder).args(arguments).args(flags)).await
    }
}

#[tokio::test]
async fn import_takes_each_macos_job_that_ran_once() {
    let (past, then) = (Past::new().await, 30 * DAY);
    let hosted = || JobSpec::new(["macos-15"]);
    past.add(hosted(), 0, Some(5));
    let first = past.add(hosted(), then, Some(then + 5));
    let again = || JobSpec { attempt: 2, ..hosted().in_run_of(first) };
    past.add(again(), then + 600, Some(then + 5));
    past.add(JobSpec { name: "test".into(), ..again() }, then + 600, Some(then + 605));
    past.add(hosted(), then, None);
    past.add(JobSpec::new(["ubuntu-latest"]), then, Some(then));
    past.add(
        JobSpec::new(["self-hosted", "macOS"]).repository("acme/ios"),
        then + 1,
        Some(then + 9),
    );
    past.github.queue(hosted());

    let row = |second, rest| format!("{},90,{rest}\n", past.at(then + second));
    let ios = row(1, "\"macos,self-hosted\",acme/ios");
    let all = [HEADER, &row(0, "macos-15,acme/app"), &ios, &row(600, "macos-15,acme/app")].concat();
    assert_eq!(past.import(&[]).await.unwrap(), all);
    assert_eq!(past.import(&["--repo", "Acme/iOS"]).await.unwrap(), [HEADER, &ios].concat());
    let chosen = past.import(&["--label", "self-hosted", "--map", "ubuntu-latest=big"]).await;
    assert_eq!(chosen.unwrap(), [HEADER, &row(0, "big,acme/app"), &ios].concat());
    assert!(past.import(&["--label", "x"]).await.unwrap_err().contains("2 with [macos-15]"));

    let file = past.folder.path().join("fleet.yaml");
    let yaml =
        format!("github: {{url: '{}/acme', token_file: token}}\npools: []", past.github.url());
    fs::write(&file, yaml).unwrap();
    assert_eq!(run(program("tartfleet").args(["import", "-f"]).arg(file)).await.unwrap(), all);
}

#[tokio::test]
async fn import_gets_past_the_listings_cap_and_a_rate_limit_or_writes_nothing() {
    let past = Past::new().await;
    for second in (30 * DAY..).take(1050) {
        past.add(JobSpec::new(["macos-15"]), second, Some(second));
    }
    let out = past.folder.path().join("trace.csv");
    for fault in [
        RestFault::new(Effect::LaterPagesFail(403)),
        RestFault::new(Effect::Status(404)).on(Endpoint::ListRunJobs),
    ] {
        past.github.inject(fault.times(1));
        let error = past.import(&["--out", "trace.csv"]).await.unwrap_err();
        assert!(error.contains("no trace was written") && !out.exists(), "{error}");
    }

    // Longer than the client waits by itself.
    let limit = RestFault::new(Effect::SecondaryRateLimit(Duration::from_secs(4)));
    past.github.inject(limit.on(Endpoint::ListRunJobs).times(1));
    past.import(&["--out", "trace.csv"]).await.unwrap();
    assert_eq!(fs::read_to_string(out).unwrap().lines().count(), 1 + 1050);
}

#[tokio::test]
async fn what_was_seeded_and_what_has_run_is_exported_once_also_by_a_new_leader() {
    let mut fleet = Deployment::with_pool("", 1).await;
    let job = fleet.start_endless_job().await;
    eventually("GitHub has named the job", async || {
        fleet.admin.runners(false).await.unwrap().iter().any(|view| view.runner.job.is_some())
    })
    .await;
    fleet.github.release(job).unwrap();
    fleet.assert_all_ran().await;

    // More than one batch and one page, in threes that no batch may part.
    let start = days_ago(30);
    let rows = |label: &str| -> String {
        let times = (0..9000).map(|n| start + Duration::from_mins(n / 3));
        times.map(|time| format!("{time},60,{label},acme/app\n")).collect()
    };
    let file = fleet.path("trace.csv");
    let path = file.to_str().unwrap();
    fs::write(&file, format!("{HEADER}{}{start},1,windows,\n", rows("macos-15"))).unwrap();
    assert!(fleet.tartfleet(&["seed", path]).await.unwrap_err().contains("9000 with [macos-15]"));
    let said = fleet.tartfleet(&["seed", path, "--map", "macos-15=macos"]).await.unwrap();
    assert!(said.contains("entered: 9000\n") && said.contains("no pool: 1;"), "{said}");

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet.tartfleet(&["export", "--out", path]).await.unwrap();
    let recent = fleet.tartfleet(&["export", "--since", "1day"]).await.unwrap();
    assert!(recent.lines().count() == 2 && recent.ends_with(",macos,acme/app\n"), "{recent}");
    assert_eq!(fs::read_to_string(&file).unwrap(), recent + &rows("macos"));
    let said = fleet.tartfleet(&["seed", path]).await.unwrap();
    assert_eq!(said, "Jobs entered: 0\nIn the ledger already: 9001\n");

    assert!(fleet.tartfleet(&["cost"]).await.unwrap().starts_with("No host was rented"));
    let old = fleet.tartfleet(&["cost", "--month", "2020-01"]).await.unwrap_err();
    assert!(old.contains("no longer remembered"), "{old}");
}

#[tokio::test]
async fn cost_adds_up_to_the_bill_however_it_is_divided() {
    use tartfleet_sim::aws::{Aws, GroupSpec, Settings};
    let (mut fleet, aws) =
        (Deployment::new().await, Aws::start(Settings::instant()).await.unwrap());
    aws.add_group("us-east-1", "macs", GroupSpec::default());
    // A price at which a moment shows.
    let group = "name: m2pro, cpu: 12, memory: 32GiB, max_hosts: 1, price_per_hour: 3600, \
                 min_hosts: 1, ec2: {region: us-east-1, auto_scaling_group: macs}";
    let (github, pool) = (fleet.github_keys(), fleet.pool_keys());
    let yaml = format!(
        "github: {{{github}}}\npools: [{{name: macos, {pool}}}]\nnode_groups: [{{{group}}}]"
    );
    fleet.apply(&yaml).await.unwrap();
    fleet.join_scaler().await;
    let _scaler = fleet.start_scaler(aws.url());
    let host = async |fleet: &Deployment| fleet.admin.hosts(false).await.unwrap().pop();
    let node = async |fleet: &Deployment| host(fleet).await?.host.node();
    eventually("there is an instance", async || node(&fleet).await.is_some()).await;
    let instance = node(&fleet).await.unwrap();
    fleet.add_instance(instance.as_str(), Default::default()).await;
    fleet.start_endless_job().await;

    let since = days_ago(1).to_string();
    let cost = async |by| {
        let arguments =
            ["cost", "--since", since.split('T').next().unwrap(), "--by", by, "-o", "json"];
        serde_json::from_str::<Value>(&fleet.tartfleet(&arguments).await.unwrap()).unwrap()
    };
    let of = |row: &Value, part: &str| row[part]["cost"].as_f64().unwrap();
    eventually("the job has cost something", async || {
        let report = cost("repository").await;
        report["rows"][0]["name"] == "acme/app" && of(&report["rows"][0], "busy") > 0.02
    })
    .await;
    for (by, name) in [("node-group", "m2pro"), ("pool", "macos"), ("repository", "acme/app")] {
        let before = host(&fleet).await.unwrap().cost.0;
        let report = cost(by).await;
        let billed = before - 0.01..host(&fleet).await.unwrap().cost.0 + 0.01;
        let rows = report["rows"].as_array().unwrap();
        let parts = rows
            .iter()
            .flat_map(|row| ["busy", "warm", "idle", "forced"].map(|purpose| of(row, purpose)));
        let total = of(&report["total"], "total");
        assert!(billed.contains(&total) && (parts.sum::<f64>() - total).abs() < 1e-6, "{report}");
        assert_eq!(rows[0]["name"], name);
    }
    let table = fleet.tartfleet(&["cost", "--by", "pool"]).await.unwrap();
    assert!(table.contains("FORCED") && table.contains("\n(no pool)"), "{table}");
}
