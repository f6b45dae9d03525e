//! Runner groups, and the rule for which jobs a runner or scale set may take.

use super::World;
use crate::github::{GroupId, Job, Scope};

pub struct Group {
    pub id: GroupId,
    pub name: String,
    /// `None` means every scope.
    scope: Option<Scope>,
    /// The repositories that it admits. `None` means all.
    pub repositories: Option<Vec<String>>,
}

impl Group {
    pub(super) fn standard() -> Self {
        Self { id: GroupId::DEFAULT, name: "Default".to_owned(), scope: None, repositories: None }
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
        self.groups.push(Group { id, name, scope: Some(scope), repositories });
        id
    }

    pub fn groups(&self, scope: &Scope) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |it| it.scope.as_ref().is_none_or(|own| own == scope))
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
        let among = |all: &[String], one: &str| all.iter().any(|it| it.eq_ignore_ascii_case(one));
        let (wanted, repository) = (&job.spec.labels, &job.spec.repository);
        let chosen = || self.group(scope, group).and_then(|group| group.repositories.as_ref());
        !wanted.is_empty()
            && wanted.iter().all(|label| among(labels, label))
            && scope.admits(repository)
            && chosen().is_none_or(|chosen| among(chosen, repository))
    }
}
