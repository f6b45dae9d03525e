//! The service's endpoints for runner groups and scale sets.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::TENANT;
use super::wire::{bad_request, collection, exception, job_still_running, ok, parse};
use crate::github::reply::{Outcome, Reply};
use crate::github::world::{SetError, SetSpec, Stage, World};
use crate::github::{GroupId, ItemKind, Request, ScaleSet, ScaleSetId, Scope};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    name: Option<String>,
    runner_group_id: Option<GroupId>,
    labels: Option<Vec<Label>>,
    #[serde(alias = "RunnerSetting")]
    runner_setting: Option<RunnerSetting>,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunnerSetting {
    disable_update: Option<bool>,
}

pub fn groups(world: &World, scope: &Scope, request: &Request) -> Reply {
    let groups = world.groups(scope).filter(|group| request.selects("groupName", &group.name));
    collection(groups.map(|group| {
        let is_default = group.id == GroupId::DEFAULT;
        json!({"id": group.id, "name": group.name, "size": 0, "isDefaultGroup": is_default})
    }))
}

pub fn list(world: &World, scope: &Scope, request: &Request) -> Reply {
    let sets = world.records.scale_sets.iter().filter(|set| {
        set.scope == *scope
            && request.selects("name", &set.name)
            && request.selects("runnerGroupId", &set.group.0.to_string())
    });
    collection(sets.map(|set| describe(world, set)))
}

/// Creates a set, or changes those fields of an `old` one that the request gives. As on GitHub,
/// labels in an update are ignored without an error.
pub fn put(old: Option<ScaleSet>, world: &mut World, scope: &Scope, request: &Request) -> Outcome {
    let (fields, old): (Fields, _) = (parse(request)?, old.as_ref());
    let name = fields.name.filter(|name| !name.is_empty()).or(old.map(|set| set.name.clone()));
    let group = fields.runner_group_id.or(old.map(|set| set.group));
    let labels = fields.labels.filter(|_| old.is_none() || world.settings.updates_labels);
    let labels = labels.map(|labels| labels.into_iter().map(|label| label.name).collect());
    let disable_update = fields.runner_setting.and_then(|setting| setting.disable_update);
    let spec = SetSpec {
        name: name.ok_or_else(|| bad_request("The name is required."))?,
        group: group.ok_or_else(|| bad_request("The runnerGroupId is required."))?,
        labels: labels.or(old.map(|set| set.labels.clone())).unwrap_or_default(),
        disable_update: disable_update.or(old.map(|set| set.disable_update)).unwrap_or(false),
    };
    let id = world.put_set(scope.clone(), old.map(|set| set.id), spec).map_err(|error| {
        let (status, name) = match error {
            SetError::NoGroup => (StatusCode::NOT_FOUND, "RunnerGroupNotFoundException"),
            SetError::NameTaken => (StatusCode::BAD_REQUEST, "RunnerScaleSetExistsException"),
        };
        exception(status, name, error)
    })?;
    Ok(ok(describe(world, find(world, scope, id)?)))
}

pub fn delete(id: ScaleSetId, world: &mut World) -> Outcome {
    if world
        .records
        .registrations
        .iter()
        .any(|registration| registration.scale_set == Some(id) && registration.job.is_some())
    {
        return Err(job_still_running(format!("A runner of scale set {id}")));
    }
    world.remove_set(id);
    Ok(Reply::no_content())
}

pub fn acquirable_jobs(world: &World, id: ScaleSetId) -> Reply {
    let offer = |job| world.item(id, job, ItemKind::JobAvailable);
    let offers: Vec<_> = world.claimed(id, Stage::Offered).filter_map(offer).collect();
    if offers.is_empty() { Reply::no_content() } else { collection(offers) }
}

pub fn find<'a>(world: &'a World, scope: &Scope, id: ScaleSetId) -> Result<&'a ScaleSet, Reply> {
    world.records.scale_set(id).filter(|set| set.scope == *scope).ok_or_else(|| {
        let message = format!("No runner scale set found with identifier {id}.");
        exception(StatusCode::NOT_FOUND, "RunnerScaleSetNotFoundException", message)
    })
}

pub fn describe(world: &World, set: &ScaleSet) -> Value {
    let url = format!("{}{TENANT}/_apis/runtime/runnerscalesets/{}", world.service_url, set.id);
    let labels = set.labels.iter().map(|name| json!({"type": "System", "name": name}));
    json!({
        "id": set.id,
        "name": set.name,
        "runnerGroupId": set.group,
        "runnerGroupName": world.group(&set.scope, set.group).map(|group| &group.name),
        "labels": Vec::from_iter(labels),
        "runnerSetting": {"disableUpdate": set.disable_update, "ephemeral": true},
        "createdOn": world.sets.get(&set.id).map(|state| format!("{:.7}", state.created)),
        "runnerJitConfigUrl": format!("{url}/generatejitconfig"),
        "statistics": null,
    })
}
