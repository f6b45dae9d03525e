//! The three services over HTTP: what can strike any call, and what their answers have in common.
//!
//! EC2's calls are in `hosts`, `instances` and `images`. The other two services are `auto_scaling` and
//! `resource_groups`. `wire` writes the answers.

mod auto_scaling;
mod hosts;
mod images;
mod instances;
mod resource_groups;
mod wire;

use std::str::FromStr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use self::wire::Service;
use super::clock::Moment;
use super::world::{Refusal, Region};
use super::{Call, Gate, Shared, When};

/// A document, which `wire` writes in the service's own format.
type Answer = Result<Value, Refusal>;

pub async fn serve(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let call = Call::read(uri.path(), &headers, &body).map(Arc::new);
    let Some((service, call)) = call.and_then(|call| Some((Service::named(&call.service)?, call)))
    else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let dropped = |when| shared.hook.lock()(&call, when) == Gate::Drop;
    if dropped(When::Before) {
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    }
    let answer = {
        let mut world = shared.world.lock();
        world.calls.push(call.clone());
        world.change(&call.region, |region| answer(service, region, &call))
    };
    if dropped(When::After) {
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    }
    service.write(&call.action, answer)
}

fn answer(service: Service, region: &mut Region, call: &Call) -> Answer {
    if region.down {
        return Err(
            Refusal::new("ServiceUnavailable", "The service is unavailable.").with_status(503)
        );
    }
    if region.throttled > 0 {
        region.throttled -= 1;
        return Err(service.throttled());
    }
    if region.denied.contains(&call.action.as_str()) {
        return Err(service.denied());
    }
    match (service, call.action.as_str()) {
        (Service::Ec2, "AllocateHosts") => hosts::allocate(region, call),
        (Service::Ec2, "DescribeHosts") => hosts::describe(region, call),
        (Service::Ec2, "ReleaseHosts") => Ok(hosts::release(region, call)),
        (Service::Ec2, "DescribeInstances") => instances::describe(region, call),
        (Service::Ec2, "DescribeInstanceStatus") => instances::status(region, call),
        (Service::Ec2, "DescribeLaunchTemplateVersions") => instances::versions(region, call),
        (Service::Ec2, "DescribeMacHosts") => hosts::firmware(region, call),
        (Service::Ec2, "DescribeInstanceTypes") => instances::types(call),
        (Service::Ec2, "DescribeImages") => Ok(images::describe(region, call)),
        (Service::Ec2, "CreateReplaceRootVolumeTask") => images::swap(region, call),
        (Service::Ec2, "DescribeReplaceRootVolumeTasks") => images::swaps(region, call),
        (Service::Ec2, _) => Err(unknown_action(call)),
        (Service::AutoScaling, _) => auto_scaling::answer(region, call),
        (Service::ResourceGroups, _) => resource_groups::answer(region, call),
    }
}

fn unknown_action(call: &Call) -> Refusal {
    Refusal::new("InvalidAction", format!("The stand-in has no action {}", call.action))
}

fn required<T: FromStr>(call: &Call, name: &str) -> Result<T, Refusal> {
    let missing = || Refusal::new("MissingParameter", format!("The request must contain {name}"));
    call.get(name).and_then(|text| text.parse().ok()).ok_or_else(missing)
}

fn date(region: &Region, moment: Moment) -> String {
    format!("{:.3}", region.date(moment))
}

/// One page of `items`, and the token for the next. Their keys rise, and never change.
///
/// Those that `show` leaves out take their place in the page all the same, so it can be short or
/// even empty with more to come.
fn page<T>(
    region: &Region,
    call: &Call,
    items: impl Iterator<Item = (usize, T)>,
    show: impl Fn(T) -> Option<Value>,
) -> Result<(Vec<Value>, Option<String>), Refusal> {
    let from = call.get("NextToken").map(|_| required(call, "NextToken")).transpose()?;
    let asked = required(call, "MaxResults").or_else(|_| required(call, "MaxRecords"));
    let size = region.settings.page_size.min(asked.unwrap_or(usize::MAX)).max(1);
    let mut rest = items.skip_while(|(key, _)| Some(*key) < from);
    let shown = rest.by_ref().take(size).filter_map(|(_, item)| show(item)).collect();
    Ok((shown, rest.next().map(|(key, _)| key.to_string())))
}
