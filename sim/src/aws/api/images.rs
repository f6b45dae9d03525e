//! EC2's calls about AMIs, and about giving an instance a root volume from one.

use serde_json::{Value, json};

use super::{Answer, Call, Refusal, Region, date, page, required};

pub fn describe(region: &Region, call: &Call) -> Value {
    let images = call.list("ImageId").into_iter().map(|id| {
        let tagged = region.images.get(id).filter(|(_, is_tagged)| *is_tagged);
        let tags = tagged.map(|(macos, _)| json!({"key": "tartfleet:macos", "value": macos}));
        json!({"imageId": id, "imageState": "available", "tagSet": Value::from_iter(tags)})
    });
    json!({"imagesSet": Value::from_iter(images)})
}

pub fn swap(region: &mut Region, call: &Call) -> Answer {
    let (instance, token) = (required::<String>(call, "InstanceId")?, call.get("ClientToken"));
    if token.is_some_and(|token| token.len() > 64) {
        return Err(Refusal::new("InvalidParameterValue", "The client token is too long"));
    }
    let task = region.swap(&instance, required(call, "ImageId")?, token)?;
    Ok(json!({"replaceRootVolumeTask": {"replaceRootVolumeTaskId": task, "taskState": "pending"}}))
}

pub fn swaps(region: &Region, call: &Call) -> Answer {
    if call.get("Filter.1.Name") != Some("instance-id") {
        return Err(Refusal::new("InvalidParameterValue", "The stand-in has no such filter"));
    }
    let ids = call.list("Filter.1.Value");
    let instances = region.instances.iter().filter(|instance| ids.contains(&instance.id.as_str()));
    let swaps =
        instances.flat_map(|instance| instance.swaps.iter().map(move |swap| (&instance.id, swap)));
    let (tasks, next) = page(region, call, swaps.enumerate(), |(instance, swap)| {
        region.shows(swap.began).then(|| {
            json!({
                "replaceRootVolumeTaskId": swap.id,
                "instanceId": instance,
                "taskState": swap.state,
                "startTime": date(region, swap.began),
                "imageId": swap.ami,
            })
        })
    })?;
    Ok(json!({"replaceRootVolumeTaskSet": tasks, "nextToken": next}))
}
