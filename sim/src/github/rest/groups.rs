//! The endpoints for runner groups.

use serde_json::json;

use super::listing::page;
use crate::github::reply::{Outcome, Reply};
use crate::github::world::World;
use crate::github::{GroupAccess, GroupId, Request, Scope};

pub fn list(world: &World, scope: &Scope, request: &Request) -> Reply {
    page(world, request, Some("runner_groups"), &Vec::from_iter(world.groups(scope)), |group| {
        let GroupAccess { repositories, allows_public, workflows } = &group.access;
        json!({
            "id": group.id,
            "name": group.name,
            "default": group.id == GroupId::DEFAULT,
            "visibility": if repositories.is_some() { "selected" } else { "all" },
            "inherited": false,
            "allows_public_repositories": allows_public,
            "restricted_to_workflows": workflows.is_some(),
            "selected_workflows": workflows.as_deref().unwrap_or_default(),
        })
    })
}

pub fn repositories(world: &World, scope: &Scope, id: GroupId, request: &Request) -> Outcome {
    let group = world.group(scope, id).ok_or_else(Reply::not_found)?;
    let selected = group.access.repositories.as_deref().unwrap_or_default();
    Ok(page(world, request, Some("repositories"), selected, |name| json!({"full_name": name})))
}
