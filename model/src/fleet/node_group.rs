//! Groups of rented Macs.

use serde::{Deserialize, Serialize};

use crate::Memory;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    pub name: String,
    pub cpu: u32,
    pub memory: Memory,
    pub max_hosts: u32,
    pub price_per_hour: f64,
    pub ec2: Ec2,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ec2 {
    pub region: String,
    pub auto_scaling_group: String,
}
