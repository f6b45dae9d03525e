//! What a new fleet changes, and whether that takes an admin.

use super::{Fleet, GitHub, NodeGroup, Pool};
use crate::{Folder, RunnerGroup, Softnet};

/// Whose jobs a pool takes, what they can get at beyond their VM, and who can get at them.
#[derive(PartialEq)]
struct Reach<'a> {
    github: Option<&'a GitHub>,
    runner_group: Option<&'a RunnerGroup>,
    softnet: Option<&'a Softnet>,
    folders: &'a [Folder],
    remote_login: bool,
    screen_sharing: bool,
}

impl<'a> Reach<'a> {
    fn of(pool: &'a Pool) -> Self {
        Self {
            github: pool.github.as_ref(),
            runner_group: pool.runner_group.as_ref(),
            softnet: pool.softnet.as_ref(),
            folders: &pool.folders,
            remote_login: pool.remote_login,
            screen_sharing: pool.screen_sharing,
        }
    }
}

impl Fleet {
    /// The first change from `before` that only an admin may make.
    pub fn admins_change(&self, before: &Self) -> Option<String> {
        if self.github != before.github || self.githubs() != before.githubs() {
            return Some("a github block".into());
        }
        if self.scaling.monthly_budget != before.scaling.monthly_budget {
            return Some("scaling.monthly_budget".into());
        }
        // A new pool may have the reach that an admin has given another.
        let is_granted = |pool: &Pool| match before.pool(&pool.name) {
            Some(old) => Reach::of(old) == Reach::of(pool),
            None => before.pools.iter().any(|other| Reach::of(other) == Reach::of(pool)),
        };
        if let Some(Pool { name, .. }) = self.pools.iter().find(|pool| !is_granted(pool)) {
            let keys = "github, runner_group, softnet, folders, remote_login or screen_sharing";
            return Some(format!("the {keys} of pool {name}"));
        }
        // The block says which instances may join as nodes, and the price how far the budget goes.
        let is_new = |group: &&NodeGroup| {
            let terms = (&group.ec2, group.price_per_hour);
            before.node_groups.iter().all(|old| (&old.ec2, old.price_per_hour) != terms)
        };
        let new = self.node_groups.iter().find(is_new);
        new.map(|group| format!("the ec2 block or price_per_hour of node group {}", group.name))
    }

    /// Names what differs from `before`. It gives no values, as those of `env` may be private.
    pub fn changes(&self, before: &Self) -> Vec<String> {
        let parts = [
            ("github", self.github != before.github),
            ("node_groups", self.node_groups != before.node_groups),
            ("scaling", self.scaling != before.scaling),
        ];
        let parts = parts.into_iter().filter(|(_, differs)| *differs);
        let mut changes: Vec<_> = parts.map(|(key, _)| format!("change {key}")).collect();
        for pool in &self.pools {
            match before.pool(&pool.name) {
                None => changes.push(format!("add pool {}", pool.name)),
                Some(old) if old.image != pool.image => {
                    changes.push(format!("change pool {}, to image {}", pool.name, pool.image));
                }
                Some(old) if old != pool => changes.push(format!("change pool {}", pool.name)),
                Some(_) => {}
            }
        }
        let removed = before.pools.iter().filter(|old| self.pool(&old.name).is_none());
        changes.extend(removed.map(|old| format!("remove pool {}", old.name)));
        changes
    }
}
