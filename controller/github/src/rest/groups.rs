//! Runner groups, which decide whose jobs the runners of an organisation or enterprise may take.

use serde::Deserialize;
use tartfleet_model::base::RunnerGroup;

use super::jobs::{Repositories, Repository};
use crate::{
    Client, Error, Priority,
    registrations::{DEFAULT_GROUP, no_such_group},
};

#[derive(Clone, Deserialize)]
pub struct Group {
    id: u64,
    pub name: String,
    #[serde(default)]
    pub visibility: Visibility,
    #[serde(default)]
    pub allows_public_repositories: bool,
    #[serde(default)]
    pub restricted_to_workflows: bool,
    #[serde(default)]
    pub selected_workflows: Vec<String>,
}

/// Which repositories a group admits or, in an enterprise, which organisations.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    Selected,
    Private,
    #[default]
    #[serde(other)]
    All,
}

impl Client {
    /// Returns a group's id, which is cached after the first call.
    pub async fn group_id(&self, group: Option<&RunnerGroup>) -> Result<u64, Error> {
        let Some(group) = group else { return Ok(DEFAULT_GROUP) };
        if let Some(&id) = self.group_ids.lock().get(group) {
            return Ok(id);
        }
        let id = self.runner_group(Some(group)).await?.id;
        self.group_ids.lock().insert(group.clone(), id);
        Ok(id)
    }

    /// The group of that name, or the default one.
    pub async fn runner_group(&self, name: Option<&RunnerGroup>) -> Result<Group, Error> {
        #[derive(Clone, Deserialize)]
        struct Page {
            runner_groups: Vec<Group>,
        }
        let path = format!("{}/actions/runner-groups", self.scope_path());
        let groups = self.list(Priority::Start, &path, |page: Page| page.runner_groups).await?;
        let found = groups.into_iter().find(|group| match name {
            Some(name) => group.name.eq_ignore_ascii_case(name.as_str()),
            None => group.id == DEFAULT_GROUP,
        });
        let no_default = || Error::NoAnswer("it lists no default runner group".into());
        found.ok_or_else(|| name.map_or_else(no_default, no_such_group))
    }

    /// The repositories that an organisation has selected for a group, as `owner/name`.
    pub async fn group_repositories(&self, group: &Group) -> Result<Vec<String>, Error> {
        let path = format!("{}/actions/runner-groups/{}/repositories", self.scope_path(), group.id);
        let all =
            self.list(Priority::Upkeep, &path, |page: Repositories| page.repositories).await?;
        Ok(all.into_iter().map(|repository| repository.full_name).collect())
    }

    /// Whether the scope, which must be an organisation, has any public repository.
    pub async fn has_public_repository(&self) -> Result<bool, Error> {
        let url = self.api_url(&format!("{}/repos?type=public&per_page=1", self.scope_path()));
        Ok(!self.get::<Vec<Repository>>(Priority::Upkeep, &url).await?.0.is_empty())
    }
}
