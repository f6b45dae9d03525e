//! AWS's own words for a launch that failed, or an instance that it ended.

use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode};
use aws_sdk_ec2::types::Instance;
use tartfleet_model::host::Mishap;

use super::{read::is_launch, time};

pub fn launch_failure(activities: &[Activity]) -> Option<Mishap> {
    use ScalingActivityStatusCode::{Cancelled, Failed};
    // Those in progress are listed ahead of newer ones. Of equals, the first listed wins.
    let launches = activities.iter().rev().filter(|activity| is_launch(activity));
    let launch = launches.max_by_key(|activity| activity.start_time())?;
    matches!(launch.status_code()?, Failed | Cancelled).then_some(())?;
    let reason = launch.status_message().or(launch.description())?.to_owned();
    Some(Mishap { at: time(launch.end_time().or(launch.start_time())?)?, reason })
}

/// EC2's reason says more than Auto Scaling's, which only tells that the instance was unhealthy.
pub fn ending(activities: &[Activity], instances: &[Instance]) -> Option<Mishap> {
    let by_ec2 = instances.iter().filter_map(|instance| {
        let why = instance.state_reason()?;
        let reason =
            why.message().or(why.code()).filter(|reason| !reason.contains("UserInitiated"))?;
        Some(Mishap { at: time(instance.launch_time()?)?, reason: reason.to_owned() })
    });
    let by_auto_scaling =
        activities.iter().filter(|activity| !is_launch(activity)).filter_map(|activity| {
            let reason =
                activity.cause().filter(|cause| cause.contains("health check"))?.to_owned();
            Some(Mishap { at: time(activity.start_time()?)?, reason })
        });
    by_ec2.max().or_else(|| by_auto_scaling.max())
}
