//! The demo's world: a scratch folder, a GitHub, some Macs, and jobs for them.

use std::{cell::RefCell, fs, net::SocketAddr, path::PathBuf, time::Duration};

use tartfleet_model::base::{Memory, NodeName};
use tartfleet_service::files::write_private;
use tartfleet_sim::{
    Behaviour, GitHub, JobSpec, Launcher, Mac,
    github::{Conclusion, Hook, Settings, TOKEN},
    mac::Delays,
};
use tempfile::TempDir;

use super::{Args, ec2};

const WEBHOOK_SECRET: &str = "demo";

const FAILURE_EVERY: u32 = 10;

/// Each job's name, its pool, and its length in units of `Pace::beat`.
const JOBS: [(&str, &str, u32); 5] = [
    ("unit-tests", "macos", 3),
    ("lint", "macos", 1),
    ("ui-tests", "macos-large", 5),
    ("snapshot-tests", "macos", 2),
    ("archive", "macos", 4),
];

#[derive(Clone, Copy)]
pub struct Pace {
    /// The unit of a job's length.
    beat: Duration,
    pub boot: Duration,
    /// The time from one job to the next.
    pub interval: Duration,
    has_failures: bool,
}

impl Pace {
    /// By default, a set number of jobs come at once and pass quickly. An endless demo is slow
    /// enough to watch, and fails a job now and then so that `hold` can be tried.
    pub fn of(args: &Args) -> Self {
        let (beat, interval) = match args.jobs {
            None if args.ec2 => (Duration::from_secs(2), Duration::ZERO),
            Some(_) => (Duration::from_millis(100), Duration::ZERO),
            None => (Duration::from_secs(1), Duration::from_secs(4) / args.nodes),
        };
        let boot = args.boot_time.unwrap_or(beat.min(Duration::from_secs(1)) * 2);
        Self {
            beat,
            boot,
            interval: args.interval.unwrap_or(interval),
            has_failures: args.jobs.is_none(),
        }
    }
}

/// Dropping it ends every simulated VM and removes the folder.
pub struct Stage {
    pub github: GitHub,
    nodes: RefCell<Vec<Node>>,
    pub pace: Pace,
    folder: TempDir,
}

#[derive(Clone)]
pub struct Node {
    pub name: NodeName,
    pub mac: Mac,
    pub data_dir: PathBuf,
    pub options: tarter::Options,
}

impl Stage {
    pub async fn set(args: &Args) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("tartfleet-demo-").tempdir()?;
        let github =
            GitHub::start(Settings { calls_per_hour: 1_000_000, ..Settings::default() }).await?;
        let stage = Self { github, nodes: RefCell::default(), pace: Pace::of(args), folder };

        write_private(&stage.path("github-token"), TOKEN)?;
        write_private(&stage.path("webhook-secret"), WEBHOOK_SECRET)?;
        let mut fleet = include_str!("fleet.yaml")
            .replace("GITHUB", &stage.github.url())
            .replace("DEMAND", &args.demand);
        if args.ec2 {
            fleet += &ec2::node_group(args.nodes);
        } else {
            for number in 1..=args.nodes {
                stage.add_node(format!("mac-{number}").parse()?)?;
            }
        }
        fs::write(stage.config(), fleet)?;
        Ok(stage)
    }

    /// Makes a Mac, whose node has yet to be started.
    pub fn add_node(&self, name: NodeName) -> anyhow::Result<Node> {
        let (launcher, data_dir) = (Launcher::current()?.arg("stand-in"), self.path(name.as_str()));
        let delays = Delays { boot: self.pace.boot, ..Delays::default() };
        let behaviour = Behaviour { delays, ..Behaviour::default() };
        let mac = Mac::create(data_dir.join("mac"), &launcher, behaviour)?;
        let options = tarter::Options {
            tart: Some(mac.tart()),
            tart_home: Some(data_dir.join("tart")),
            cpu: Some(12),
            memory: Some(Memory::from_gib(28)),
            retire_grace: Duration::from_secs(1),
            ..tarter::Options::default()
        };
        let node = Node { name, mac, data_dir, options };
        self.nodes.borrow_mut().push(node.clone());
        Ok(node)
    }

    /// Every Mac that there has been.
    pub fn nodes(&self) -> Vec<Node> {
        self.nodes.borrow().clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config(&self) -> PathBuf {
        self.path("fleet.yaml")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub fn send_webhooks(&self, to: SocketAddr) {
        self.github.send_webhooks(format!("http://{to}/webhook"), Hook::signed(WEBHOOK_SECRET));
    }

    /// How long after the start the job at `index` is queued.
    pub fn arrival(&self, index: u32) -> Duration {
        self.pace.interval.saturating_mul(index)
    }

    pub fn queue_job(&self, index: u32) {
        if let Some((name, pool, beats)) = JOBS.into_iter().cycle().nth(index as usize) {
            let job = JobSpec::new([pool]).lasting(self.pace.beat * beats);
            let fails = self.pace.has_failures && index % FAILURE_EVERY == 2;
            let job = if fails { job.ending_in(Conclusion::Failure) } else { job };
            self.github.queue(JobSpec { name: name.into(), ..job });
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for node in self.nodes.get_mut() {
            node.mac.power_off().ok();
        }
    }
}
