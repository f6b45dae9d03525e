//! The dashboard: pages of HTML, which a small script fetches again to keep them live.
//!
//! A page is made in two steps. [`Page::read`] copies what it shows, a bounded amount, while the
//! cluster is locked, and [`Page::render`] writes it afterwards. Nothing is kept between requests, so
//! a dashboard that nobody looks at costs nothing. No page has anything that a viewer may not see.
//!
//! - `overview`, `nodes`, `jobs`, `job`, `rollouts`, `hosts`, `caches`: one page each.
//! - `pools`, `chart`: the overview's cards for pools, and their bar charts.
//! - `frame`, `parts`, `listing`: the layout, small shared pieces, and search with paging.
//! - `routes`: the HTTP routes, and who may use them.

mod caches;
mod chart;
mod frame;
mod hosts;
mod job;
mod jobs;
mod listing;
mod nodes;
mod overview;
mod parts;
mod pools;
mod rollouts;
mod routes;

use frame::Tab;
use listing::Query;
pub use routes::routes;
use tartfleet_core::{Cluster, ProcessStatus};
use tartfleet_model::{base::Time, view::Explanation};

/// Why there is no page, each with what to tell the reader.
#[derive(Debug)]
pub enum NoPage {
    NotFound(String),
    Denied(String),
    /// No leader has answered. What a browser already shows stays there, marked as stale.
    Unavailable(String),
}

pub struct Page {
    content: Content,
    now: Time,
}

enum Content {
    Overview(Box<overview::Overview>),
    Nodes(nodes::Nodes),
    Jobs(jobs::Jobs),
    Job(Box<Explanation>),
    Rollouts(rollouts::Rollouts),
    Hosts(hosts::Hosts),
    Caches(caches::Caches),
}

impl Page {
    /// `target` is a path, with any query.
    pub fn read(
        target: &str,
        cluster: &Cluster,
        process: ProcessStatus,
        now: Time,
    ) -> Result<Self, NoPage> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = Query::parse(query);
        let content = match Vec::from_iter(path.split('/').filter(|part| !part.is_empty()))[..] {
            [] => Content::Overview(overview::Overview::read(cluster, process, now).into()),
            ["nodes"] => Content::Nodes(nodes::Nodes::read(cluster, query, now)),
            ["jobs"] => Content::Jobs(jobs::Jobs::read(cluster, query)),
            ["jobs", id] => {
                let job = id.parse().ok().and_then(|id| cluster.find_job(&id));
                let job =
                    job.ok_or_else(|| NoPage::NotFound("no such job is remembered".into()))?;
                Content::Job(cluster.explain(job.clone(), now).into())
            }
            ["rollouts"] => Content::Rollouts(rollouts::Rollouts::read(cluster)),
            ["hosts"] => Content::Hosts(hosts::Hosts::read(cluster, query, now)),
            ["caches"] => Content::Caches(caches::Caches::read(cluster, query, now)),
            _ => return Err(NoPage::NotFound("there is no such page".into())),
        };
        Ok(Self { content, now })
    }

    pub fn render(&self) -> String {
        let (tab, main) = match &self.content {
            Content::Overview(overview) => (Tab::Overview, overview.render(self.now)),
            Content::Nodes(nodes) => (Tab::Nodes, nodes.render()),
            Content::Jobs(jobs) => (Tab::Jobs, jobs.render(self.now)),
            Content::Job(why) => (Tab::Jobs, job::render(why, self.now)),
            Content::Rollouts(rollouts) => (Tab::Rollouts, rollouts.render(self.now)),
            Content::Hosts(hosts) => (Tab::Hosts, hosts.render(self.now)),
            Content::Caches(caches) => (Tab::Overview, caches.render(self.now)),
        };
        let title = match &self.content {
            Content::Job(why) => Some(jobs::title(&why.job)),
            Content::Caches(_) => Some("Build caches".into()),
            _ => None,
        };
        frame::wrap(Some(tab), title.as_deref(), &main)
    }
}
