//! `/healthz`, `/readyz` and `/metrics`.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use prometheus::{Registry, TextEncoder};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::serve_http;

const MAX_CONNECTIONS: usize = 64;

/// Opens the listener that `flag` asks for, and logs its address, which matters with port 0.
pub async fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with --{flag}"))?;
    tracing::info!(flag, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// What a process tells its monitors. Clones share their state.
#[derive(Clone)]
pub struct Probes {
    pub metrics: Registry,
    readiness: Arc<watch::Sender<Result<(), String>>>,
}

impl Default for Probes {
    fn default() -> Self {
        let readiness = Arc::new(watch::Sender::new(Err("starting".into())));
        Self { metrics: Registry::new(), readiness }
    }
}

impl Probes {
    /// For another service in the same process, whose metrics are shown but not its readiness.
    pub fn for_member(&self) -> Self {
        Self { metrics: self.metrics.clone(), ..Self::default() }
    }

    pub fn set_ready(&self) {
        self.readiness.send_modify(|readiness| *readiness = Ok(()));
    }

    pub fn set_not_ready(&self, why: impl ToString) {
        self.readiness.send_modify(|readiness| *readiness = Err(why.to_string()));
    }

    /// Adds a metric to `/metrics` and hands it back.
    pub fn register<M>(&self, metric: prometheus::Result<M>) -> prometheus::Result<M>
    where
        M: prometheus::core::Collector + Clone + 'static,
    {
        let metric = metric?;
        self.metrics.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    /// Answers on `listener` until `shutdown`.
    pub async fn serve(self, listener: TcpListener, shutdown: CancellationToken) {
        self.serve_beside(Router::new(), listener, shutdown).await;
    }

    /// As [`Self::serve`], leaving every other path to `rest`.
    pub async fn serve_beside(
        self,
        rest: Router,
        listener: TcpListener,
        shutdown: CancellationToken,
    ) {
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readyz))
            .route("/metrics", get(metrics))
            .with_state(self)
            .merge(rest);
        shutdown.run_until_cancelled(serve_http(listener, MAX_CONNECTIONS, routes)).await;
    }
}

async fn readyz(State(probes): State<Probes>) -> (StatusCode, String) {
    match &*probes.readiness.borrow() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

async fn metrics(State(probes): State<Probes>) -> Result<String, StatusCode> {
    let families = probes.metrics.gather();
    TextEncoder::new().encode_to_string(&families).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
