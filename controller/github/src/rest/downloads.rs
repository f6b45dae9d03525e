//! The runner program that a GitHub offers.

use std::time::Duration;

use serde::Deserialize;
use tartfleet_model::github::RunnerProgram;

use crate::{Client, Error, Priority, gate::CallOptions, policy::Bucket};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(15);

#[derive(Clone, Deserialize)]
struct Offer {
    os: String,
    architecture: String,
    download_url: String,
    filename: String,
    sha256_checksum: Option<String>,
    temp_download_token: Option<String>,
}

impl Offer {
    fn program(&self) -> Option<RunnerProgram> {
        let (_, version) = self.filename.strip_suffix(".tar.gz")?.rsplit_once('-')?;
        let sha256 = self.sha256_checksum.as_ref()?.parse().ok()?;
        Some(RunnerProgram { version: version.parse().ok()?, sha256 })
    }
}

/// An archive on its way.
pub struct Download(reqwest::Response);

impl Download {
    /// `None` at the end.
    pub async fn next_part(&mut self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.chunk().await?.map(Into::into))
    }
}

impl Client {
    /// `None` if GitHub offers none for Apple silicon, or gives no checksum to check it by.
    pub async fn runner_program(&self, priority: Priority) -> Result<Option<RunnerProgram>, Error> {
        Ok(self.offer(priority).await?.and_then(|offer| offer.program()))
    }

    pub async fn download(&self, program: &RunnerProgram) -> Result<Download, Error> {
        // The offer is fetched again, as the token that comes with it is short-lived.
        let offer = self.offer(Priority::Start).await?;
        let offer = offer.filter(|offer| offer.program().as_ref() == Some(program));
        let offer =
            offer.ok_or(Error::NoAnswer("it no longer offers that runner program".into()))?;
        let mut request = self.http()?.get(&offer.download_url).timeout(DOWNLOAD_TIMEOUT);
        if let Some(token) = offer.temp_download_token.filter(|token| !token.is_empty()) {
            request = request.bearer_auth(token);
        }
        let options = CallOptions::new(Priority::Start, Bucket::Unmetered);
        self.downloads.send(options, request).await.map(Download)
    }

    async fn offer(&self, priority: Priority) -> Result<Option<Offer>, Error> {
        let url = self.api_url(&self.runners_path("/downloads"));
        let (offers, _) = self.get::<Vec<Offer>>(priority, &url).await?;
        Ok(offers.into_iter().find(|offer| offer.os == "osx" && offer.architecture == "arm64"))
    }
}
