//! `describe`: one thing in full, with what belongs to it.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Value, json};
use tartfleet_model::base::{ByteSize, PoolName, Time, brief, printable};
use tartfleet_model::cache::{CacheStatus, Master};
use tartfleet_model::fleet::settings_yaml;
use tartfleet_model::node::{ImageState, NodeStatus};
use tartfleet_model::rollout::{Revision, RolloutView};
use tartfleet_model::view::{CacheView, Event, HostView, NodeView};
use tartfleet_proto::{Client, ControllerArgs};
use tartfleet_service::now;
use tonic::Code;

use crate::{
    admin::Admin,
    get::{
        kinds::{CACHES, EVENTS, HOSTS, NODES, POOLS, RUNNERS, WIDE_NODES},
        listing::Listing,
    },
    output::{self, Output, or_dash, say},
    rollout, why,
};

const RECENT_EVENTS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    /// As `tartfleet get` lists it, or a job as `tartfleet why` takes it
    name: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    #[value(alias = "pools")]
    Pool,
    #[value(alias = "nodes")]
    Node,
    #[value(alias = "runners")]
    Runner,
    #[value(alias = "jobs")]
    Job,
    #[value(alias = "caches")]
    Cache,
    #[value(alias = "hosts")]
    Host,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let client = &admin.client(&self.controller)?;
        match self.kind {
            Kind::Pool => self.pool(client).await,
            Kind::Node => self.node(client).await,
            Kind::Runner => self.runner(client).await,
            Kind::Job => why::show(client, &self.name, self.output).await,
            Kind::Cache => self.cache(client).await,
            Kind::Host => self.host(client).await,
        }
    }

    async fn pool(&self, client: &Client) -> anyhow::Result<()> {
        let pool = POOLS.find(&self.name, client.pools().await?)?;
        let rollout =
            client.rollouts().await?.into_iter().find(|view| view.rollout.pool == pool.name);
        let events = events_of(client, &[pool.name.as_str()]).await?;
        let mut caches = caches(client).await?;
        caches.retain(|cache| cache.pool == pool.name);
        let settings = settings(client, &pool.name).await?;
        let all = json!({"pool": pool, "settings": settings, "rollout": rollout, "caches": caches, "events": events});
        self.output.show(&all, || {
            let labels = Vec::from_iter(pool.labels.iter().map(|label| label.as_str())).join(", ");
            fields(&POOLS, &pool, [("LABELS", labels)])?;
            if let Some(settings) = &settings {
                say!("\nSettings:")?;
                let yaml = settings_yaml(settings)?;
                yaml.lines().try_for_each(|line| say!("  {}", printable(line, usize::MAX)))?;
            }
            if let Some(rollout) = &rollout {
                say!("\nRollout:")?;
                rollout::print(rollout)?;
            }
            section("Caches", &CACHES, &caches)?;
            section("Events", &EVENTS, &events)
        })
    }

    async fn node(&self, client: &Client) -> anyhow::Result<()> {
        let view = NODES.find(&self.name, client.nodes().await?)?;
        let mut runners = client.runners(false).await?;
        runners.retain(|listed| listed.runner.node.as_ref() == Some(&view.node.name));
        let rollouts = client.rollouts().await?;
        let caches = caches(client).await?;
        let events = events_of(client, &[view.node.name.as_str()]).await?;
        self.output.show(&json!({"node": view, "runners": runners, "events": events}), || {
            let status = view.status.as_ref();
            let more = [
                ("TENURE", view.node.tenure.to_string()),
                ("OTHER VMS", or_dash(status.map(|status| status.foreign_vms))),
                ("REBOOT", crate::nodes::reboot::describe(&view)),
            ];
            fields(&WIDE_NODES, &view, more)?;
            labels(&view)?;
            status.into_iter().try_for_each(|status| checks_and_images(status, &rollouts))?;
            status.into_iter().try_for_each(|status| masters(status.caches.as_deref(), &caches))?;
            section("Runners", &RUNNERS, &runners)?;
            section("Events", &EVENTS, &events)
        })
    }

    async fn runner(&self, client: &Client) -> anyhow::Result<()> {
        let view = RUNNERS.find(&self.name, client.runners(true).await?)?;
        self.output.show(&json!({"runner": view}), || {
            let (runner, spec) = (&view.runner, &view.runner.spec);
            let size = format!("{} cpu, {}", spec.cpu, spec.memory);
            fields(&RUNNERS, &view, [("IMAGE", runner.image_title()), ("SIZE", size)])?;
            let steps: BTreeMap<String, Option<Time>> =
                serde_json::from_value(json!(runner.timeline))?;
            let mut steps =
                Vec::from_iter(steps.into_iter().filter_map(|(what, at)| Some((at?, what))));
            steps.sort();
            say!("\nTimeline:")?;
            let rows = steps.into_iter().map(|(at, step)| [at.to_string(), step.replace('_', " ")]);
            output::table(["TIME", "STEP"], rows)
        })
    }

    async fn cache(&self, client: &Client) -> anyhow::Result<()> {
        let caches = client.caches().await?;
        let named = caches.iter().filter(|cache| CACHES.is_called(cache, &self.name));
        let ids = Vec::from_iter(named.map(|cache| format!("{} in pool {}", cache.id, cache.pool)));
        ensure!(
            ids.len() <= 1,
            "{} has several caches; give the id of one: {}",
            self.name,
            ids.join(", ")
        );
        let cache = CACHES.find(&self.name, caches)?;
        let nodes = client.nodes().await?;
        let masters = BTreeMap::from_iter(nodes.iter().filter_map(|view| {
            Some((&view.node.name, view.status.as_ref()?.caches.as_ref()?.master(&cache.id)?))
        }));
        self.output.show(&json!({"cache": cache, "masters": masters}), || {
            let more = [
                ("LIMIT", cache.limit.to_string()),
                ("ON NODES", cache.on_nodes.to_string()),
                ("LAST USED", ago(cache.last_used)),
            ];
            fields(&CACHES, &cache, more)?;
            if masters.is_empty() {
                return say!("\nMasters: none");
            }
            say!("\nMasters:")?;
            let rows = masters.iter().map(|(node, Master { size, written, used, .. })| {
                [node.to_string(), size.to_string(), ago(*written), ago(*used)]
            });
            output::table(["NODE", "SIZE", "WRITTEN", "USED"], rows)
        })
    }

    async fn host(&self, client: &Client) -> anyhow::Result<()> {
        let view = HOSTS.find(&self.name, client.hosts(true).await?)?;
        let HostView { host, .. } = &view;
        let events = events_of(client, &[host.name.as_str(), host.title()]).await?;
        self.output.show(&json!({"host": view, "events": events}), || {
            let more = [
                ("PRICE", format!("{} an hour", host.price_per_hour)),
                ("VOLUMES", format!("{} an hour", host.rates.present().volumes)),
                (
                    "ALLOCATED",
                    or_dash(
                        host.allocation.as_ref().map(|allocation| allocation.at.whole_seconds()),
                    ),
                ),
            ];
            fields(&HOSTS, &view, more)?;
            section("Events", &EVENTS, &events)
        })
    }
}

/// `None` if the controller is too old to give them, or the pool has been removed.
async fn settings(client: &Client, pool: &PoolName) -> anyhow::Result<Option<Value>> {
    match client.fleet(Some(pool)).await {
        Err(error) if matches!(error.code(), Some(Code::Unimplemented | Code::NotFound)) => {
            Ok(None)
        }
        answer => Ok(Some(serde_json::from_str(&answer?.json)?)),
    }
}

/// A controller of a release without build caches has none.
async fn caches(client: &Client) -> anyhow::Result<Vec<CacheView>> {
    match client.caches().await {
        Err(error) if error.code() == Some(Code::Unimplemented) => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

async fn events_of(client: &Client, names: &[&str]) -> anyhow::Result<Vec<Event>> {
    let mut events = client.events().await?;
    events.retain(|event| names.contains(&event.subject.as_str()));
    Ok(events.split_off(events.len().saturating_sub(RECENT_EVENTS)))
}

/// Prints an item's row from `get` with one field on each line, followed by `more`.
fn fields<T, const N: usize>(
    listing: &Listing<T, N>,
    item: &T,
    more: impl IntoIterator<Item = (&'static str, String)>,
) -> anyhow::Result<()> {
    let fields = listing.headings.into_iter().zip((listing.row)(item, now())).chain(more);
    let rows =
        fields.filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]);
    output::lay_out(rows)?.iter().try_for_each(|line| say!("{line}"))
}

fn section<T, const N: usize>(
    title: &str,
    listing: &Listing<T, N>,
    items: &[T],
) -> anyhow::Result<()> {
    if items.is_empty() {
        return say!("\n{title}: none");
    }
    say!("\n{title}:")?;
    listing.print(items)
}

/// Prints where each of a node's labels came from.
fn labels(view: &NodeView) -> anyhow::Result<()> {
    say!("\nLabels:")?;
    let rows = view.node.labels.iter().map(|(key, value)| {
        let source = match (view.group_labels.contains_key(key), view.set_labels.contains_key(key))
        {
            (true, _) => "its node group",
            (false, true) => "tartfleet label",
            (false, false) => "the node",
        };
        let reported = view.status.as_ref().and_then(|status| status.labels.get(key));
        let hidden = reported.filter(|reported| *reported != value);
        let note = hidden.map(|reported| format!("the node reports {reported}"));
        [format!("{key}={value}"), source.into(), note.unwrap_or_default()]
    });
    output::table(["LABEL", "FROM", "NOTE"], rows)
}

fn checks_and_images(status: &NodeStatus, rollouts: &[RolloutView]) -> anyhow::Result<()> {
    say!("\nChecks:")?;
    status.checks.iter().try_for_each(|check| say!("{check}"))?;
    say!("\nImages:")?;
    let rows = status.images.iter().map(|report| {
        let revision = rollouts.iter().find_map(|view| view.rollout.revision_of(&report.image));
        [
            revision.map_or_else(|| report.image.to_string(), Revision::title),
            report.state.to_string(),
            if report.state == ImageState::Ready { String::new() } else { report.detail.clone() },
        ]
    });
    output::table(["IMAGE", "STATE", "NOTE"], rows)
}

/// Prints a node's masters and its room for them, or why it can keep none.
fn masters(status: Option<&CacheStatus>, caches: &[CacheView]) -> anyhow::Result<()> {
    let Some(status) = status else {
        return say!("\nCaches: none, as its tarter is too old to keep any");
    };
    if let Some(why) = &status.unavailable {
        return say!("\nCaches: unavailable: {}", printable(why, 1000));
    }
    match (status.masters.is_empty(), status.room) {
        (true, ByteSize(0)) => return say!("\nCaches: none"),
        (true, room) => return say!("\nCaches: none, with room for {room}"),
        (false, room) => {
            let taken: ByteSize = status.masters.iter().map(|master| master.size).sum();
            say!("\nCaches: {taken}, with room for {room} in all")?;
        }
    }
    let rows = status.masters.iter().map(|master| {
        // A node keeps a cleared cache until it has been told to evict it.
        let cache = caches.iter().find(|cache| cache.id == master.cache);
        [
            master.cache.to_string(),
            or_dash(cache.map(|cache| &cache.pool)),
            or_dash(cache.map(|cache| &cache.repository)),
            master.size.to_string(),
            ago(master.written),
            ago(master.used),
        ]
    });
    output::table(["ID", "POOL", "REPOSITORY", "SIZE", "WRITTEN", "USED"], rows)
}

fn ago(at: Time) -> String {
    format!("{} ago", brief(now().since(at)))
}
