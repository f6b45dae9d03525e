//! The fleet at a glance, problems first.

use std::{borrow::Cow, collections::BTreeMap};

use tartfleet_model::{
    Admission, ApiView, Brake, Check, CheckState, FleetStatus, Health, ImageState, Node, NodeName,
    Pool, Problem, Refusal, Time,
};

use super::{
    blockers::{Blocker, fetch_cure, summary},
    token_expiry_problem,
};
use crate::{Cluster, rollouts::is_stuck};

/// What the controller's process knows and the cluster does not.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// `None` while the store works.
    pub store_fault: Option<String>,
    pub has_webhook_listener: bool,
    pub apis: Vec<ApiView>,
}

impl Cluster {
    pub fn status(&self, around: Surroundings, now: Time) -> FleetStatus {
        let (nodes, snapshots) = (self.lend_nodes(), self.snapshots(now));
        let blockers = snapshots.iter().map(|(&pool, it)| (pool, self.blockers(it, &nodes, now)));
        let blockers = BTreeMap::from_iter(blockers);
        let pools = self.pools_with(&snapshots, |pool| summary(blockers.get(pool)?));

        let sources = self.sources_in_use();
        let mut problems = self.own_problems(&around, now);
        let failing = sources.iter().filter_map(|source| self.source_blocker(source.clone()));
        problems.extend(failing.map(|blocker| blocker.problem()));
        problems.extend(self.scaler_problems(now));
        for (name, blockers) in blockers {
            let Some(pool) = self.fleet.pool(name) else { continue };
            problems.extend(self.scale_set_problem(name, now));
            problems.extend(self.rollout_problem(pool));
            problems.extend(self.pool_problems(pool, blockers, &nodes));
        }
        problems.extend(self.node_problems(&nodes));

        FleetStatus {
            problems,
            nodes: self.node_tally(),
            pools,
            sources: self.source_views(),
            apis: around.apis,
        }
    }

    fn own_problems(&self, around: &Surroundings, now: Time) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(fault) = &around.store_fault {
            problems.push(problem(fault, "bring the store back; running jobs go on meanwhile"));
        }
        if !self.has_scheduler {
            problems.push(Blocker::NoScheduler.problem());
        }
        if self.fleet.pools.is_empty() {
            problems.push(problem(
                "there are no pools",
                "run `tartfleet init`, then `tartfleet apply`; if the store was lost, `tartfleet restore`",
            ));
        }
        if self.nodes.is_empty() && self.fleet.node_groups.is_empty() {
            problems.push(Blocker::Nodes(Default::default()).problem());
        }
        if let silent @ 1.. = self.silent_together() {
            let what =
                format!("{silent} nodes are silent together, so none is written off for an hour");
            problems.push(problem(what, "check the network between them and the controllers"));
        }
        for ApiView { scope, paused, token_expires, .. } in &around.apis {
            let cure = "wait: calls resume by themselves, and running jobs go on";
            problems.extend(paused.iter().map(|why| problem(format!("{scope}: {why}"), cure)));
            let expiry = token_expires.and_then(|at| token_expiry_problem(at, now));
            problems
                .extend(expiry.map(|it| Problem { what: format!("{scope}: {}", it.what), ..it }));
        }
        for Pool { name, .. } in self.fleet.pools_beyond_webhooks(around.has_webhook_listener) {
            let what =
                format!("pool {name}: no webhook can reach it, so its jobs wait for a sweep");
            problems.push(problem(what, "give --webhook or sqs_queue_url, or use a scale set"));
        }
        problems
    }

    fn rollout_problem(&self, Pool { name, .. }: &Pool) -> Option<Problem> {
        let rollout = self.rollouts.get(name)?;
        let image = &rollout.new.image;
        if is_stuck(rollout) {
            let failed = rollout.new.tally.jobs_failed;
            let what = format!(
                "pool {name}: {failed} jobs have failed on {image} and none has passed, so its rollout waits"
            );
            let cure = format!(
                "compare with `tartfleet rollout status {name}`, and undo it if the image is at fault"
            );
            return Some(problem(what, &cure));
        }
        match rollout.brake? {
            Brake::Paused => None,
            Brake::Undone => {
                let old = &rollout.base().image;
                let cure =
                    format!("apply `image: {old}`, or run `tartfleet rollout resume {name}`");
                let what = format!(
                    "pool {name}: it runs {old} since an undo, but fleet.yaml names {image}"
                );
                Some(problem(what, &cure))
            }
            Brake::Halted => {
                let why = rollout.last_failure.as_deref().unwrap_or_default();
                let cure = format!(
                    "jobs get the old image; apply a mended one under a new tag or digest, or run `tartfleet rollout resume {name}`"
                );
                Some(problem(
                    format!("pool {name}: the rollout of {image} has halted: {why}"),
                    &cure,
                ))
            }
        }
    }

    fn pool_problems(
        &self,
        pool: &Pool,
        mut blockers: Vec<Blocker>,
        nodes: &[Cow<Node>],
    ) -> Vec<Problem> {
        // This needs no waiting job to be a problem.
        if !self.fits_somewhere(pool, &self.fleet) {
            let unfit = |node: &Cow<Node>| {
                if pool.selector.selects(&node.labels) {
                    Refusal::TooSmall
                } else {
                    Refusal::NotSelected
                }
            };
            let never_fits = match nodes {
                [] => Blocker::NoGroupFits,
                nodes => Blocker::Nodes(nodes.iter().map(unfit).collect()),
            };
            if !blockers.contains(&never_fits) {
                blockers.push(never_fits);
            }
        }
        // What is the same for every pool is told once, elsewhere.
        blockers.retain(|blocker| match blocker {
            Blocker::NoScheduler | Blocker::FetchFailing { .. } => false,
            Blocker::NoScaler | Blocker::DryRun | Blocker::Scaler(_) => false,
            Blocker::Nodes(refusals) => refusals.nodes() > 0,
            _ => true,
        });
        let fault = |it: &Blocker| Some(problem(format!("pool {}: {it}", pool.name), it.cure()?));
        blockers.iter().filter_map(fault).collect()
    }

    /// Nodes with the same trouble share a line.
    fn node_problems(&self, nodes: &[Cow<Node>]) -> Vec<Problem> {
        let mut troubles: Vec<(String, Problem, Vec<&NodeName>)> = Vec::new();
        for node in nodes {
            for (kind, found) in self.troubles_of(node) {
                match troubles.iter_mut().find(|trouble| trouble.0 == kind) {
                    Some((.., names)) => names.push(&node.name),
                    None => troubles.push((kind, found, vec![&node.name])),
                }
            }
        }
        let lines = troubles.into_iter().map(|(_, Problem { what, cure }, names)| {
            let shown: Vec<_> = names.iter().take(3).map(|name| name.as_str()).collect();
            let more = (names.len() > 3).then(|| format!(" and {} more", names.len() - 3));
            Problem {
                what: format!("{}{}: {what}", shown.join(", "), more.unwrap_or_default()),
                cure,
            }
        });
        lines.collect()
    }

    /// Each after a word for its kind.
    fn troubles_of(&self, node: &Node) -> Vec<(String, Problem)> {
        // A node that was taken out of service may well be switched off.
        if node.admission != Admission::Open {
            return Vec::new();
        }
        let silence = match node.health {
            Health::Lost => Some("lost"),
            Health::NotReady => Some("not reporting"),
            Health::Ready => None,
        };
        if let Some(what) = silence {
            let cure = "start `tarter run` on the Mac, or forget it with `tartfleet remove NODE`";
            return vec![(what.into(), problem(what, cure))];
        }
        let Some(status) = self.presence.get(&node.name).and_then(|it| it.status.as_ref()) else {
            return Vec::new();
        };
        let ailing =
            |check: &&Check| matches!(check.state, CheckState::Failed | CheckState::Warning);
        let checks =
            status.checks.iter().filter(ailing).map(|Check { name, state, detail, cure }| {
                let what = format!(
                    "{name}{}: {detail}",
                    if *state == CheckState::Failed { "" } else { " (a warning)" }
                );
                (
                    format!("{name} {state:?}"),
                    problem(what, cure.as_deref().unwrap_or("run `tarter doctor` on the Mac")),
                )
            });
        let cure = "run `tarter doctor` on the Mac; it returns by itself once a test VM passes";
        let quarantine = node.quarantine.iter().map(|evidence| {
            ("quarantine".into(), problem(format!("quarantined, as {evidence}"), cure))
        });
        let fetches = status.images.iter().filter(|it| it.state == ImageState::Failed).map(|it| {
            let what = format!("cannot fetch {}: {}", it.image, it.detail);
            (it.image.to_string(), problem(what, fetch_cure(&it.image)))
        });
        // Release 0.1.0 has the first of these checks, and not the second.
        let has = |name| status.checks.iter().any(|check| check.name == name);
        let unisolated = (has("metadata") && !has("isolation")).then(|| {
            let what = "its tarter is too old to isolate jobs from each other and from the Mac";
            ("too old".into(), problem(what, "upgrade tarter, and run `tarter install` again"))
        });
        quarantine.chain(checks).chain(fetches).chain(unisolated).collect()
    }
}

fn problem(what: impl Into<String>, cure: &str) -> Problem {
    Problem { what: what.into(), cure: Some(cure.into()) }
}
