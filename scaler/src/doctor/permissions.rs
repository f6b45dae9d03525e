//! What the scaler must be allowed to do, and whether IAM's simulator says that it is.

use aws_sdk_iam::types::{EvaluationResult, PolicyEvaluationDecisionType as Decision};
use tartfleet_model::{base::Check, fleet::Ec2};

use super::{
    Setup,
    findings::{Allowed, Seen, failed, passed, unknown},
};
use crate::aws::scope;

const ATTACH: &str = "give the stack the name of the scaler's role as ScalerRole, with the stack.yaml of this release";

/// What an action is done to.
#[derive(Clone, Copy)]
enum Object {
    Anything,
    Group,
    HostGroup,
    NewHost,
    Host,
    Instance,
    Ami,
}

const NEEDS: [(Object, &[&str]); 7] = [
    (
        Object::Anything,
        &[
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeLifecycleHooks",
            "autoscaling:DescribeScalingActivities",
            "ec2:DescribeHosts",
            "ec2:DescribeImages",
            "ec2:DescribeInstances",
            "ec2:DescribeInstanceStatus",
            "ec2:DescribeInstanceTypes",
            "ec2:DescribeLaunchTemplateVersions",
            "ec2:DescribeMacHosts",
            "ec2:DescribeReplaceRootVolumeTasks",
            // ListGroupResources asks for these three.
            "cloudformation:DescribeStacks",
            "cloudformation:ListStackResources",
            "tag:GetResources",
        ],
    ),
    (
        Object::Group,
        &[
            "autoscaling:CompleteLifecycleAction",
            "autoscaling:EnterStandby",
            "autoscaling:ExitStandby",
            "autoscaling:RecordLifecycleActionHeartbeat",
            "autoscaling:SetDesiredCapacity",
            "autoscaling:SetInstanceProtection",
            "autoscaling:TerminateInstanceInAutoScalingGroup",
        ],
    ),
    (
        Object::HostGroup,
        &[
            "resource-groups:GetGroupConfiguration",
            "resource-groups:GroupResources",
            "resource-groups:ListGroupResources",
            "resource-groups:UngroupResources",
        ],
    ),
    (Object::NewHost, &["ec2:AllocateHosts", "ec2:CreateTags"]),
    (Object::Host, &["ec2:ReleaseHosts"]),
    (Object::Instance, &["ec2:CreateReplaceRootVolumeTask"]),
    (Object::Ami, &["ec2:CreateReplaceRootVolumeTask"]),
];

/// Actions on one resource, as the scaler would ask for them.
pub struct Need {
    pub actions: &'static [&'static str],
    /// `None` if the resource has not been found.
    pub resource: Option<String>,
    /// The keys and values that a policy's conditions would see.
    pub context: Vec<(&'static str, String)>,
}

/// Every action that the scaler needs, as IAM names it.
pub fn actions() -> impl Iterator<Item = &'static str> {
    NEEDS.into_iter().flat_map(|(_, actions)| actions).copied()
}

/// `caller` is the ARN that STS gives.
pub fn needs(caller: &str, ec2: &Ec2, setup: Option<&Setup>) -> Vec<Need> {
    let [partition, _, account] = scope(caller).unwrap_or_default();
    let (region, name) = (&ec2.region, ec2.auto_scaling_group.as_str());
    let arn = |account, what: &str| Some(format!("arn:{partition}:ec2:{region}:{account}:{what}"));
    let host = || arn(account, "dedicated-host/h-00000000000000000");
    let mut needs = Vec::new();
    for (object, actions) in NEEDS {
        let (resource, context) = match object {
            Object::Anything => (Some("*".into()), vec![]),
            Object::Group => {
                (setup.and_then(|setup| setup.group.auto_scaling_group_arn.clone()), vec![])
            }
            Object::HostGroup => {
                let placement = setup.and_then(|setup| setup.content.placement());
                (placement.and_then(|placement| placement.host_resource_group_arn.clone()), vec![])
            }
            // AWS then buys the hosts, and gives them no tag.
            Object::NewHost if ec2.auto_allocate => continue,
            Object::Host if ec2.auto_allocate => (host(), vec![]),
            Object::NewHost => (
                host(),
                vec![
                    ("aws:RequestTag/tartfleet:group", name),
                    ("ec2:CreateAction", "AllocateHosts"),
                ],
            ),
            Object::Host => (host(), vec![("aws:ResourceTag/tartfleet:group", name)]),
            Object::Instance => (
                arn(account, "instance/i-00000000000000000"),
                vec![("aws:ResourceTag/aws:autoscaling:groupName", name)],
            ),
            Object::Ami => {
                let ami = setup.and_then(|setup| setup.content.image_id());
                (ami.and_then(|ami| arn("", &format!("image/{ami}"))), vec![])
            }
        };
        let context = context.into_iter().chain([("aws:RequestedRegion", region.as_str())]);
        let context = context.map(|(key, value)| (key, value.to_owned())).collect();
        needs.push(Need { actions, resource, context });
    }
    needs
}

/// `results` has the simulator's answers for each of `needs`.
pub fn judge(caller: &str, needs: &[Need], results: Seen<Vec<Vec<EvaluationResult>>>) -> Check {
    let results = match results {
        Ok(results) => results,
        Err(why) => return unknown(format!("IAM cannot be asked about {caller}: {why}"), ATTACH),
    };
    let with = |wanted| {
        let each = needs.iter().zip(&results).flat_map(|(need, results)| {
            need.actions.iter().copied().filter(move |action| {
                let result = results.iter().find(|result| result.eval_action_name() == *action);
                result.map_or(Allowed::Maybe, allowed) == wanted
            })
        });
        let mut actions = Vec::from_iter(each);
        actions.dedup();
        Some(actions.join(", ")).filter(|text| !text.is_empty())
    };
    match (with(Allowed::No), with(Allowed::Maybe)) {
        (Some(denied), _) => failed(format!("{caller} may not call {denied}"), ATTACH),
        (None, Some(unsure)) => unknown(
            format!("IAM cannot tell whether {caller} may call {unsure}"),
            "mend the other checks, and look for a rule on these in your organisation's policies",
        ),
        (None, None) => passed(format!("{caller} may make every call that the scaler makes")),
    }
}

fn allowed(result: &EvaluationResult) -> Allowed {
    // The simulator cannot follow all of the conditions in an organisation's policies.
    let is_organisation = result
        .organizations_decision_detail()
        .is_some_and(|detail| !detail.allowed_by_organizations());
    match result.eval_decision() {
        Decision::Allowed => Allowed::Yes,
        _ if is_organisation => Allowed::Maybe,
        Decision::ImplicitDeny => Allowed::No,
        Decision::ExplicitDeny if result.missing_context_values().is_empty() => Allowed::No,
        _ => Allowed::Maybe,
    }
}
