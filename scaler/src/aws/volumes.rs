//! What a launch template's volumes cost, and how many can be loaded at once.

use aws_sdk_ec2::types::{LaunchTemplateEbsBlockDevice as Volume, VolumeType};
use tartfleet_model::base::Money;

use super::setup::Content;

/// The size of the root volume of AWS's macOS AMIs, for a template that gives none.
const USUAL_GIB: i32 = 100;
const HOURS_IN_A_MONTH: f64 = 730.0;
/// A region loads new volumes from their snapshots at this many MiB/s in all.
const REGIONAL_RATE: i32 = 5000;

fn volumes(content: &Content) -> impl Iterator<Item = &Volume> {
    content.block_device_mappings().iter().filter_map(|mapping| mapping.ebs())
}

/// What the volumes cost for an hour, at the list prices of us-east-1 in USD.
pub fn price(content: &Content) -> Money {
    let monthly = volumes(content).map(monthly).reduce(|sum, cost| sum + cost);
    Money(monthly.unwrap_or_else(|| self::monthly(&Volume::builder().build())) / HOURS_IN_A_MONTH)
}

fn monthly(volume: &Volume) -> f64 {
    let beyond = |amount: Option<i32>, free| f64::from(amount.unwrap_or(0).max(free) - free);
    let gib = f64::from(volume.volume_size().unwrap_or(USUAL_GIB));
    match volume.volume_type() {
        Some(VolumeType::Io1 | VolumeType::Io2) => 0.125 * gib + 0.065 * beyond(volume.iops(), 0),
        Some(VolumeType::Gp2) => 0.10 * gib,
        _ => {
            0.08 * gib
                + 0.005 * beyond(volume.iops(), 3000)
                + 0.04 * beyond(volume.throughput(), 125)
        }
    }
}

/// The MiB/s at which the root volume is loaded; `None` if the template leaves that to chance.
pub fn initialization_rate(content: &Content) -> Option<i32> {
    volumes(content).find_map(Volume::volume_initialization_rate).filter(|rate| *rate > 0)
}

pub fn launches_at_once(content: &Content) -> Option<u32> {
    initialization_rate(content).map(|rate| (REGIONAL_RATE / rate).max(1).unsigned_abs())
}
