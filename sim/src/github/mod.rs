//! A stand-in for GitHub, laid out as GitHub Enterprise Server is: the API is under `/api/v3`.
//!
//! `world` holds the jobs and runners and every rule about them. The REST API, the runners'
//! sessions, the control API and the [`GitHub`] handle are thin ways into it, and `webhook` is the
//! way out. Another protocol is another such module.

mod control;
mod faults;
mod job;
mod records;
mod rest;
mod scope;
mod sessions;
mod standalone;
mod webhook;
mod world;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::faults::{Effect, Endpoint, Faults, RestFault, WebhookFaults};
pub use self::job::{Conclusion, Job, JobId, JobSpec, JobState};
pub use self::records::{Fate, JitConfig, Records, Registration, Request, RunnerId, Webhook};
pub use self::scope::Scope;
pub use self::standalone::Args;
use self::webhook::Target;
pub use self::webhook::{Delivery, Encoding, Hook};
use self::world::World;

/// The token that [`Settings::default`] accepts.
pub const TOKEN: &str = "stand-in-token";

#[derive(Debug, Clone)]
pub struct Settings {
    pub listen: SocketAddr,
    /// The one bearer token that the REST API accepts.
    pub token: String,
    /// Seeds every choice: which runner gets which job, and which calls and events faults strike.
    pub seed: u64,
    /// The primary rate limit. Registering runners draws on a separate one of twice the size.
    pub calls_per_hour: u32,
}

impl Default for Settings {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self { listen, token: TOKEN.to_owned(), seed: 0, calls_per_hour: 5000 }
    }
}

/// A running stand-in. Dropping it stops the server.
pub struct GitHub {
    shared: Shared,
    _running: DropGuard,
}

/// What the server's tasks share.
#[derive(Clone)]
struct Shared {
    world: watch::Sender<World>,
    stopping: CancellationToken,
}

impl GitHub {
    pub async fn start(settings: Settings) -> Result<Self> {
        let http = TcpListener::bind(settings.listen).await;
        let http = http.with_context(|| format!("cannot listen on {}", settings.listen))?;
        let runners = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (outbox, events) = mpsc::unbounded_channel();
        let url = format!("http://{}", http.local_addr()?);
        let world = World::new(settings, url, runners.local_addr()?, outbox);
        let shared =
            Shared { world: watch::Sender::new(world), stopping: CancellationToken::new() };

        let routes = rest::routes().merge(control::routes()).with_state(shared.clone());
        let stopped = shared.stopping.clone().cancelled_owned();
        tokio::spawn(axum::serve(http, routes).with_graceful_shutdown(stopped).into_future());
        shared.spawn(sessions::accept(shared.clone(), runners));
        shared.spawn(webhook::Courier::new(shared.clone())?.run(events));
        Ok(Self { _running: shared.stopping.clone().drop_guard(), shared })
    }

    /// The host's web address, such as `http://127.0.0.1:4321`. Add `/acme` for an organisation.
    pub fn url(&self) -> String {
        self.shared.world.borrow().url.clone()
    }

    /// Posts later events to `url`, in place of any earlier hook.
    pub fn send_webhooks(&self, url: impl Into<String>, hook: Hook) {
        self.shared.change(|world| world.hook = Some((hook, Target::Url(url.into()))));
    }

    /// Hands later events to the caller, in place of any earlier hook.
    pub fn capture_webhooks(&self, hook: Hook) -> mpsc::UnboundedReceiver<Delivery> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        self.shared.change(|world| world.hook = Some((hook, Target::Channel(sender))));
        deliveries
    }

    pub fn queue(&self, job: JobSpec) -> JobId {
        self.shared.change(|world| world.queue(job))
    }

    /// Lets a job that waits for approval be queued.
    pub fn approve(&self, job: JobId) -> Result<()> {
        self.shared.change(|world| world.approve(job))
    }

    /// Ends a running job now. One that has yet to start is no longer held.
    pub fn release(&self, job: JobId) -> Result<()> {
        self.shared.change(|world| world.release(job))
    }

    pub fn cancel(&self, job: JobId) -> Result<()> {
        self.shared.change(|world| world.cancel(job))
    }

    /// Registers a runner without a REST call, as somebody else might.
    pub fn register(&self, scope: Scope, name: &str, labels: &[&str]) -> Result<JitConfig> {
        let labels = labels.iter().map(ToString::to_string).collect();
        let config = self.shared.change(|world| world.register(scope, name, labels));
        config.with_context(|| format!("a runner named {name} already exists"))
    }

    /// Drops a registration and tells nobody, so that its runner listens in vain.
    pub fn forget_runner(&self, runner: RunnerId) {
        self.shared.change(|world| world.forget(runner));
    }

    pub fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.change(|world| change(&mut world.faults));
    }

    pub fn inject(&self, fault: RestFault) {
        self.change_faults(|faults| faults.rest.push(fault));
    }

    pub fn records(&self) -> Records {
        self.shared.world.borrow().records.clone()
    }

    /// Waits until the records meet `condition`, which must not call back into this handle.
    pub async fn wait_until(
        &self,
        patience: Duration,
        mut condition: impl FnMut(&Records) -> bool,
    ) -> Result<Records> {
        let mut changes = self.shared.world.subscribe();
        let met = changes.wait_for(|world| condition(&world.records));
        match tokio::time::timeout(patience, met).await {
            Ok(world) => Ok(world?.records.clone()),
            Err(_) => bail!("still waiting after {patience:?}, with {}", self.records()),
        }
    }
}

impl Shared {
    /// Changes the world, and wakes whoever waits on it.
    fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut outcome = None;
        self.world.send_modify(|world| outcome = Some(change(world)));
        outcome.unwrap_or_else(|| unreachable!("send_modify always calls its closure"))
    }

    /// Runs a task until it ends or the server stops.
    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task))
    }
}
