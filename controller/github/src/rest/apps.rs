//! A GitHub App's own record, and the key of one that was just created from a manifest.

use reqwest::Method;
use serde::Deserialize;
use tartfleet_model::github::{App, GitHubUrl};

use crate::{Client, Error, auth::UNMETERED, gate::json};

#[derive(Clone, Deserialize)]
pub struct RegisteredApp {
    pub id: u64,
    pub name: String,
    html_url: String,
    owner: Owner,
}

#[derive(Clone, Deserialize)]
struct Owner {
    /// An enterprise has none.
    login: Option<String>,
}

#[derive(Deserialize)]
pub struct CreatedApp {
    #[serde(flatten)]
    pub app: RegisteredApp,
    /// The private key, which GitHub gives out only this once.
    pub pem: String,
}

impl RegisteredApp {
    pub fn owner(&self) -> Option<&str> {
        self.owner.login.as_deref()
    }

    /// The page on which a person installs it. It is always on the host of `url`.
    pub fn install_url(&self, url: &GitHubUrl) -> String {
        let page = url::Url::parse(&self.html_url);
        let path = page.as_ref().map_or("", |page| page.path().trim_matches('/'));
        format!("{}/{path}/installations/new", url.origin())
    }
}

impl Client {
    /// Trades the code that GitHub gave the browser. The code works once, and needs no credentials.
    pub async fn convert_manifest(&self, code: &str) -> Result<CreatedApp, Error> {
        let code = String::from_iter(form_urlencoded::byte_serialize(code.as_bytes()));
        let url = self.api_url(&format!("/app-manifests/{code}/conversions"));
        json(self.rest.send(UNMETERED.once(), self.rest_request(Method::POST, &url)?).await?).await
    }

    pub async fn registered_app(&self, app: &App) -> Result<RegisteredApp, Error> {
        self.call_as_app(app, Method::GET, "/app").await
    }
}
