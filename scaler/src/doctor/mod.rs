//! `tartfleet-scaler doctor`: finds what would keep a node group from working, before a host is
//! paid for.
//!
//! It only reads, through `look` and the scaler's own survey. The other modules check what was read.
//!
//! - `fleet` reads the node groups from a file, and `findings` has what a check can say.
//! - `template`, `ami` and `quota`: whether a host can be bought, and an instance can boot on it.
//! - `key` and `key_policy`: whether Auto Scaling may use the KMS keys of its volumes.
//! - `network` and `firewall`: whether a node can reach the controllers and the internet.
//! - `permissions`: whether IAM allows all that the scaler does.

mod ami;
mod findings;
mod firewall;
mod fleet;
mod key;
mod key_policy;
mod look;
mod network;
mod permissions;
mod quota;
mod template;

use aws_config::SdkConfig;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_ec2::types::{Image, LaunchTemplateEbsBlockDevice};
pub use fleet::groups_in_file;
pub use permissions::actions;
use tartfleet_model::base::{Check, ClusterId};
use tartfleet_model::fleet::NodeGroup;
use tartfleet_proto::CaPin;

use self::{
    findings::{Seen, failed, unknown, worst},
    look::Look,
};
use crate::aws::{Aws, setup::Content};

/// No check depends on which hosts the survey takes for ours.
const ANY_CLUSTER: [u8; 4] = [0; 4];
const NEED_A_TEMPLATE: [&str; 7] = ["quota", "zone", "ami", "key", "join", "route", "internet"];

/// A node group, with what AWS has for it.
struct Setup<'a> {
    settings: &'a NodeGroup,
    group: AutoScalingGroup,
    content: Content,
}

impl Setup<'_> {
    fn instance_type(&self) -> &str {
        self.content.instance_type().map(|kind| kind.as_str()).unwrap_or_default()
    }

    /// The template's settings for the AMI's root volume, if it has any.
    fn root_volume(&self, image: &Image) -> Option<&LaunchTemplateEbsBlockDevice> {
        let mut devices = self.content.block_device_mappings().iter();
        devices.find(|mapping| mapping.device_name() == image.root_device_name())?.ebs()
    }
}

/// Every group's checks. `pin` is the cluster's, if this scaler has joined it.
pub async fn examine(config: &SdkConfig, groups: &[NodeGroup], pin: Option<&CaPin>) -> Vec<Check> {
    let aws = Aws::new(config.clone(), ClusterId::new(ANY_CLUSTER));
    let (mut checks, mut signed_in, mut setups) = (Vec::new(), Vec::new(), Vec::new());
    let of = |group: &NodeGroup, name: &str, check| Check {
        name: format!("{} {name}", group.name),
        ..check
    };
    // Groups can share a quota, so all are read before any is judged.
    for group in groups {
        let look = Look::new(config, &group.ec2.region);
        match look.caller().await {
            Ok(caller) => {
                setups.extend(look.setup(group).await);
                signed_in.push((group, look, caller));
            }
            Err(why) => {
                let cure = "run this on a host with the scaler's role, or set AWS_PROFILE; \
                    for single sign-on, first run `aws sso login`";
                checks.push(of(group, "credentials", failed(why, cure)));
            }
        }
    }
    for (group, look, caller) in signed_in {
        let setup = setups.iter().find(|setup| setup.settings.name == group.name);
        let mut add = |name, check| checks.push(of(group, name, check));
        let needs = permissions::needs(&caller, &group.ec2, setup);
        add(
            "permissions",
            permissions::judge(&caller, &needs, look.simulate(&caller, &needs).await),
        );
        add("template", template::judge(group, aws.survey(&group.ec2).await, setup));
        let Some(setup) = setup else {
            for name in NEED_A_TEMPLATE {
                add(
                    name,
                    unknown("no launch template was read", "mend the `template` check first"),
                );
            }
            continue;
        };
        let kind = setup.instance_type();
        add("quota", quota::judge(setup, &setups, look.quota(kind).await, look.hosts().await));
        add("zone", template::judge_zone(setup, look.zones_with(kind).await));
        let image = look.image(setup.content.image_id().unwrap_or_default()).await;
        add("ami", ami::judge(setup, &image));
        add("key", examine_keys(&look, setup, &image).await);
        let join = template::Join::of(&setup.content);
        add("join", template::judge_join(&join, pin));
        let network = look.network(setup).await;
        add("route", examine_routes(&look, &network, &join.controllers).await);
        add("internet", network::judge_internet(&network));
    }
    checks
}

async fn examine_keys(look: &Look, setup: &Setup<'_>, image: &Seen<Option<Image>>) -> Check {
    let Ok(Some(image)) = image else {
        return unknown("the AMI was not read", "see the `ami` check");
    };
    let (snapshot, defaults) = (look.root_snapshot(image).await, look.encryption_defaults().await);
    let mut checks = Vec::new();
    for used in key::in_use(setup, image, snapshot, defaults) {
        checks.push(match used {
            Ok(used) => key::judge(setup, &used, look.key(&used.id).await),
            Err(why) => unknown(why, key::CHECK_BY_HAND),
        });
    }
    worst(checks).unwrap_or_else(key::none)
}

async fn examine_routes(
    look: &Look,
    network: &Seen<network::Network>,
    controllers: &[String],
) -> Check {
    let mut checks = Vec::new();
    for address in controllers {
        checks.push(match network {
            Ok(network) => {
                network::judge_route(network, address, look.controller(address, network).await)
            }
            Err(why) => return unknown(why, network::CHECK_BY_HAND),
        });
    }
    worst(checks).unwrap_or_else(|| unknown("no controller is named", "see the `join` check"))
}
