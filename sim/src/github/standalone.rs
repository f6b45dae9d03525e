//! The `github` subcommand: the stand-in as a process of its own.

use std::net::SocketAddr;

use anyhow::Result;
use reqwest::Url;
use tokio::signal::unix::{SignalKind, signal};

use super::{Encoding, GitHub, Hook, Settings, TOKEN};
use crate::console::say;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to listen. The control API under /_sim/ asks for no token
    #[arg(long, default_value_t = Settings::default().listen)]
    listen: SocketAddr,
    /// The bearer token to accept
    #[arg(long, default_value = TOKEN)]
    token: String,
    /// Where to post workflow_job events
    #[arg(long)]
    webhook_url: Option<Url>,
    /// The secret to sign them with
    #[arg(long, requires = "webhook_url")]
    webhook_secret: Option<String>,
    /// How to encode them
    #[arg(long, default_value = "json")]
    webhook_encoding: Encoding,
    /// Seeds the choice of runners and the faults that strike by chance
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The primary rate limit
    #[arg(long, default_value_t = Settings::default().calls_per_hour)]
    calls_per_hour: u32,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.serve())
    }

    async fn serve(self) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let Self { listen, token, seed, calls_per_hour, .. } = self;
        let github =
            GitHub::start(Settings { listen, token, seed, calls_per_hour, ..Settings::default() })
                .await?;
        if let Some(url) = self.webhook_url {
            let hook = Hook { secret: self.webhook_secret, encoding: self.webhook_encoding };
            github.send_webhooks(url, hook);
        }
        say!("{}", github.url());
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    }
}
