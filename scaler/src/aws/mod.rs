//! The AWS adapter: it turns AWS's listings into a [`Survey`], and a [`Call`] into a request.
//!
//! It decides nothing. Where a group's hosts belong is learnt from each survey, and the calls that
//! follow go by the latest.
//!
//! - `clients`, `read`, `write` and `failure`: the requests, and what their errors mean.
//! - `survey`: the reads that make up one survey.
//! - `setup`, `hosts`, `instances`, `swaps`, `volumes` and `mishaps`: each turns one part of AWS's
//!   answers into the planner's types.

pub(crate) mod clients;
pub(crate) mod failure;
mod hosts;
mod instances;
mod mishaps;
mod read;
pub(crate) mod setup;
mod survey;
mod swaps;
mod volumes;
mod write;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_ec2::primitives::DateTime;
use parking_lot::Mutex;
use tartfleet_capacity::{Call, Reply, Survey};
use tartfleet_model::base::{ClusterId, GroupId, Region, Time};
use tartfleet_model::fleet::Ec2;
use tokio::time::timeout;

use self::{clients::RegionClients, hosts::Owner, survey::Known, write::Writer};

/// The longest that a survey or a call can take, however many requests it needs.
const DEADLINE: Duration = Duration::from_secs(30);

pub struct Aws {
    config: SdkConfig,
    cluster: ClusterId,
    regions: Mutex<BTreeMap<Region, Arc<RegionClients>>>,
    groups: Mutex<BTreeMap<GroupId, Arc<Known>>>,
}

impl Aws {
    /// Takes the credentials and any endpoint from `config`. The region is each group's own.
    pub fn new(config: SdkConfig, cluster: ClusterId) -> Self {
        Self { config, cluster, regions: Mutex::default(), groups: Mutex::default() }
    }

    /// An error is one line: the operation, AWS's words, and the cure if we know it.
    pub async fn survey(&self, ec2: &Ec2) -> Result<Survey, String> {
        let (clients, known) = (self.clients(ec2), self.known(ec2));
        let survey = survey::take(&clients.reads, ec2, self.owner(ec2), &known);
        let survey = timeout(DEADLINE, survey).await.map_err(|_| too_slow(ec2))?;
        let (survey, known) = survey.map_err(|failure| failure.to_string())?;
        self.groups.lock().insert(id(ec2), Arc::new(known));
        Ok(survey)
    }

    pub async fn call(&self, ec2: &Ec2, call: &Call) -> Reply {
        let (clients, known) = (self.clients(ec2), self.known(ec2));
        let writer = Writer { clients: &clients, owner: self.owner(ec2), site: &known.site };
        match timeout(DEADLINE, writer.call(call)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(failure)) => failure.into(),
            Err(_) => Reply::Unknown(too_slow(ec2)),
        }
    }

    fn clients(&self, ec2: &Ec2) -> Arc<RegionClients> {
        let new = || Arc::new(RegionClients::new(&self.config, &ec2.region));
        self.regions.lock().entry(ec2.region.clone()).or_insert_with(new).clone()
    }

    fn known(&self, ec2: &Ec2) -> Arc<Known> {
        self.groups.lock().get(&id(ec2)).cloned().unwrap_or_default()
    }

    fn owner<'a>(&'a self, ec2: &'a Ec2) -> Owner<'a> {
        Owner { cluster: &self.cluster, group: ec2.auto_scaling_group.as_str() }
    }
}

fn id(ec2: &Ec2) -> GroupId {
    GroupId::new(&ec2.region, &ec2.auto_scaling_group)
}

fn too_slow(ec2: &Ec2) -> String {
    format!("AWS did not finish answering in {} within {}s", ec2.region, DEADLINE.as_secs())
}

fn time(date: &DateTime) -> Option<Time> {
    date.to_millis().ok().map(Time::from_unix_millis)
}

/// The partition, region and account in an ARN.
pub(crate) fn scope(arn: &str) -> Option<[&str; 3]> {
    match arn.split(':').collect::<Vec<_>>().as_slice() {
        ["arn", partition, _service, region, account, ..] => Some([partition, region, account]),
        _ => None,
    }
}

/// The name or id at the end of an ARN.
fn last_part(arn: &str) -> &str {
    arn.rsplit_once('/').map_or(arn, |(_, last)| last)
}

pub(crate) fn tag<'a>(tags: &'a [aws_sdk_ec2::types::Tag], key: &str) -> Option<&'a str> {
    tags.iter().find(|tag| tag.key() == Some(key))?.value()
}
