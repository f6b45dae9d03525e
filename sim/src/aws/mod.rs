//! A stand-in for EC2, Auto Scaling and Resource Groups, with the rules of Mac hosts.
//!
//! `world` holds each region's hosts, instances and groups, and every rule about them. `api` is the
//! way into it for an SDK, and `handle` the way for a test. Nothing runs in the background: the
//! world catches up with its clock whenever it is looked at.
//!
//! `settings` says how it behaves, `records` keeps what has happened, `call` is one request, `clock` is
//! its time, and `standalone` runs it as a process of its own.

mod api;
mod call;
mod clock;
mod handle;
mod records;
mod settings;
mod standalone;
mod world;

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::call::{Call, Gate, When};
pub use self::records::{Cause, Group, Host, Instance, Records, Termination};
pub use self::settings::{
    ACCOUNT, Ending, GroupSpec, HOOK, INSTANCE_PROFILE, INSTANCE_TYPES, Settings,
};
pub use self::standalone::Args;
use self::world::World;

/// A running stand-in. Dropping it stops the server.
pub struct Aws {
    url: String,
    shared: Arc<Shared>,
    _running: DropGuard,
}

type Hook = Box<dyn FnMut(&Call, When) -> Gate + Send>;

struct Shared {
    world: Mutex<World>,
    hook: Mutex<Hook>,
}

impl Aws {
    pub async fn start(settings: Settings) -> Result<Self> {
        let listener = TcpListener::bind(settings.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", settings.listen))?;
        let url = format!("http://{}", listener.local_addr()?);
        let shared = Arc::new(Shared {
            world: Mutex::new(World::new(settings)),
            hook: Mutex::new(Box::new(|_, _| Gate::Go)),
        });
        let stopping = CancellationToken::new();
        let routes = Router::new().fallback(api::serve).with_state(shared.clone());
        let stopped = stopping.clone().cancelled_owned();
        tokio::spawn(axum::serve(listener, routes).with_graceful_shutdown(stopped).into_future());
        Ok(Self { url, shared, _running: stopping.drop_guard() })
    }

    /// The endpoint of every service in every region.
    pub fn url(&self) -> &str {
        &self.url
    }
}
