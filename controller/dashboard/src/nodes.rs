//! The fleet as a grid of Macs, each with its slots.

use std::{borrow::Cow, collections::BTreeMap};

use maud::{Markup, html};
use tartfleet_core::Cluster;
use tartfleet_model::{
    Admission, Health, JobId, Node, NodeName, Phase, PoolName, Runner, Tenure, VMS_PER_NODE,
};

use crate::{
    jobs::title,
    listing::{Listing, Query},
    parts::{Tone, badge, empty, text},
};

pub struct Nodes {
    listing: Listing<Node>,
    is_fleet_empty: bool,
    /// Of the nodes that are shown.
    vms: BTreeMap<NodeName, Vec<Vm>>,
    too_small_for: BTreeMap<NodeName, Vec<PoolName>>,
}

struct Vm {
    state: &'static str,
    pool: PoolName,
    /// With its title. `None` until GitHub has said which job the runner took.
    job: Option<(JobId, String)>,
}

impl Nodes {
    pub fn read(cluster: &Cluster, query: Query) -> Self {
        let nodes = cluster.lend_nodes();
        let found = nodes.iter().map(Cow::as_ref).filter(|node| {
            let labels = node.labels.values().map(|it| it.as_str());
            query.finds(labels.chain([node.name.as_str(), standing(node).1]))
        });
        let (open, closed): (Vec<_>, _) = found.partition(|node| node.is_schedulable());
        let listing = query.page_of([closed, open].concat(), Node::clone);

        let mut vms = BTreeMap::from_iter(listing.shown.iter().map(|it| (it.name.clone(), vec![])));
        let live = cluster.live_runners().map(|runner| (runner, state(runner)));
        let held = cluster.holds().filter_map(|hold| cluster.runner(&hold.vm.as_ref()?.runner));
        for (runner, state) in live.chain(held.map(|runner| (runner, "held"))) {
            if let Some(there) = runner.node.as_ref().and_then(|node| vms.get_mut(node)) {
                let job = runner.job.as_ref().and_then(|id| cluster.find_job(id));
                let job = job.map(|job| (job.id.clone(), title(job)));
                there.push(Vm { state, pool: runner.pool.clone(), job });
            }
        }
        let too_small_for = listing
            .shown
            .iter()
            .map(|it| (it.name.clone(), cluster.pools_too_large_for(it)))
            .collect();
        Self { listing, is_fleet_empty: nodes.is_empty(), vms, too_small_for }
    }

    pub fn render(&self) -> Markup {
        html! {
            (self.listing.heading("Nodes", "Name, state or label"))
            (self.grid())
            (self.listing.pager())
        }
    }

    pub fn grid(&self) -> Markup {
        if self.listing.shown.is_empty() {
            let hint =
                if self.is_fleet_empty { " A Mac becomes one with `tarter join`." } else { "" };
            return empty(&format!("No nodes to show.{hint}"));
        }
        html! { ul.macs { @for node in &self.listing.shown { (self.tile(node)) } } }
    }

    fn tile(&self, node: &Node) -> Markup {
        let (tone, standing) = standing(node);
        let vms = self.vms.get(&node.name).map(Vec::as_slice).unwrap_or_default();
        let rest = vms.len() as u32..node.capacity.slots.min(VMS_PER_NODE);
        let too_small_for = self.too_small_for.get(&node.name).into_iter().flatten();
        let too_small_for = Vec::from_iter(too_small_for.map(PoolName::as_str)).join(", ");
        html! {
            li.card.mac id={ "node-" (node.name) } {
                div.title { h3 title=(node.name) { (node.name) } (badge(tone, standing)) }
                p.faint {
                    @match node.capacity.cpu {
                        0 => { "It has yet to report" }
                        cores => { (cores) " cores · " (node.capacity.memory) }
                    }
                    @if node.tenure != Tenure::Owned { " · rented" }
                }
                ul.slots {
                    @for vm in vms {
                        li class=(vm.state) {
                            b { (vm.state) }
                            @if let Some((id, name)) = &vm.job {
                                a href={ "/jobs/" (id) } title=(name) { (name) }
                            } @else {
                                span title=(vm.pool) { (vm.pool) }
                            }
                        }
                    }
                    @for slot in rest {
                        @if slot < node.used.slots {
                            li.taken { b { "taken" } span { "another VM" } }
                        } @else {
                            li.free { b { "free" } }
                        }
                    }
                }
                @if !too_small_for.is_empty() { p.note { "Too small for " (too_small_for) } }
                @if let Some(evidence) = &node.quarantine { p.note { "Quarantined, as " (text(evidence)) } }
            }
        }
    }
}

fn standing(node: &Node) -> (Tone, &'static str) {
    match (node.health, node.admission) {
        (Health::Lost, _) => (Tone::Bad, "lost"),
        (Health::NotReady, _) => (Tone::Bad, "not ready"),
        _ if !node.connected => (Tone::Bad, "not ready"),
        _ if node.quarantine.is_some() => (Tone::Bad, "quarantined"),
        _ if node.is_drained() => (Tone::Plain, "drained"),
        (_, Admission::Draining) => (Tone::Waiting, "draining"),
        (_, Admission::Cordoned) => (Tone::Waiting, "cordoned"),
        _ if !node.checks_pass => (Tone::Waiting, "checks not passed"),
        (Health::Ready, Admission::Open) => (Tone::Good, "ready"),
    }
}

fn state(runner: &Runner) -> &'static str {
    match runner.phase {
        Phase::Stopping | Phase::Finished | Phase::Failed => "stopping",
        _ if runner.took_job() => "busy",
        Phase::Running => "idle",
        Phase::Warm if runner.is_warm() => "warm",
        _ if runner.is_warm() => "warming",
        Phase::Pending | Phase::Scheduled | Phase::Creating | Phase::Warm => "starting",
    }
}
