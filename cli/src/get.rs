//! `get`: the cluster as tables or JSON.

use serde::Serialize;
use tartfleet_model::{
    Admission, CheckState, Event, Health, HostState, HostView, ImageState, Job, NodeView, Phase,
    PoolView, Role, RunnerView, ScheduleView, Time, time::brief,
};
use tartfleet_proto::ControllerArgs;
use tartfleet_service::now;

use crate::{
    access,
    admin::Admin,
    output::{self, Format, Output, or_dash},
};

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    /// Also list runners that have ended, released hosts, nodes' credentials, and older, unapproved and unmatched jobs
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    #[value(alias = "pool")]
    Pools,
    #[value(alias = "node")]
    Nodes,
    #[value(alias = "runner")]
    Runners,
    #[value(alias = "job")]
    Jobs,
    #[value(alias = "host")]
    Hosts,
    #[value(alias = "event")]
    Events,
    #[value(alias = "schedule")]
    Schedules,
    #[value(alias = "credential")]
    Credentials,
    #[value(alias = "token")]
    Tokens,
    Audit,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let client = admin.client(&self.controller)?;
        match self.kind {
            Kind::Pools => self.print(&client.pools().await?, POOL, pool),
            Kind::Nodes => self.print(&client.nodes().await?, NODE, node),
            Kind::Runners => self.print(&client.runners(self.all).await?, RUNNER, runner),
            Kind::Schedules if self.output.format == Format::Json => {
                output::json(&client.schedules().await?)
            }
            Kind::Schedules => {
                let schedules = client.schedules().await?;
                output::table(["OF", "WHEN", "SET", "BY"], schedules.iter().flat_map(schedule))
            }
            Kind::Credentials => {
                let mut all = client.credentials().await?;
                all.retain(|it| self.all || it.role != Role::Node);
                all.sort_by(|a, b| a.name.cmp(&b.name));
                self.print(&all, access::CREDENTIAL, access::credential)
            }
            Kind::Tokens => self.print(&client.tokens().await?, access::TOKEN, access::token),
            Kind::Audit => self.print(&client.audit_log().await?, access::AUDIT, access::audit),
            Kind::Hosts => self.print(&client.hosts(self.all).await?, HOST, host),
            Kind::Events => self.print(&client.events().await?, EVENT, event),
            Kind::Jobs => self.print(&client.jobs(self.all).await?, JOB, job),
        }
    }

    fn print<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        row: fn(&T, Time) -> [String; N],
    ) -> anyhow::Result<()> {
        match self.output.format {
            Format::Json => output::json(&items),
            Format::Text => output::table(headings, items.iter().map(|item| row(item, now()))),
        }
    }
}

const POOL: [&str; 12] = [
    "NAME", "DEMAND", "SIZE", "QUEUED", "PENDING", "STARTING", "IDLE", "BUSY", "WARM", "MAX",
    "IMAGE", "NOTE",
];

fn pool(pool: &PoolView, _: Time) -> [String; 12] {
    [
        pool.name.to_string(),
        pool.demand.to_string(),
        format!("{} cpu, {}", pool.cpu, pool.memory),
        pool.queued.to_string(),
        pool.pending.to_string(),
        pool.starting.to_string(),
        pool.idle.to_string(),
        pool.busy.to_string(),
        output::warm(pool),
        or_dash(pool.max_runners),
        pool.image.to_string(),
        pool.waiting.clone().unwrap_or_default(),
    ]
}

const NODE: [&str; 9] =
    ["NAME", "STATUS", "SLOTS", "CPU", "MEMORY", "DISK FREE", "HEARD", "LABELS", "NOTE"];

fn node(view: &NodeView, now: Time) -> [String; 9] {
    let NodeView { node, last_heartbeat, status } = view;
    let (used, capacity) = (node.used, node.capacity);
    let mut notes = Vec::new();
    if node.health == Health::Ready && !node.connected {
        notes.push("not connected".into());
    }
    notes.extend(node.quarantine.clone());
    if let Some(status) = status {
        let failing = status.checks.iter().filter(|check| check.state != CheckState::Passed);
        notes.extend(failing.map(|check| format!("{}: {}", check.name, check.detail)));
        notes.extend(status.images.iter().filter_map(|it| match it.state {
            ImageState::Fetching => Some(format!("fetching {} {}", it.image, it.detail)),
            ImageState::Failed => Some(format!("cannot fetch {}: {}", it.image, it.detail)),
            ImageState::Absent | ImageState::Ready => None,
        }));
    }
    [
        node.name.to_string(),
        match node.admission {
            Admission::Open if node.quarantine.is_some() => format!("{},Quarantined", node.health),
            Admission::Open => node.health.to_string(),
            closed => format!("{},{closed}", node.health),
        },
        format!("{}/{}", used.slots, capacity.slots),
        format!("{}/{}", used.cpu, capacity.cpu),
        format!("{}/{}GiB", used.memory.mib() / 1024, capacity.memory.mib() / 1024),
        or_dash(
            status.as_ref().map(|it| format!("{}GB", it.usage.disk_free_bytes / 1_000_000_000)),
        ),
        or_dash(last_heartbeat.map(|heard| format!("{} ago", brief(now.since(heard))))),
        node.labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(","),
        notes.join("; "),
    ]
}

const RUNNER: [&str; 7] = ["NAME", "POOL", "NODE", "PHASE", "JOB", "AGE", "NOTE"];

fn runner(RunnerView { runner, waiting }: &RunnerView, now: Time) -> [String; 7] {
    let activity = match runner.phase {
        _ if runner.took_job() => Some("started"),
        Phase::Running => Some("idle"),
        _ => None,
    };
    let ending = runner.outcome.as_ref().map(ToString::to_string);
    let retiring = runner.retiring.map(|reason| format!("retiring, as {reason}"));
    [
        runner.name.to_string(),
        runner.pool.to_string(),
        or_dash(runner.node.as_ref()),
        runner.phase.to_string(),
        or_dash(runner.job.as_ref().map(|job| job.as_str()).or(activity)),
        brief(now.since(runner.timeline.wanted)),
        waiting.clone().or(ending).or(retiring).unwrap_or_default(),
    ]
}

const JOB: [&str; 9] =
    ["ID", "GITHUB ID", "POOL", "STATE", "WAITED", "RAN", "RUNNER", "REPOSITORY", "NAME"];

fn job(job: &Job, now: Time) -> [String; 9] {
    let end = job.completed_at.unwrap_or(now);
    [
        job.id.to_string(),
        or_dash(job.github_id),
        or_dash(job.pool.as_ref()),
        match &job.conclusion {
            Some(conclusion) => format!("{} ({conclusion})", job.state),
            None => job.state.to_string(),
        },
        brief(job.started_at.unwrap_or(end).since(job.queued_at)),
        or_dash(job.started_at.map(|started| brief(end.since(started)))),
        or_dash(job.runner.as_ref()),
        job.repository.clone(),
        job.name.clone(),
    ]
}

const HOST: [&str; 9] =
    ["HOST", "NODE GROUP", "STATE", "NODE", "AMI", "AGE", "RELEASABLE", "COST", "NOTE"];

fn host(HostView { host, node_group, releasable_from, cost }: &HostView, now: Time) -> [String; 9] {
    let is_released = host.state == HostState::Released;
    let releasable = releasable_from.filter(|_| !is_released).map(|from| match from.since(now) {
        left if left.is_zero() => "now".into(),
        left => format!("in {}", brief(left)),
    });
    let unfit =
        host.unfit_since.filter(|_| matches!(host.state, HostState::Working | HostState::Surplus));
    let notes = [
        host.departure.map(|departure| departure.to_string()),
        unfit.map(|since| format!("out of service for {}", brief(now.since(since)))),
        host.is_outdated().then(|| "outdated".into()),
    ];
    [
        host.title().into(),
        node_group.as_ref().map_or_else(|| host.group.to_string(), ToString::to_string),
        host.state.to_string(),
        or_dash(host.node()),
        or_dash(host.instance.as_ref().map(|it| &it.ami)),
        brief(if is_released { host.since } else { now }.since(host.began())),
        or_dash(releasable),
        cost.to_string(),
        notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]
}

const EVENT: [&str; 4] = ["TIME", "EVENT", "SUBJECT", "DETAIL"];

fn event(Event { at, kind, subject, detail, .. }: &Event, _: Time) -> [String; 4] {
    [at.whole_seconds().to_string(), kind.to_string(), subject.clone(), detail.clone()]
}

fn schedule(view: &ScheduleView) -> impl Iterator<Item = [String; 4]> {
    let next = view.next.iter().map(|entry| (entry.local_time.as_str(), entry));
    let entries = [("now", &view.in_force)].into_iter().chain(next);
    let group = view.node_group.as_ref().map(|group| format!("node group {group}"));
    let owner = group.unwrap_or_else(|| or_dash(view.pool.as_ref()));
    entries.map(move |(when, it)| [owner.clone(), when.into(), it.set.clone(), it.by.clone()])
}
