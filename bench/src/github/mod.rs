//! As much of GitHub as a job passes through, with none of its limits and none of its delay.
//!
//! This file has the jobs and the registrations. `scale_sets` and `webhooks` are the two ways to
//! tell the controller of a job.

mod scale_sets;
mod webhooks;

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Context;
use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tartfleet_model::base::RunnerName;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
};

use self::{scale_sets::ScaleSets, webhooks::Webhooks};
use crate::setup::{PoolIndex, Setup};

#[derive(Clone, Copy)]
pub struct Job {
    id: u64,
    pub pool: PoolIndex,
}

/// What has happened to a job.
#[derive(Clone, Copy)]
pub enum News<'a> {
    Queued,
    Started(&'a RunnerName),
    Completed(&'a RunnerName),
}

pub struct GitHub {
    pub url: String,
    feed: Feed,
    last_job: AtomicU64,
    /// Each pool's jobs that no runner has taken.
    queues: Vec<Queue>,
}

enum Feed {
    ScaleSets(Arc<ScaleSets>),
    Webhooks(Webhooks),
}

struct Queue {
    back: mpsc::UnboundedSender<Job>,
    front: Mutex<mpsc::UnboundedReceiver<Job>>,
}

impl GitHub {
    pub async fn start(setup: Setup, webhook_url: &str) -> anyhow::Result<Self> {
        let api = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let origin = format!("http://{}", api.local_addr()?);
        let sets = ScaleSets::new(&origin, setup.pools());
        let routes = Router::new()
            .route("/api/v3/orgs/acme/actions/runners/generate-jitconfig", post(register))
            .route("/_apis/runtime/runnerscalesets/{set}/generatejitconfig", post(register))
            .route("/api/v3/orgs/acme/actions/runners/downloads", get(async || Json(json!([]))))
            .with_state(Arc::default())
            .merge(sets.routes());
        let api = api.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(api, routes).into_future());
        let queue = |_| {
            let (back, front) = mpsc::unbounded_channel();
            Queue { back, front: front.into() }
        };
        Ok(Self {
            url: format!("{origin}/acme"),
            feed: match setup {
                Setup::Defaults => Feed::ScaleSets(sets),
                Setup::Webhooks => Feed::Webhooks(Webhooks::to(webhook_url)?),
            },
            last_job: AtomicU64::default(),
            queues: (0..setup.pools()).map(queue).collect(),
        })
    }

    /// Makes a job, of which the controller has yet to be told. The pools take turns.
    pub fn new_job(&self) -> anyhow::Result<Job> {
        let id = self.last_job.fetch_add(1, Ordering::Relaxed) + 1;
        let job = Job { id, pool: PoolIndex(id as usize % self.queues.len()) };
        self.queue_of(job.pool)?.back.send(job).ok();
        Ok(job)
    }

    /// Gives a runner its pool's oldest job, as soon as there is one.
    pub async fn take_job(&self, pool: PoolIndex) -> anyhow::Result<Job> {
        self.queue_of(pool)?.front.lock().await.recv().await.context("the queue has closed")
    }

    /// Returns once the controller has acknowledged the news.
    pub async fn tell(&self, job: Job, news: News<'_>) -> anyhow::Result<()> {
        match &self.feed {
            Feed::ScaleSets(sets) => sets.deliver(job, news).await,
            Feed::Webhooks(webhooks) => webhooks.deliver(job, news).await,
        }
    }

    fn queue_of(&self, pool: PoolIndex) -> anyhow::Result<&Queue> {
        self.queues.get(pool.0).context("there is no such pool")
    }
}

async fn register(
    State(last_id): State<Arc<AtomicU64>>,
    Json(asked): Json<Value>,
) -> (StatusCode, String) {
    let runner = json!({"id": last_id.fetch_add(1, Ordering::Relaxed), "name": asked.get("name")});
    let config = "x".repeat(4096);
    (StatusCode::CREATED, format!(r#"{{"runner":{runner},"encoded_jit_config":"{config}"}}"#))
}
