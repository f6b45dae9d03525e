//! Waiting to be the active copy of a service, through lost watches and new leaders.

use std::time::Duration;

use tartfleet_model::placement::Watcher;
use tartfleet_service::Probes;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{Client, Error, Mirror, Term, backoff};

pub struct Standby<'a> {
    client: &'a Client,
    probes: &'a Probes,
    waits: Box<dyn Iterator<Item = Duration> + Send>,
    last_error: String,
}

impl<'a> Standby<'a> {
    pub fn new(client: &'a Client, probes: &'a Probes) -> Self {
        Self { client, probes, waits: Box::new(backoff()), last_error: String::new() }
    }

    /// Waits until this is the active copy. The term lasts as long as the mirror's watch.
    pub async fn until_active<W: Watcher>(&mut self) -> (Mirror<W>, Term) {
        loop {
            match self.wait_for_term().await {
                Ok(active) => return active,
                Err(error) => self.lost(error).await,
            }
        }
    }

    /// Says why the watch was given up, and waits before the next.
    pub async fn lost(&mut self, error: Error) {
        if error.to_string() != self.last_error {
            self.last_error = error.to_string();
            warn!(%error, "lost the watch; trying again");
            self.probes.set_not_ready(&error);
        }
        sleep(self.waits.next().unwrap_or_default()).await;
    }

    async fn wait_for_term<W: Watcher>(&mut self) -> Result<(Mirror<W>, Term), Error> {
        let mut mirror = Mirror::list(self.client).await?;
        self.waits = Box::new(backoff());
        self.last_error = String::new();
        self.probes.set_ready();
        loop {
            if let Some(term) = mirror.term() {
                info!("this copy is the active one");
                return Ok((mirror, term));
            }
            mirror.changed().await?;
        }
    }
}
