//! The controller's AWS credentials, from wherever the AWS SDKs look by default.

use std::time::{Duration, SystemTime};

use aws_config::BehaviorVersion;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use tartfleet_model::base::Region;
use tartfleet_service::chain;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tracing::warn;

use super::error::Error;

const LOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Even credentials that never expire are loaded again this often, as their file can change.
const LONGEST_KEPT: Duration = Duration::from_mins(5);
/// Even a failure is kept this long, so that the nodes' requests do not each wait for a new one.
const SHORTEST_KEPT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct CachedCredentials(Mutex<Option<Loaded>>);

struct Loaded {
    region: Region,
    credentials: Result<Credentials, Error>,
    reload_at: Instant,
}

impl CachedCredentials {
    /// `region` is where a role is assumed, if the credentials come from one.
    pub async fn get(&self, region: &Region) -> Result<Credentials, Error> {
        let mut cached = self.0.lock().await;
        let last = cached.as_ref().filter(|last| last.region == *region);
        if let Some(last) = last.filter(|last| Instant::now() < last.reload_at) {
            return last.credentials.clone();
        }
        let last = last.and_then(|last| last.credentials.clone().ok());
        let credentials = load(region).await.or_else(|error| {
            warn!(%error, "cannot load credentials for the cache bucket");
            last.filter(|last| time_left(last) > SHORTEST_KEPT).ok_or(error)
        });
        let half_life = credentials.as_ref().map_or(Duration::ZERO, time_left) / 2;
        let reload_at = Instant::now() + half_life.clamp(SHORTEST_KEPT, LONGEST_KEPT);
        *cached =
            Some(Loaded { region: region.clone(), credentials: credentials.clone(), reload_at });
        credentials
    }
}

fn time_left(credentials: &Credentials) -> Duration {
    let until = |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default();
    credentials.expiry().map_or(Duration::MAX, until)
}

async fn load(region: &Region) -> Result<Credentials, Error> {
    let loading = async {
        let region = aws_config::Region::new(region.to_string());
        let config = aws_config::defaults(BehaviorVersion::latest()).region(region).load().await;
        let provider = config.credentials_provider().ok_or("nothing provides them")?;
        provider.provide_credentials().await.map_err(|error| chain(&error))
    };
    let loaded = timeout(LOAD_TIMEOUT, Box::pin(loading)).await;
    loaded.unwrap_or_else(|_| Err("they did not come in time".into())).map_err(Error::Credentials)
}
