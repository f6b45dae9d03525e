//! The Auto Scaling group and its launch template: the survey's faults, the zone, and the join.

use aws_sdk_ec2::types::{LaunchTemplateHttpTokensState, LaunchTemplateInstanceMetadataOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use tartfleet_capacity::Survey;
use tartfleet_model::{base::Check, fleet::NodeGroup};
use tartfleet_proto::CaPin;

use super::{
    Setup,
    findings::{Seen, failed, passed, unknown, warning, worst},
};
use crate::aws::setup::Content;

const STACK: &str = "deploy/aws/stack.yaml makes a group that is set up as it should be";

pub fn judge(settings: &NodeGroup, survey: Seen<Survey>, setup: Option<&Setup>) -> Check {
    let survey = match survey {
        Ok(survey) => survey,
        Err(why) => return failed(why, "the scaler buys nothing until it can read the group"),
    };
    let mut checks =
        Vec::from_iter(survey.faults_with(settings).iter().map(|fault| failed(fault, STACK)));
    if survey.max_size < settings.max_hosts {
        let (most, wanted) = (survey.max_size, settings.max_hosts);
        checks.push(warning(
            format!("the Auto Scaling group allows {most} instances, and max_hosts is {wanted}"),
            "raise the stack's MaxInstances",
        ));
    }
    if !survey.has_hook {
        let detail = "with no terminate hook named tartfleet, a failed health check kills jobs";
        checks.push(warning(detail, STACK));
    }
    let stops_guests = |options: &LaunchTemplateInstanceMetadataOptions| {
        options.http_tokens() == Some(&LaunchTemplateHttpTokensState::Required)
            && options.http_put_response_hop_limit() == Some(1)
    };
    if setup.is_some_and(|setup| !setup.content.metadata_options().is_some_and(stops_guests)) {
        checks.push(warning(
            "only the packet filter keeps jobs from the node role's keys",
            "in MetadataOptions, set HttpTokens to required and HttpPutResponseHopLimit to 1",
        ));
    }
    worst(checks).unwrap_or_else(|| passed(survey.template))
}

/// `offering` has the region's zones that offer the group's type.
pub fn judge_zone(setup: &Setup, offering: Seen<Vec<String>>) -> Check {
    let (kind, own) = (setup.instance_type(), setup.group.availability_zones());
    let offering = match offering {
        Ok(offering) => offering,
        Err(why) => return unknown(why, format!("check that {} offers {kind}", own.join(", "))),
    };
    match own.iter().find(|zone| !offering.contains(zone)) {
        None => passed(format!(
            "{} offers {kind}; only an order shows whether one is in stock",
            own.join(", ")
        )),
        Some(_) if offering.is_empty() => failed(
            format!("no zone of {} offers {kind}", setup.settings.ec2.region),
            "choose another type or region",
        ),
        Some(zone) => failed(
            format!("{zone} does not offer {kind}"),
            format!("give the stack a Subnet in {}", offering.join(" or ")),
        ),
    }
}

/// What the user data gives to `tarter join`, as far as it is written out there.
pub struct Join {
    pub controllers: Vec<String>,
    pin: Option<String>,
}

impl Join {
    pub fn of(content: &Content) -> Self {
        let script = BASE64_STANDARD.decode(content.user_data().unwrap_or_default());
        let script = String::from_utf8_lossy(&script.unwrap_or_default()).replace("\\\n", " ");
        let mut commands = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        let line = commands.find(|line| line.contains("tarter join")).unwrap_or_default();
        let value = |flag| {
            let words = line.split([' ', '\t', '=', '\'', '"']).filter(|word| !word.is_empty());
            words.skip_while(|word| *word != flag).nth(1).filter(|word| !word.contains('$'))
        };
        let controllers = value("--controller").into_iter().flat_map(|list| list.split(','));
        Self {
            controllers: controllers.map(Into::into).collect(),
            pin: value("--ec2").map(Into::into),
        }
    }
}

/// `own` is the pin of the cluster that this scaler has joined.
pub fn judge_join(join: &Join, own: Option<&CaPin>) -> Check {
    const SET_THE_PIN: &str = "give the stack what `tartfleet token ca` prints as CaPin";
    let Some(pin) = join.pin.as_ref().filter(|_| !join.controllers.is_empty()) else {
        return unknown(
            "the user data shows no `tarter join --controller ADDR --ec2 CA_PIN`",
            "check that instances run that at their first boot",
        );
    };
    match (pin.parse::<CaPin>(), own) {
        (Err(_), _) => failed("the user data's CA pin is damaged", SET_THE_PIN),
        (Ok(_), None) => unknown(
            "the data folder names no cluster to compare the user data's CA pin with",
            "run this as the scaler's user, after `tartfleet-scaler join`",
        ),
        (Ok(pin), Some(own))
            if pin.keys().any(|key| own.keys().any(|fingerprint| fingerprint == key)) =>
        {
            passed("the user data has this cluster's CA pin")
        }
        (Ok(_), Some(_)) => failed("the user data has another cluster's CA pin", SET_THE_PIN),
    }
}
