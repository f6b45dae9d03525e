//! Gets and renews tokens. REST takes a personal token or an App's. Either can be exchanged for the
//! scale set service's admin token.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{Method, header::AUTHORIZATION};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tartfleet_model::base::Time;
use tartfleet_model::github::{App, Scope};
use tartfleet_service::now;
use url::Url;

use crate::{
    Client, Error, Priority,
    gate::{CallOptions, json},
    policy::Bucket,
};

/// A token is renewed this long before it expires, or half way through a shorter life.
const MARGIN: Duration = Duration::from_mins(5);
/// How long an admin token is assumed to last if it does not say.
const ASSUMED_LIFE: Duration = Duration::from_mins(20);
/// Calls that fetch a token have the highest priority, because other calls of any priority may be
/// waiting for that token.
pub const UNMETERED: CallOptions = CallOptions::new(Priority::Start, Bucket::Unmetered);

/// Where the scale set service is, and the admin token for it.
#[derive(Clone, PartialEq)]
pub struct Service {
    pub url: Url,
    pub token: String,
}

/// A token that is fetched once for all who want it at the same time.
pub struct Expiring<T>(tokio::sync::Mutex<Option<Fetched<T>>>);

struct Fetched<T> {
    token: T,
    renew: Time,
    expires: Time,
}

impl<T> Default for Expiring<T> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::new(None))
    }
}

impl<T: Clone + PartialEq> Expiring<T> {
    async fn get(&self, fetch: impl Future<Output = Result<(T, Time), Error>>) -> Result<T, Error> {
        let mut fetched = self.0.lock().await;
        if let Some(fetched) = fetched.as_ref().filter(|fetched| now() < fetched.renew) {
            return Ok(fetched.token.clone());
        }
        match (fetch.await, fetched.as_mut()) {
            (Ok((token, expires)), _) => {
                let life = expires.since(now());
                let renew = now() + life.saturating_sub(MARGIN).max(life / 2);
                *fetched = Some(Fetched { token: token.clone(), renew, expires });
                Ok(token)
            }
            // If renewal fails, the old token is used for as long as it lasts.
            (Err(_), Some(old)) if now() < old.expires => {
                old.renew = now() + old.expires.since(now()) / 2;
                Ok(old.token.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    /// GitHub has refused `token`, so the next caller fetches another.
    pub async fn reject(&self, token: &T) {
        self.0.lock().await.take_if(|fetched| fetched.token == *token);
    }
}

#[derive(Deserialize)]
struct Granted {
    token: String,
    expires_at: Time,
}

impl Client {
    /// The bearer token for REST.
    pub(crate) async fn token(&self) -> Result<String, Error> {
        match (&self.github.app, &self.github.token_file) {
            (Some(app), _) => self.installation_token.get(self.log_in(app)).await,
            (None, Some(file)) => Ok(self.secrets.read(file)?),
            (None, None) => Err(Error::Setup("the github block has no credentials".into())),
        }
    }

    async fn log_in(&self, app: &App) -> Result<(String, Time), Error> {
        // The installation is looked up each time, as an App that is installed again gets a new id.
        let Some(id) = self.installation(app).await? else {
            let (id, url) = (&app.id, &self.github.url);
            return Err(Error::Setup(format!("App {id} is not installed on {url}; install it")));
        };
        let path = format!("/app/installations/{id}/access_tokens");
        let granted = self.call_as_app(app, Method::POST, &path).await;
        let granted: Granted = granted.map_err(Error::before("log in as the App"))?;
        Ok((granted.token, granted.expires_at))
    }

    /// The id of the App's installation in this scope. `None` if it is not installed there.
    pub async fn installation(&self, app: &App) -> Result<Option<u64>, Error> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
        }
        let path = format!("{}/installation", self.scope_path());
        match self.call_as_app(app, Method::GET, &path).await {
            Ok(Installation { id }) => Ok(Some(id)),
            Err(error) if error.status() == Some(404) => Ok(None),
            Err(error) => Err(Error::before("log in as the App")(error)),
        }
    }

    pub(crate) async fn call_as_app<T: DeserializeOwned>(
        &self,
        app: &App,
        method: Method,
        path: &str,
    ) -> Result<T, Error> {
        let jwt = sign(app, &self.secrets.read(&app.key_file)?)?;
        let request = self.rest_request(method, &self.api_url(path))?.bearer_auth(jwt);
        json(self.rest.send(UNMETERED, request).await?).await
    }

    /// This call needs permission to manage the scope's runners, and changes nothing, so it also
    /// serves as a test of the credentials.
    pub async fn registration_token(&self) -> Result<String, Error> {
        let url =
            self.api_url(&format!("{}/actions/runners/registration-token", self.scope_path()));
        let options = CallOptions::new(Priority::Start, Bucket::Core);
        Ok(json::<Granted>(self.call(options, Method::POST, &url, |request| request).await?)
            .await?
            .token)
    }

    pub(crate) async fn service(&self) -> Result<Service, Error> {
        self.admin
            .get(self.exchange())
            .await
            .map_err(Error::before("log in to the scale set service"))
    }

    async fn exchange(&self) -> Result<(Service, Time), Error> {
        #[derive(Deserialize)]
        struct Answer {
            url: Url,
            token: String,
        }
        let request = (self
            .rest_request(Method::POST, &self.api_url("/actions/runner-registration"))?)
        .header(AUTHORIZATION, format!("RemoteAuth {}", self.registration_token().await?))
        .json(&json!({"url": self.github.url, "runner_event": "register"}));
        // A new registration token can take a moment to be honoured.
        let answer = self.rest.send_retrying(UNMETERED, request, &[401, 403]).await?;
        let Answer { url, token } = json(answer).await?;
        if token.is_empty() {
            return Err(Error::NoAnswer("the admin token is empty".into()));
        }
        let expires = expiry(&token).unwrap_or(now() + ASSUMED_LIFE);
        Ok((Service { url, token }, expires))
    }

    pub(crate) fn scope_path(&self) -> String {
        match self.github.url.scope() {
            Scope::Repository { owner, name } => format!("/repos/{owner}/{name}"),
            Scope::Organisation(name) => format!("/orgs/{name}"),
            Scope::Enterprise(slug) => format!("/enterprises/{slug}"),
        }
    }
}

/// Signs an App's JWT. The key may be PKCS#1, as GitHub issues it, or PKCS#8.
fn sign(app: &App, key: &str) -> Result<String, Error> {
    // The token is dated a minute back, in case our clock is ahead of GitHub's.
    let issued = now().unix_millis() / 1000 - 60;
    let claims = json!({"iat": issued, "exp": issued + 9 * 60, "iss": app.id});
    EncodingKey::from_rsa_pem(key.as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
        .map_err(|_| {
            let cure = "download one from the App's settings";
            Error::Setup(format!("{} is not an RSA private key in PEM; {cure}", app.key_file))
        })
}

/// Reads a JWT's `exp`. The signature is not checked, as we only pass the token on.
fn expiry(jwt: &str) -> Option<Time> {
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds =
        serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("exp")?.as_i64()?;
    Some(Time::from_unix_millis(seconds.saturating_mul(1000)))
}
