//! The dashboard: pages of HTML, which a small script fetches again to keep them live.
//!
//! A page is made in two steps. [`Page::read`] copies what it shows, a bounded amount, while the
//! cluster is locked, and [`Page::render`] writes it afterwards. Nothing is kept between requests, so
//! a dashboard that nobody looks at costs nothing. A job's page may need answers from the CI service
//! and from a node, so the caller gets those between the steps: see [`JobRequest`].
//!
//! - `overview`, `nodes`, `jobs`, `job`, `screenshot`, `rollouts`, `hosts`, `caches`: one page each.
//! - `reader`: who is looking, which decides what a page has.
//! - `usage`: a job's charts of CPU, memory and disk.
//! - `pools`, `chart`: the overview's cards for pools, and their bar charts.
//! - `frame`, `parts`, `listing`: the layout, small shared pieces, and search with paging.
//! - `routes`: the HTTP routes, and who may use them.
//! - `sign_in`: the pages for someone who has yet to sign in to the shared dashboard.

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
mod reader;
mod rollouts;
mod routes;
mod screenshot;
mod sign_in;
mod usage;

use frame::Tab;
pub use job::{JobReport, Log};
use listing::Query;
pub use reader::Reader;
pub use routes::{HEADERS, asset, routes};
pub use screenshot::Screenshot;
pub use sign_in::sign_in_page;
use tartfleet_core::{Cluster, ProcessStatus};
use tartfleet_model::base::Time;

/// Every page, by its path. A `*` stands for one part of a path.
const PAGES: [(&str, Kind); 8] = [
    ("/", Kind::Start),
    ("/jobs", Kind::Jobs),
    ("/jobs/*", Kind::Job),
    ("/jobs/*/screenshot", Kind::Screenshot),
    ("/nodes", Kind::Nodes),
    ("/rollouts", Kind::Rollouts),
    ("/hosts", Kind::Hosts),
    ("/caches", Kind::Caches),
];

#[derive(Clone, Copy)]
enum Kind {
    Start,
    Jobs,
    Job,
    Screenshot,
    Nodes,
    Rollouts,
    Hosts,
    Caches,
}

/// The path of every page. A `*` stands for one part of a path.
pub fn paths() -> impl Iterator<Item = &'static str> {
    PAGES.into_iter().map(|(path, _)| path)
}

/// Why there is no page, each with what to tell the reader.
#[derive(Debug)]
pub enum NoPage {
    NotFound(String),
    Denied(String),
    /// No leader has answered. What a browser already shows stays there, marked as stale.
    Unavailable(String),
}

/// The way to the cluster, which may be locked for each read.
pub trait ClusterAccess {
    fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T;
}

impl ClusterAccess for Cluster {
    fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        read(self)
    }
}

pub struct Page {
    content: Content,
    now: Time,
}

enum Content {
    Overview(Box<overview::Overview>),
    Nodes(nodes::Nodes),
    Jobs(jobs::Jobs),
    Job(Box<JobReport>),
    Screenshot(Box<Screenshot>),
    Rollouts(rollouts::Rollouts),
    Hosts(hosts::Hosts),
    Caches(caches::Caches),
}

pub enum Reading {
    Page(Page),
    /// The target names one job, which the caller has to look up.
    Job(JobRequest),
    /// The target is the kept screenshot of the job with this id. Answer it with
    /// [`Page::of_screenshot`], if the reader may enter that job's VM.
    Screenshot(String),
}

/// A request for one job's page. Answer it with [`Page::of_job`] or [`JobRequest::not_found`].
pub struct JobRequest {
    /// An id or a URL, as `tartfleet why` takes it.
    pub name: String,
    /// The search in which the job was named; `None` if the path named it.
    search: Option<jobs::Jobs>,
}

impl JobRequest {
    /// A search stays on its page and says `why`, so that the reader can correct it.
    pub fn not_found(self, why: String, now: Time) -> Result<Page, NoPage> {
        match self.search {
            Some(search) => Ok(Page { content: Content::Jobs(search.explained(why)), now }),
            None => Err(NoPage::NotFound(why)),
        }
    }
}

impl Page {
    /// `target` is a path, with any query.
    pub fn read(
        target: &str,
        reader: &Reader,
        access: &impl ClusterAccess,
        process: ProcessStatus,
        now: Time,
    ) -> Result<Reading, NoPage> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = Query::parse(query);
        let kind = kind_at(path).ok_or_else(|| NoPage::NotFound("there is no such page".into()))?;
        let content = match kind {
            Kind::Start if reader.sees_fleet() => {
                Content::Overview(overview::Overview::read(access, process, now).into())
            }
            Kind::Start | Kind::Jobs => {
                let jobs = access.read(|cluster| jobs::Jobs::read(cluster, &reader.scope, query));
                match jobs.job_named() {
                    Some(name) => return Ok(Reading::Job(JobRequest { name, search: Some(jobs) })),
                    None => Content::Jobs(jobs),
                }
            }
            Kind::Job => {
                let name = parts_of(path).last().unwrap_or_default().into();
                return Ok(Reading::Job(JobRequest { name, search: None }));
            }
            Kind::Screenshot => {
                return Ok(Reading::Screenshot(parts_of(path).nth(1).unwrap_or_default().into()));
            }
            // Every page below this arm shows the whole fleet.
            _ if !reader.sees_fleet() => {
                let why = "this page shows the whole fleet, and your role sees only its own \
                           repositories' jobs";
                return Err(NoPage::Denied(why.into()));
            }
            Kind::Nodes => {
                Content::Nodes(access.read(|cluster| nodes::Nodes::read(cluster, query, now)))
            }
            Kind::Rollouts => Content::Rollouts(rollouts::Rollouts::read(access)),
            Kind::Hosts => {
                Content::Hosts(access.read(|cluster| hosts::Hosts::read(cluster, query, now)))
            }
            Kind::Caches => {
                Content::Caches(access.read(|cluster| caches::Caches::read(cluster, query, now)))
            }
        };
        Ok(Reading::Page(Self { content, now }))
    }

    pub fn of_job(report: JobReport, now: Time) -> Self {
        Self { content: Content::Job(report.into()), now }
    }

    pub fn of_screenshot(screenshot: Screenshot, now: Time) -> Self {
        Self { content: Content::Screenshot(screenshot.into()), now }
    }

    pub fn render(&self, reader: &Reader) -> String {
        let (tab, main) = match &self.content {
            Content::Overview(overview) => (Tab::Overview, overview.render(self.now)),
            Content::Nodes(nodes) => (Tab::Nodes, nodes.render()),
            Content::Jobs(jobs) => (Tab::Jobs, jobs.render(self.now)),
            Content::Job(report) => (Tab::Jobs, report.render(reader, self.now)),
            Content::Screenshot(screenshot) => (Tab::Jobs, screenshot.render()),
            Content::Rollouts(rollouts) => (Tab::Rollouts, rollouts.render(self.now)),
            Content::Hosts(hosts) => (Tab::Hosts, hosts.render(self.now)),
            Content::Caches(caches) => (Tab::Overview, caches.render(self.now)),
        };
        let title = match &self.content {
            Content::Job(report) => Some(jobs::title(&report.why.job)),
            Content::Screenshot(screenshot) => Some(jobs::title(&screenshot.job)),
            Content::Caches(_) => Some("Build caches".into()),
            _ => None,
        };
        frame::wrap(reader, tab, title.as_deref(), &main)
    }
}

fn kind_at(path: &str) -> Option<Kind> {
    let fits = |pattern: &str| {
        parts_of(pattern).count() == parts_of(path).count()
            && parts_of(pattern).zip(parts_of(path)).all(|(want, part)| want == "*" || want == part)
    };
    PAGES.into_iter().find(|(pattern, _)| fits(pattern)).map(|(_, kind)| kind)
}

fn parts_of(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !part.is_empty())
}
