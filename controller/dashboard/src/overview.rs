//! The first page: problems, and then a little of everything.

use maud::{Markup, html};
use tartfleet_core::ProcessStatus;
use tartfleet_model::access::Scope;
use tartfleet_model::base::Time;
use tartfleet_model::view::{FleetStatus, NodeCounts, PoolView, queue_text};

use crate::{
    ClusterAccess,
    caches::Caches,
    jobs::Jobs,
    listing::Query,
    nodes::Nodes,
    parts::{self, figure},
    pools::Waits,
    rollouts::Rollouts,
};

const NODES: usize = 24;
const CACHES: usize = 8;
const JOBS: usize = 8;

pub struct Overview {
    status: FleetStatus,
    nodes: Nodes,
    waits: Waits,
    caches: Caches,
    rollouts: Rollouts,
    jobs: Jobs,
}

impl Overview {
    /// Each part is read by itself, as together they would hold a large cluster's lock for long.
    pub fn read(access: &impl ClusterAccess, process: ProcessStatus, now: Time) -> Self {
        Self {
            status: access.read(|cluster| cluster.status(process, now)),
            nodes: access.read(|cluster| Nodes::read(cluster, Query::first(NODES), now)),
            waits: access.read(|cluster| Waits::read(cluster, now)),
            caches: access.read(|cluster| Caches::read(cluster, Query::first(CACHES), now)),
            rollouts: Rollouts::unfinished(access),
            jobs: access.read(|cluster| Jobs::read(cluster, &Scope::Fleet, Query::first(JOBS))),
        }
    }

    pub fn render(&self, now: Time) -> Markup {
        let FleetStatus { problems, nodes, pools, .. } = &self.status;
        let NodeCounts { total, schedulable, slots, slots_used } = nodes;
        let sum = |count: fn(&PoolView) -> u32| pools.iter().map(count).sum::<u32>();
        let is_hidden = pools.iter().any(|pool| pool.queue_hidden);
        let queued = queue_text(sum(|pool| pool.queued.unwrap_or_default()), is_hidden);
        // Jobs may still run on the nodes that take no new work, whose slots are not counted.
        let in_use = if schedulable < total { "Open nodes' slots in use" } else { "Slots in use" };
        html! {
            section id="problems" class=(if problems.is_empty() { "verdict good" } else { "verdict bad" }) {
                h1 { @match problems.len() {
                    0 => { "✓ No problems" }
                    1 => { "✕ 1 problem" }
                    count => { "✕ " (count) " problems" }
                } }
                (parts::problems(problems))
            }
            dl.figures.cards {
                (figure("Jobs queued", queued, ""))
                (figure("Jobs running", sum(|pool| pool.busy), ""))
                (figure(in_use, slots_used, &format!("of {slots}")))
                (figure("Nodes open to work", schedulable, &format!("of {total}")))
            }
            section id="nodes" {
                div.heading {
                    h2 { "Nodes" @if *total as usize > NODES { " " small { "First " (NODES) " of " (total) } } }
                    a href="/nodes" { "All nodes" }
                }
                (self.nodes.grid())
            }
            @if !pools.is_empty() {
                section id="pools" {
                    div.heading { h2 { "Pools" } }
                    div.columns { @for pool in pools { (self.waits.card(pool, now)) } }
                }
            }
            @if !self.caches.is_empty() {
                section id="caches" {
                    div.heading { h2 { "Build caches" } a href="/caches" { "All caches" } }
                    (self.caches.table(now))
                }
            }
            @if !self.rollouts.is_empty() {
                section id="rollouts" {
                    div.heading { h2 { "Rollouts" } a href="/rollouts" { "All rollouts" } }
                    (self.rollouts.cards(now))
                }
            }
            section id="jobs" {
                div.heading { h2 { "Jobs" } a href="/jobs" { "All jobs" } }
                (self.jobs.table(now))
            }
        }
    }
}
