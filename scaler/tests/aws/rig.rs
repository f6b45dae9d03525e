//! An adapter and one group in a stand-in whose clock moves only when told.

use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use tartfleet_capacity::{Call, Reply, SeenHost, SeenInstance, Survey};
use tartfleet_model::base::{HostId, HostName, InstanceId, Time};
use tartfleet_model::fleet::Ec2;
use tartfleet_scaler::aws::Aws;
use tartfleet_sim::aws::{self as sim, GroupSpec, Settings};

pub const CLUSTER: &str = "1a2b3c4d";
pub const REGION: &str = "us-east-1";
pub const GROUP: &str = "macs";
const START: &str = "2026-03-02T08:00:00Z";

pub struct Rig {
    pub sim: sim::Aws,
    pub aws: Aws,
    pub ec2: Ec2,
}

pub fn config(url: &str) -> SdkConfig {
    let credentials = Credentials::new("testing", "testing", None, None, "test");
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(REGION))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .retry_config(RetryConfig::standard().with_max_backoff(Duration::from_millis(1)))
        .endpoint_url(url)
        .build()
}

pub fn adapter(url: &str) -> Aws {
    Aws::new(config(url), CLUSTER.parse().unwrap())
}

pub fn ec2(region: &str, group: &str) -> Ec2 {
    let (region, auto_scaling_group) = (region.parse().unwrap(), group.parse().unwrap());
    Ec2 { region, auto_scaling_group, auto_allocate: false, node_role: None }
}

pub fn name(number: u64) -> HostName {
    HostName::new(number << 16)
}

/// So many minutes after the start.
pub fn minute(minutes: u64) -> Time {
    START.parse::<Time>().unwrap() + Duration::from_mins(minutes)
}

#[track_caller]
pub fn assert_refused(reply: Reply, words: &str) {
    assert!(matches!(&reply, Reply::Refused(why) if why.contains(words)), "{reply:?}");
}

#[track_caller]
pub fn assert_unknown(reply: Reply, words: &str) {
    assert!(matches!(&reply, Reply::Unknown(why) if why.contains(words)), "{reply:?}");
}

impl Rig {
    pub async fn new(settings: Settings, spec: GroupSpec) -> Self {
        let sim = sim::Aws::start(settings).await.unwrap();
        sim.set_now(START.parse().unwrap());
        sim.add_group(REGION, GROUP, spec);
        let rig = Self { aws: adapter(sim.url()), sim, ec2: ec2(REGION, GROUP) };
        rig.survey().await;
        rig
    }

    pub async fn realistic() -> Self {
        Self::new(Settings::default(), GroupSpec::default()).await
    }

    pub async fn instant() -> Self {
        Self::new(Settings::instant(), GroupSpec::default()).await
    }

    pub fn go_to(&self, minutes: u64) {
        self.sim.set_now(minute(minutes).to_string().parse().unwrap());
    }

    pub fn restart_adapter(&mut self) {
        self.aws = adapter(self.sim.url());
    }

    pub async fn survey(&self) -> Survey {
        self.aws.survey(&self.ec2).await.unwrap()
    }

    pub async fn host(&self, id: &HostId) -> SeenHost {
        self.survey().await.hosts.into_iter().find(|host| host.id == *id).unwrap()
    }

    pub async fn instance(&self, id: &InstanceId) -> SeenInstance {
        self.survey().await.instances.into_iter().find(|instance| instance.id == *id).unwrap()
    }

    pub async fn call(&self, call: Call) -> Reply {
        self.aws.call(&self.ec2, &call).await
    }

    pub async fn must(&self, call: Call) {
        assert_eq!(self.call(call.clone()).await, Reply::Done, "{call:?}");
    }

    pub async fn buy(&self, number: u64) -> HostId {
        match self.call(Call::Allocate(name(number))).await {
            Reply::Allocated(id) => id,
            other => panic!("{other:?}"),
        }
    }

    /// Gives the group so many hosts, and asks for an instance on each.
    pub async fn fill(&self, hosts: u32) {
        for _ in 0..hosts {
            self.sim.add_foreign_host(REGION, Some(GROUP));
        }
        self.must(Call::SetDesired(hosts)).await;
    }

    /// Every instance ever, oldest first.
    pub fn launched(&self) -> Vec<InstanceId> {
        self.sim.records().instances.iter().map(|instance| instance.id.parse().unwrap()).collect()
    }
}
