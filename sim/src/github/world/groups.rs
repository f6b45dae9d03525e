//! Runner groups, and the rule for which jobs a runner or scale set may take.

use anyhow::{Context, Result};

use super::World;
use crate::github::{GroupAccess, GroupId, Job, Scope};

pub struct Group {
    pub id: GroupId,
    pub name: String,
    /// `None` means every scope.
    scope: Option<Scope>,
    pub access: GroupAccess,
}

impl Group {
    pub(super) fn standard() -> Self {
        Self {
            id: GroupId::DEFAULT,
            name: "Default".to_owned(),
            scope: None,
            access: GroupAccess::default(),
        }
    }
}

impl World {
    pub fn add_group(
        &mut self,
        scope: Scope,
        name: String,
        repositories: Option<Vec<String>>,
    ) -> GroupId {
        let id = GroupId(GroupId::DEFAULT.0 + self.groups.len() as u64);
        let access = GroupAccess { repositories, ..GroupAccess::default() };
        self.groups.push(Group { id, name, scope: Some(scope), access });
        id
    }

    pub fn set_group_access(&mut self, id: GroupId, access: GroupAccess) -> Result<()> {
        let group = self.groups.iter_mut().find(|group| group.id == id);
        group.context("there is no such runner group")?.access = access;
        for job in self.open.clone() {
            self.route(job);
        }
        Ok(())
    }

    pub fn groups(&self, scope: &Scope) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |group| group.scope.as_ref().is_none_or(|own| own == scope))
    }

    pub fn group(&self, scope: &Scope, id: GroupId) -> Option<&Group> {
        self.groups(scope).find(|group| group.id == id)
    }

    /// Whether something in `scope` and `group` that has `labels` may take the job.
    pub(super) fn suits(
        &self,
        scope: &Scope,
        group: GroupId,
        labels: &[String],
        job: &Job,
    ) -> bool {
        let among =
            |all: &[String], one: &str| all.iter().any(|item| item.eq_ignore_ascii_case(one));
        let (wanted, repository) = (&job.spec.labels, &job.spec.repository);
        let is_admitted = |Group { access, .. }: &Group| {
            let is_public =
                self.repository(repository).is_some_and(|repository| repository.is_public);
            (access.allows_public || !is_public)
                && access.repositories.as_ref().is_none_or(|chosen| among(chosen, repository))
                && access.workflows.as_ref().is_none_or(|chosen| among(chosen, &job.workflow()))
        };
        // A repository's own runners are in no group.
        let group = self.group(scope, group).filter(|_| !matches!(scope, Scope::Repository(_)));
        !wanted.is_empty()
            && wanted.iter().all(|label| among(labels, label))
            && scope.admits(repository)
            && group.is_none_or(is_admitted)
    }
}
