//! Every process for real, with the stand-in for AWS on the wall clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::sys::signal::Signal;
use tartfleet_model::{host::HostState, rollout::Stage};
use tartfleet_service::Daemon;
use tartfleet_sim::{
    Behaviour, JobSpec,
    aws::{Aws, Call, Cause, Gate, GroupSpec, Settings, When},
    github::JobState,
};
use tartfleet_tests::{Deployment, PATIENCE, eventually};
use tokio::time::{Instant, sleep};

use crate::dashboard::Site;

const REGION: &str = "us-east-1";
const NEW_AMI: &str = "ami-00000000000000002";

/// The scaler, and what it has been killed at.
#[derive(Default)]
struct Victim {
    /// `None` from a kill until it is started again.
    scaler: Option<Daemon>,
    /// Calls that it was killed before, and will next be killed after.
    half_done: Vec<Call>,
    /// Reads come in every round, so each kind is done once in each act.
    reads_done: BTreeSet<String>,
    killed_after: BTreeSet<String>,
}

impl Victim {
    fn meet(&mut self, call: &Call, when: When) -> Gate {
        if self.scaler.is_none() {
            return Gate::Drop;
        }
        let is_like =
            |other: &Call| other == call || (call.is_read() && other.action == call.action);
        match (when, self.half_done.iter().position(is_like)) {
            _ if self.reads_done.contains(&call.action) => return Gate::Go,
            (When::Before, None) => self.half_done.push(call.clone()),
            (When::After, Some(place)) => {
                self.half_done.remove(place);
                self.reads_done.extend(call.is_read().then(|| call.action.clone()));
                self.killed_after.insert(call.action.clone());
            }
            _ => return Gate::Go,
        }
        self.scaler.take().unwrap().signal(Signal::SIGKILL).unwrap();
        Gate::Drop
    }
}

struct Cloud {
    deployment: Deployment,
    aws: Aws,
    victim: Arc<Mutex<Victim>>,
    /// How many root volume swaps each instance had had when its node was started.
    swaps: BTreeMap<String, usize>,
}

impl Cloud {
    async fn new(group: &str) -> Self {
        let aws =
            Aws::start(Settings { visible_after: Duration::from_secs(1), ..Settings::instant() });
        let (deployment, aws) = (Deployment::new().await, aws.await.unwrap());
        aws.add_group(REGION, "macs", GroupSpec::default());
        let ec2 = format!("ec2: {{region: {REGION}, auto_scaling_group: macs}}");
        let fleet = [
            format!("github: {{{}}}", deployment.github_keys()),
            format!("pools: [{{name: macos, {}}}]", deployment.pool_keys()),
            format!("node_groups: [{{name: m2pro, price_per_hour: 1.56, {ec2}, {group}}}]"),
            "scaling: {grow_after: 100ms, shrink_after: 100ms}".into(),
        ];
        deployment.apply(&fleet.join("\n")).await.unwrap();
        deployment.join_scaler().await;
        Self { deployment, aws, victim: Arc::default(), swaps: BTreeMap::new() }
    }

    /// Plays systemd and the Macs until `done`: restarts the scaler, starts `tarter` on each
    /// instance that has booted, and cuts the power of each that is terminated or given a new disk.
    async fn until(&mut self, what: &str, mut done: impl AsyncFnMut(&Self) -> bool) {
        self.victim.lock().unwrap().reads_done.clear();
        let deadline = Instant::now() + PATIENCE * 3;
        while !done(self).await {
            assert!(
                Instant::now() < deadline,
                "gave up until {what}: {:?}",
                self.deployment.admin.plan().await
            );
            self.victim
                .lock()
                .unwrap()
                .scaler
                .get_or_insert_with(|| self.deployment.start_scaler(self.aws.url()));
            let hosts = self.deployment.admin.hosts(false).await.unwrap();
            for instance in self.aws.records().instances {
                let open = hosts.iter().filter(|view| view.host.is_open());
                let may_join = open
                    .filter_map(|view| view.host.node())
                    .any(|name| name.as_str() == instance.id);
                let has_new_disk = self.swaps.get(&instance.id) != Some(&instance.swaps);
                match self.deployment.nodes.iter().position(|node| node.name == instance.id) {
                    Some(place) if !instance.is_up() || has_new_disk => {
                        let node = &mut self.deployment.nodes[place];
                        node.tarter.stop(Signal::SIGKILL).await.unwrap();
                        node.mac.power_off().unwrap();
                        if has_new_disk {
                            self.deployment.nodes.remove(place);
                            let folder = self.deployment.path(&instance.id);
                            std::fs::rename(&folder, folder.with_extension("old")).unwrap();
                        }
                    }
                    None if may_join => {
                        self.deployment.add_instance(&instance.id, Behaviour::default()).await;
                        self.swaps.insert(instance.id, instance.swaps);
                    }
                    _ => {}
                }
            }
            sleep(Duration::from_millis(25)).await;
        }
    }

    fn jobs(&self, state: JobState) -> usize {
        self.deployment.github.records().count(state)
    }

    async fn has(&self, state: HostState) -> bool {
        self.deployment
            .admin
            .hosts(false)
            .await
            .unwrap()
            .iter()
            .any(|view| view.host.state == state)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn from_no_host_through_a_new_ami_and_back_with_the_scaler_killed_around_every_call() {
    let mut cloud = Cloud::new("max_hosts: 5, max_purchases_per_day: 5, replace_after: 1s").await;
    let victim = cloud.victim.clone();
    cloud.aws.on_call(move |call, when| victim.lock().unwrap().meet(call, when));

    let jobs = [(); 4].map(|()| cloud.deployment.github.queue(JobSpec::new(["macos"]).endless()));
    cloud.until("four jobs run", async |cloud| cloud.jobs(JobState::InProgress) == 4).await;
    assert_eq!(cloud.aws.records().hosts.len(), 2);

    cloud.aws.set_ami(REGION, "macs", NEW_AMI);
    cloud.until("the canary drains", async |cloud| cloud.has(HostState::Draining).await).await;
    assert!(cloud.aws.records().instances.iter().all(|instance| instance.is_up()));
    jobs.into_iter().for_each(|job| cloud.deployment.github.release(job).unwrap());
    let rolled_out = async |cloud: &Cloud| {
        if cloud.jobs(JobState::Queued) + cloud.jobs(JobState::InProgress) < 3 {
            cloud.deployment.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_secs(1)));
        }
        cloud.deployment.admin.ami_rollouts().await.unwrap()[0].rollout.stage == Stage::Done
    };
    cloud.until("the rollout is done", rolled_out).await;
    let instances = cloud.aws.records().instances;
    assert!(
        instances.iter().all(|instance| instance.is_up() && instance.ami == NEW_AMI),
        "{instances:#?}"
    );

    cloud.aws.age(Duration::from_hours(24));
    cloud
        .until("no host is left", async |cloud| {
            cloud.deployment.admin.hosts(false).await.unwrap().is_empty()
        })
        .await;
    cloud.deployment.assert_all_ran().await;
    let records = cloud.aws.records();
    assert_eq!(
        (records.hosts.len(), records.rented_hosts().count(), records.instances.len()),
        (2, 0, 2)
    );
    assert!(
        records
            .instances
            .iter()
            .all(|instance| instance.termination.as_ref().unwrap().cause == Cause::Asked)
    );
    let actions: BTreeSet<_> = records.calls.iter().map(|call| call.action.clone()).collect();
    assert_eq!(cloud.victim.lock().unwrap().killed_after, actions);

    let events = cloud.deployment.get("events").await;
    let count = |kind| events.iter().filter(|event| event["kind"] == kind).count();
    assert_eq!((count("bought"), count("released")), (2, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_show_the_hosts_the_plan_and_why_a_job_waits() {
    let mut cloud = Cloud::new("max_hosts: 1").await;
    let jobs = [(); 3].map(|()| cloud.deployment.github.queue(JobSpec::new(["macos"]).endless()));
    cloud.deployment.status_says("no scaler is running").await;
    assert!(
        cloud.deployment.tartfleet(&["plan"]).await.unwrap_err().contains("tartfleet-scaler run")
    );

    cloud.until("two jobs run", async |cloud| cloud.jobs(JobState::InProgress) == 2).await;
    cloud.until("the host works", async |cloud| cloud.has(HostState::Working).await).await;
    let deployment = &cloud.deployment;
    let waiting =
        jobs.iter().find(|&&job| deployment.github.records().is(job, JobState::Queued)).unwrap();
    let host = cloud.aws.records().hosts.remove(0).id;
    for (command, words) in [
        (&["why", &waiting.to_string()][..], "node group m2pro buys no more: max_hosts is 1"),
        (&["plan"], "runners, warm targets and reserves need that many"),
        (&["get", "hosts"], &format!("{host}  m2pro       working  {}", deployment.nodes[0].name)),
        (&["plan"], "a new host took 1m the one time; a scrub is assumed to take 4h30m"),
        (&["get", "hosts"], "in 23h5"),
        (&["get", "nodes"], "node-group=m2pro,region=us-east-1"),
        (&["get", "events"], "at 1.56 an hour"),
        (&["rollout", "status"], "Node group m2pro runs macs version 1"),
        (&["status"], "No problems."),
    ] {
        let shows = async || deployment.tartfleet(command).await.unwrap().contains(words);
        eventually(&format!("{command:?} shows {words:?}"), shows).await;
    }
    let undo = deployment.tartfleet(&["rollout", "undo", "--node-group", "m2pro"]).await;
    assert!(undo.unwrap_err().contains("put the old AMI back"));

    let site = Site::of(&mut cloud.deployment.controller).await;
    let hosts = [&host, "releasable in 23h5", "Cost this month", "reserves need that many"];
    site.shows("/hosts", 200, &hosts).await;
    site.shows("/rollouts", 200, &["Node group m2pro", "macs version 1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_ec2_guide_leads_to_a_first_host_and_back_to_none() {
    let guide = include_str!("../../../deploy/aws/README.md");
    let block_after = |words| guide.split_once(words).unwrap().1.split("```").nth(1).unwrap();
    let groups = block_after("## 6. Describe the group, and check it").trim_start_matches("yaml");
    let apply = async |cloud: &Cloud, hosts: &str, more: &str| {
        let (github, pool) = (cloud.deployment.github_keys(), cloud.deployment.pool_keys());
        let groups = groups.replace("max_hosts: 1", hosts);
        let fleet = format!("github: {{{github}}}\npools: [{{name: macos, {pool}}}]{groups}{more}");
        cloud.deployment.apply(&fleet).await.unwrap();
    };
    let plan_says = async |cloud: &Cloud, words| {
        cloud.deployment.tartfleet(&["plan"]).await.is_ok_and(|plan| plan.contains(words))
    };
    let (mut cloud, one) = (Cloud::new("max_hosts: 0").await, "max_hosts: 1\n    min_hosts: 1");
    apply(&cloud, one, "scaling: {dry_run: true}").await;
    cloud
        .until("it would buy", async |cloud| plan_says(cloud, "the scaler would:\n  - buy").await)
        .await;
    assert!(cloud.aws.records().hosts.is_empty());

    apply(&cloud, one, "").await;
    cloud.until("the host works", async |cloud| cloud.has(HostState::Working).await).await;
    let commands = Vec::from_iter(block_after("## 7. Run a first job").lines().skip(2));
    let expected = ["m2pro", "No problems", "working", "m2pro"];
    assert_eq!(commands.len(), expected.len(), "{commands:?}");
    for (line, words) in commands.into_iter().zip(expected) {
        let command = line.split_whitespace().skip(1).take_while(|word| *word != "#");
        let said = cloud.deployment.tartfleet(&Vec::from_iter(command)).await.unwrap();
        assert!(said.contains(words), "{line}: {said}");
    }
    cloud.deployment.github.queue(JobSpec::new(["macos"]));
    cloud.deployment.assert_all_ran().await;

    apply(&cloud, "max_hosts: 0", "").await;
    cloud
        .until("it waits for the day's end", async |cloud| {
            plan_says(cloud, "can be released in 23h").await
        })
        .await;
    cloud.aws.age(Duration::from_hours(24));
    cloud
        .until("it is released", async |cloud| cloud.deployment.get("hosts").await.is_empty())
        .await;
    assert_eq!(cloud.aws.records().rented_hosts().count(), 0);
}
