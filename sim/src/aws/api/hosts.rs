//! EC2's calls about Dedicated Hosts.

use serde_json::{Value, json};

use super::{Answer, Call, Refusal, Region, date, page, required};
use crate::aws::ACCOUNT;
use crate::aws::world::{Host, Order};

pub fn allocate(region: &mut Region, call: &Call) -> Answer {
    let tag = |n, part| call.get(&format!("TagSpecification.1.Tag.{n}.{part}")).map(str::to_owned);
    let order = Order {
        zone: required(call, "AvailabilityZone")?,
        instance_type: required(call, "InstanceType")?,
        client_token: call.get("ClientToken").map(str::to_owned),
        tags: (1..).map_while(|n| tag(n, "Key").zip(tag(n, "Value"))).collect(),
        group: None,
    };
    let tagged = call.get("TagSpecification.1.ResourceType");
    if !order.zone.starts_with(&region.name)
        || order.client_token.as_ref().is_some_and(|token| token.len() > 64)
        || (!order.tags.is_empty() && tagged != Some("dedicated-host"))
    {
        return Err(Refusal::new("InvalidParameterValue", "Invalid zone, token or resource type"));
    }
    Ok(json!({"hostIdSet": region.allocate(order, required(call, "Quantity")?)?}))
}

pub fn describe(region: &Region, call: &Call) -> Answer {
    let ids = call.list("HostId");
    if required(call, "MaxResults").is_ok_and(|n: u32| !ids.is_empty() || !(5..=500).contains(&n)) {
        return Err(Refusal::new("InvalidParameterValue", "MaxResults is 5 to 500, without ids"));
    }
    let (hosts, next) = page(region, call, region.hosts.iter().enumerate(), |host| {
        let wanted = ids.is_empty() || ids.contains(&host.id.as_str());
        (wanted && region.shows(host.allocated)).then(|| show(region, host))
    })?;
    Ok(json!({"hostSet": hosts, "nextToken": next}))
}

pub fn firmware(region: &Region, call: &Call) -> Answer {
    let (hosts, next) = page(region, call, region.hosts.iter().enumerate(), |host| {
        let versions = [host.firmware, 15].map(|major| format!("{major}.1"));
        let shown = json!({"hostId": host.id, "macOSLatestSupportedVersionSet": versions});
        host.released.is_none().then_some(shown)
    })?;
    Ok(json!({"macHostSet": hosts, "nextToken": next}))
}

pub fn release(region: &mut Region, call: &Call) -> Value {
    let (mut successful, mut unsuccessful) = (Vec::new(), Vec::new());
    for id in call.list("HostId") {
        match region.release(id) {
            Ok(()) => successful.push(id),
            Err(Refusal { code, message, .. }) => {
                unsuccessful
                    .push(json!({"resourceId": id, "error": {"code": code, "message": message}}));
            }
        }
    }
    json!({"successful": successful, "unsuccessful": unsuccessful})
}

fn show(region: &Region, host: &Host) -> Value {
    let tags = host.order.tags.iter().map(|(key, value)| json!({"key": key, "value": value}));
    let instances = host.instance.iter().map(|id| json!({"instanceId": id, "ownerId": ACCOUNT}));
    json!({
        "hostId": host.id,
        "ownerId": ACCOUNT,
        "state": host.state(region.now),
        "availabilityZone": host.order.zone,
        "hostProperties": {"instanceType": host.order.instance_type},
        "clientToken": host.order.client_token,
        "allocationTime": date(region, host.allocated),
        "releaseTime": host.released.map(|at| date(region, at)),
        "instances": Value::from_iter(instances),
        "tagSet": Value::from_iter(tags),
    })
}
