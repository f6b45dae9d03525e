//! The KMS keys that a launch needs. With one that Auto Scaling may not use, each instance dies at
//! once.

use aws_sdk_ec2::types::{Image, Snapshot};
use aws_sdk_kms::types::{GrantListEntry, KeyMetadata, KeyState};
use tartfleet_model::base::Check;

use super::{
    Setup,
    findings::{Allowed, Seen, failed, passed, unknown},
    key_policy::{Policy, Request},
};
use crate::aws::scope;

/// AWS's own key for volumes. It is made when it is first used, so KMS may not show it yet.
pub const AWS_KEY: &str = "alias/aws/ebs";
pub const CHECK_BY_HAND: &str = "check that Auto Scaling's role may use the volumes' key";
/// The actions that Auto Scaling's guide says a key must allow.
const OPERATIONS: [&str; 7] = [
    "CreateGrant",
    "Decrypt",
    "DescribeKey",
    "Encrypt",
    "GenerateDataKeyWithoutPlaintext",
    "ReEncryptFrom",
    "ReEncryptTo",
];

/// The account's settings for new volumes in one region.
pub struct Defaults {
    pub encrypts: bool,
    pub key: String,
}

pub struct Used {
    pub id: String,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Template,
    Ami,
    Account,
}

pub enum Key {
    /// Auto Scaling may use these keys without a policy that allows it.
    ManagedByAws,
    Missing,
    Customers {
        about: Box<KeyMetadata>,
        policy: String,
        grants: Vec<GrantListEntry>,
    },
}

/// The key that the AMI's snapshot is read with, and the one that the new volume gets.
pub fn in_use(
    setup: &Setup,
    image: &Image,
    snapshot: Seen<Snapshot>,
    defaults: Seen<Defaults>,
) -> Vec<Seen<Used>> {
    let used = |source, id: &str| Ok(Used { id: id.into(), source });
    let (volume, [_, _, account]) = (setup.root_volume(image), scope_of(setup));
    let source = snapshot.as_ref().ok().filter(|snapshot| snapshot.encrypted() == Some(true));
    let mut keys =
        Vec::from_iter(source.and_then(Snapshot::kms_key_id).map(|id| used(Source::Ami, id)));
    let asks = source.is_some() || volume.is_some_and(|volume| volume.encrypted() == Some(true));
    // A volume keeps the key of an encrypted snapshot, unless that is another account's.
    let keeps_its_key = source.is_some_and(|snapshot| snapshot.owner_id() == Some(account));
    match (volume.and_then(|volume| volume.kms_key_id()), defaults) {
        (Some(id), _) => keys.push(used(Source::Template, id)),
        (None, _) if keeps_its_key => {}
        (None, Ok(defaults)) if asks || defaults.encrypts => {
            keys.push(used(Source::Account, &defaults.key))
        }
        (None, Ok(_)) => {}
        (None, Err(why)) => keys.push(Err(why)),
    }
    keys.extend(snapshot.err().map(Err));
    keys
}

pub fn none() -> Check {
    passed("the volumes are not encrypted, so no key is needed")
}

pub fn judge(setup: &Setup, used: &Used, key: Seen<Key>) -> Check {
    let (whose, another) = match used.source {
        Source::Template => ("the launch template's", "give the stack another KmsKeyId"),
        Source::Account => ("the account's default", "give the stack KmsKeyId=alias/aws/ebs"),
        Source::Ami => ("the AMI's", "copy the AMI with another key"),
    };
    let name = format!("{whose} key {}", used.id);
    let usable = || passed(format!("Auto Scaling may use {name}"));
    let (about, policy, grants) = match key {
        Ok(Key::Customers { about, policy, grants }) => (about, policy, grants),
        Ok(Key::ManagedByAws) => return usable(),
        Ok(Key::Missing) => return failed(format!("{name} does not exist"), another),
        Err(why) => return unknown(format!("{name} cannot be read: {why}"), CHECK_BY_HAND),
    };
    if let Some(state) = about.key_state().filter(|state| **state != KeyState::Enabled) {
        let detail = format!("{name} is in the state {}", state.as_str());
        return failed(detail, format!("enable it, or {another}"));
    }
    let Some(role) = setup.group.service_linked_role_arn() else {
        return unknown("the Auto Scaling group names no role", CHECK_BY_HAND);
    };
    let (policy, [_, region, account]) = (Policy::parse(&policy), scope_of(setup));
    let arn = about.arn().unwrap_or(&used.id);
    // A policy alone gives nothing to a role in another account, whose own policy must agree.
    let is_own = scope(arn).is_some_and(|[_, _, owner]| owner == account);
    let allowed = OPERATIONS.map(|operation| {
        let request = Request { role, account, region, operation };
        let by_policy = if is_own { policy.allows(&request) } else { Allowed::No };
        let by_grant = grants.iter().map(|grant| grant_allows(grant, &request));
        by_grant.fold(by_policy, Ord::max).min(policy.spares(&request))
    });
    let cure = format!(
        "{another}, or run `aws kms create-grant --region {region} --key-id {arn} \
         --grantee-principal {role} --operations {} GenerateDataKey`",
        OPERATIONS.join(" ")
    );
    match allowed.into_iter().min() {
        Some(Allowed::Yes) => usable(),
        Some(Allowed::No) => {
            failed(format!("Auto Scaling may not use {name}, so every launch would fail"), cure)
        }
        _ => unknown(format!("the use of {name} depends on conditions that cannot be tried"), cure),
    }
}

fn grant_allows(grant: &GrantListEntry, request: &Request) -> Allowed {
    let applies = grant.grantee_principal() == Some(request.role)
        && grant.operations().iter().any(|operation| operation.as_str() == request.operation);
    let is_constrained = grant.constraints().is_some_and(|constraints| {
        let contexts =
            [constraints.encryption_context_equals(), constraints.encryption_context_subset()];
        contexts.into_iter().flatten().any(|context| !context.is_empty())
    });
    match (applies, is_constrained) {
        (false, _) => Allowed::No,
        (true, true) => Allowed::Maybe,
        (true, false) => Allowed::Yes,
    }
}

fn scope_of<'a>(setup: &'a Setup) -> [&'a str; 3] {
    setup.group.auto_scaling_group_arn().and_then(scope).unwrap_or_default()
}
