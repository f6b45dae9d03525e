//! Whether the launch template's AMI can boot on its Macs.

use aws_sdk_ec2::types::{ArchitectureValues, EbsBlockDevice, Image, ImageState};
use tartfleet_model::base::Check;

use super::{
    Setup,
    findings::{Seen, failed, passed, unknown, warning},
};
use crate::aws::tag;

/// The recipe gives it to an AMI, with the image that `tarter verify` booted.
const VERIFIED: &str = "tartfleet:verified";
const BUILD: &str = "build one in this region with deploy/aws/ami, and give it to the stack as Ami";

pub fn root_volume(image: &Image) -> Option<&EbsBlockDevice> {
    let mut devices = image.block_device_mappings().iter();
    devices.find(|mapping| mapping.device_name() == image.root_device_name())?.ebs()
}

/// `image` is `None` if AWS shows none.
pub fn judge(setup: &Setup, image: &Seen<Option<Image>>) -> Check {
    let id = setup.content.image_id().unwrap_or("the launch template's AMI");
    let image = match image {
        Ok(Some(image)) => image,
        Ok(None) => return failed(format!("{id} does not exist for this account"), BUILD),
        Err(why) => return unknown(why, format!("check that {id} is an AMI for Apple silicon")),
    };
    if image.state() != Some(&ImageState::Available) {
        let state = image.state().map_or("not available", ImageState::as_str);
        return failed(format!("{id} is {state}"), format!("wait for it, or {BUILD}"));
    }
    if image.architecture() != Some(&ArchitectureValues::Arm64Mac) {
        return failed(format!("{id} is not for Apple silicon Macs"), BUILD);
    }
    let needed = root_volume(image).and_then(EbsBlockDevice::volume_size);
    let given = setup.root_volume(image).and_then(|volume| volume.volume_size());
    if let Some((needed, given)) = needed.zip(given).filter(|(needed, given)| given < needed) {
        return failed(
            format!("{id} needs a volume of {needed} GiB, and the launch template has {given}"),
            format!("give the stack a VolumeGiB of at least {needed}"),
        );
    }
    match tag(image.tags(), VERIFIED) {
        Some(_) if image.public() == Some(true) => warning(
            format!("{id} is public, and it holds a password and any images that were baked in"),
            "make it private",
        ),
        Some(tried) => passed(format!("{id} passed `tarter verify` with {tried}")),
        None => unknown(
            format!("{id} fits these Macs, but has no tag to show that it passed `tarter verify`"),
            format!("if it is not a copy of one that did, {BUILD}"),
        ),
    }
}
