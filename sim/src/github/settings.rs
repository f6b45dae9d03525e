//! What kind of host the stand-in is, and how long things last on it.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use semver::Version;

use super::{App, AppKey};

/// The token that [`Settings::default`] accepts.
pub const TOKEN: &str = "stand-in-token";

/// The one personal account, and the person who is signed in on the web. Any other owner is an
/// organisation.
pub const PERSON: &str = "octocat";

#[derive(Debug, Clone)]
pub struct Settings {
    /// The web host and its REST API. The scale set service takes a free port beside it.
    pub listen: SocketAddr,
    /// Serves everything over HTTPS, under the CA that [`GitHub::ca_pem`](super::GitHub::ca_pem) gives.
    pub tls: bool,
    /// The one personal token that the REST API accepts.
    pub token: String,
    /// When that token stops working. `None` means never.
    pub token_expires: Option<Timestamp>,
    /// An App that is created from a manifest replaces this one.
    pub app: Option<App>,
    /// Seeds every choice: which runner gets which job, and which calls and events faults strike.
    pub seed: u64,
    /// The primary rate limit, for the personal token and for each installation. Registering
    /// runners draws on a separate one of twice the size.
    pub calls_per_hour: u32,
    pub flow: Flow,
    /// Gives a scale set only its name as a label, whatever was asked for, as older servers do.
    pub drops_extra_labels: bool,
    /// Obeys the labels in an update of a scale set, which GitHub is not known to do.
    pub updates_labels: bool,
    /// Rounded up to end on a whole second, as are the other tokens' lifetimes.
    pub installation_token_lifetime: Duration,
    pub admin_token_lifetime: Duration,
    pub queue_token_lifetime: Duration,
    /// How long a session lasts with no poll open and no call made.
    pub session_timeout: Duration,
    /// How long a poll waits for a message before it answers 202.
    pub long_poll: Duration,
    /// How long an assignment may go untaken before it is cancelled, or an offer before it is
    /// repeated.
    pub reassign_after: Duration,
    /// The gap between that cancellation and the next assignment, in which the statistics dip.
    pub reassign_pause: Duration,
    /// The release that is listed for download. By default it is the one in every image.
    pub runner_version: Version,
    /// Lists a `temp_download_token` and refuses a download without it, as GHES does.
    pub downloads_need_token: bool,
}

/// How a job reaches a scale set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Flow {
    /// It is assigned outright
    #[default]
    #[value(name = "github.com")]
    GitHubCom,
    /// It is offered, and must be acquired
    Ghes,
}

impl Settings {
    /// The new token never expires.
    pub(super) fn rotate_token(&mut self, token: String) {
        self.token = token;
        self.token_expires = None;
    }

    pub(super) fn rotate_app_key(&mut self, key: AppKey) -> Result<()> {
        self.app.as_mut().context("there is no App")?.key = key;
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            token: TOKEN.to_owned(),
            token_expires: None,
            tls: false,
            app: None,
            seed: 0,
            calls_per_hour: 5000,
            flow: Flow::default(),
            drops_extra_labels: false,
            updates_labels: false,
            installation_token_lifetime: Duration::from_hours(1),
            admin_token_lifetime: Duration::from_hours(1),
            queue_token_lifetime: Duration::from_mins(50),
            session_timeout: Duration::from_secs(90),
            long_poll: Duration::from_secs(50),
            reassign_after: Duration::from_mins(5),
            reassign_pause: Duration::from_secs(1),
            runner_version: Version::new(2, 336, 0),
            downloads_need_token: false,
        }
    }
}
