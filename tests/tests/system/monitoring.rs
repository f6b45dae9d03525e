//! A real Prometheus, set up from `deploy/`, scrapes the demo.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    panic::AssertUnwindSafe,
    path::Path,
    time::Duration,
};

use futures::FutureExt;
use nix::sys::signal::Signal;
use serde_json::Value;
use tartfleet_service::Daemon;
use tartfleet_sim::aws::{Aws, GroupSpec, Settings};
use tartfleet_tests::{Etcd, PATIENCE, eventually, free_port, http_client, program, run};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

const NODE_GROUP: &str = "node_groups: [{name: m2pro, cpu: 12, memory: 32GiB, min_hosts: 1, \
    max_hosts: 1, price_per_hour: 1.56, ec2: {region: us-east-1, auto_scaling_group: macs}}]";

const CACHED_POOL: &str = "  - {name: cached, image: registry.example.com/ci/xcode:26, \
    demand: webhook, max_runners: 0, cache: {}}\n";

/// The demo downloads no runner program, needs no test VM if a runner's boots first, evicts no
/// cache, and has no bucket.
const SELDOM_COUNTED: [&str; 5] = [
    "tarter_runner_program_downloads_total{result}",
    "tarter_boot_tests_total{result}",
    "tarter_cache_evictions_total{reason}",
    "tartfleet_cache_transfers_total{direction,result}",
    "tartfleet_cache_transferred_bytes_total{direction}",
];

#[tokio::test]
#[ignore = "needs prometheus; .ci/run runs it"]
async fn the_rules_the_panels_and_the_reference_name_the_metrics_that_there_are() {
    let (folder, etcd) = (tempfile::tempdir().unwrap(), Etcd::new().await);
    let mut demo = program("tartfleet");
    demo.args(["demo", "--etcd", &etcd.url, "--demand", "webhook", "--nodes", "1"]);
    demo.env("TMPDIR", folder.path());
    let mut demo = Daemon::spawn(&mut demo, folder.path().join("demo.log")).unwrap();
    eventually("the demo queues a job", async || demo.logs().contains("queued for")).await;

    // The demo must get to stop its services, even after a failure.
    let watched = AssertUnwindSafe(watch(folder.path(), &etcd.url)).catch_unwind().await;
    demo.stop(Signal::SIGTERM).await.unwrap();
    watched.unwrap();
}

async fn watch(folder: &Path, etcd: &str) {
    let mut paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let stage = paths.find(|path| path.join("fleet.yaml").exists()).unwrap();
    let aws = Aws::start(Settings::instant()).await.unwrap();
    aws.add_group("us-east-1", "macs", GroupSpec::default());
    let _scaler = start_scaler(&stage, &aws).await;

    let mut targets = BTreeMap::from([("2381", etcd.replace("http://", ""))]);
    for (port, name) in
        [("7461", "controller"), ("7462", "scheduler"), ("7463", "mac-1"), ("7464", "scaler")]
    {
        targets.insert(port, address(&stage, name, "http").await);
    }
    let prometheus = Prometheus::start(folder, &targets).await;

    let deadline = Instant::now() + PATIENCE;
    while let faults @ [_, ..] = &prometheus.faults().await[..] {
        assert!(Instant::now() < deadline, "{}", faults.join("\n"));
        sleep(Duration::from_secs(1)).await;
    }
}

/// The demo rents no hosts, so it is given a node group and a scaler, and also a pool with a cache.
async fn start_scaler(stage: &Path, aws: &Aws) -> Daemon {
    let command = |name: &str, arguments: &[&str]| {
        let mut command = program(name);
        command.args(arguments).env("TARTFLEET_DATA_DIR", stage.join("data")).current_dir(stage);
        command
    };
    let fleet = fs::read_to_string(stage.join("fleet.yaml")).unwrap();
    fs::write(stage.join("rented.yaml"), fleet + CACHED_POOL + NODE_GROUP).unwrap();
    run(&mut command("tartfleet", &["apply", "-f", "rented.yaml"])).await.unwrap();

    let token = run(&mut command("tartfleet", &["token", "create", "--role", "scaler"])).await;
    let (token, controller) = (token.unwrap(), address(stage, "controller", "listen").await);
    let join = ["join", "--name", "scaler", "--controller", &controller, "--token", &token];
    run(&mut command("tartfleet-scaler", &join)).await.unwrap();
    let mut scaler = command("tartfleet-scaler", &["run", "--http=127.0.0.1:0", "--interval=1s"]);
    Daemon::spawn(scaler.env("AWS_ENDPOINT_URL", aws.url()), stage.join("scaler.log")).unwrap()
}

async fn address(stage: &Path, service: &str, flag: &str) -> String {
    let (log, mut address) = (stage.join(format!("{service}.log")), None);
    eventually(&format!("{service} opens --{flag}"), async || {
        address = Daemon::address_in(&fs::read_to_string(&log).unwrap_or_default(), flag);
        address.is_some()
    })
    .await;
    address.unwrap().to_string()
}

fn shipped(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

struct Prometheus {
    api: String,
    http: reqwest::Client,
    _daemon: Daemon,
}

impl Prometheus {
    /// With the shipped configuration, but for its pace and its targets, which are known by port.
    async fn start(folder: &Path, targets: &BTreeMap<&str, String>) -> Self {
        let retarget = |line: &str| match line.split_once("targets:") {
            Some((indent, hosts)) => {
                let target = targets.iter().find(|(port, _)| hosts.contains(**port)).unwrap().1;
                format!("{indent}targets: ['{target}']\n")
            }
            None => line.replace("_interval: 15s", "_interval: 1s") + "\n",
        };
        let config = shipped("deploy/prometheus/prometheus.yml");
        fs::write(folder.join("prometheus.yml"), String::from_iter(config.lines().map(retarget)))
            .unwrap();
        fs::write(folder.join("alerts.yml"), shipped("deploy/prometheus/alerts.yml")).unwrap();

        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]);
        command.arg(format!("--web.listen-address={address}")).current_dir(folder);
        let _daemon = Daemon::spawn(&mut command, folder.join("prometheus.log")).unwrap();
        let http = http_client();
        eventually("Prometheus is ready", async || {
            let answer = http.get(format!("http://{address}/-/ready")).send().await;
            answer.is_ok_and(|answer| answer.status().is_success())
        })
        .await;
        Self { api: format!("http://{address}/api/v1"), http, _daemon }
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        let request = self.http.get(format!("{}/{path}", self.api)).query(query);
        let mut answer: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(answer["status"], "success", "{query:?}: {answer}");
        answer["data"].take()
    }

    /// What does not agree yet. A labelled metric appears only once it has something to count.
    async fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let series = self.get("series", &[("match[]", r#"{__name__=~"(tart|etcd_server).*"}"#)]);
        let series = series.await;
        let series = series.as_array().unwrap();

        let rules = self.get("rules", &[]).await;
        for query in texts(&rules, "query") {
            let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let is_metric = |word: &&str| {
                ["tartfleet_", "tarter_", "etcd_"].iter().any(|prefix| word.starts_with(prefix))
            };
            for name in words.filter(is_metric) {
                if !series.iter().any(|metric| metric["__name__"] == name) {
                    faults.push(format!("a rule names {name}, which nothing serves"));
                }
            }
        }

        let dashboard = serde_json::from_str(&shipped("deploy/grafana/tartfleet.json")).unwrap();
        for query in texts(&dashboard, "expr") {
            let query = query.replace("$__rate_interval", "1m").replace("$pool", ".*");
            if self.get("query", &[("query", &query)]).await["result"][0].is_null() {
                faults.push(format!("a panel is empty: {query}"));
            }
        }

        let reference = shipped("docs/reference/metrics.md");
        let rows = reference.lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`'));
        let listed = rows.map(|(metric, _)| metric.to_owned()).filter(|metric| is_ours(metric));
        let listed = BTreeSet::from_iter(listed);
        let served = series.iter().map(signature).filter(|metric| is_ours(metric));
        let served = BTreeSet::from_iter(served.chain(SELDOM_COUNTED.map(String::from)));
        faults.extend(
            listed.difference(&served).map(|metric| format!("{metric} is listed, not served")),
        );
        faults.extend(
            served.difference(&listed).map(|metric| format!("{metric} is served, not listed")),
        );
        faults
    }
}

fn is_ours(metric: &str) -> bool {
    metric.starts_with("tartfleet_") || metric.starts_with("tarter_")
}

/// The text under `key` at any depth, of which there must be some.
fn texts<'a>(json: &'a Value, key: &str) -> Vec<&'a str> {
    let (mut found, mut unseen) = (Vec::new(), vec![json]);
    while let Some(value) = unseen.pop() {
        found.extend(value[key].as_str());
        unseen.extend(value.as_array().into_iter().flatten());
        unseen.extend(value.as_object().into_iter().flat_map(|object| object.values()));
    }
    assert!(!found.is_empty(), "there is no {key}");
    found
}

/// A series as the reference writes its metric: `name{label,label}`.
fn signature(series: &Value) -> String {
    let name = series["__name__"].as_str().unwrap();
    let name = ["_bucket", "_sum", "_count"]
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .unwrap_or(name);
    let labels = series.as_object().unwrap().keys().map(String::as_str);
    let labels = labels.filter(|label| !["__name__", "job", "instance", "le"].contains(label));
    match Vec::from_iter(BTreeSet::from_iter(labels)).join(",").as_str() {
        "" => name.into(),
        labels => format!("{name}{{{labels}}}"),
    }
}
