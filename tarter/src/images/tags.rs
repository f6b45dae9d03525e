//! Asks registries which digest a tag means. Tart cannot be asked without pulling the image.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use docker_credential::DockerCredential;
use futures::future::join_all;
use regex_lite::Regex;
use reqwest::{
    Client, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use tartfleet_model::base::ImageRef;
use tartfleet_model::fleet::RegistryLogin;
use tartfleet_model::node::{Assignment, TagLookUp, TagReport};
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use super::login_for;
use crate::{Shared, publish};

/// The only kind of manifest that Tart accepts.
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// Registries take no larger manifest.
const MAX_BYTES: usize = 4 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// Answers each look-up in the assignment once.
pub async fn keep_looking_up(
    shared: Arc<Shared>,
    mut assignment: watch::Receiver<Option<Assignment>>,
    reports: watch::Sender<Vec<TagReport>>,
) {
    while assignment.changed().await.is_ok() {
        let asked = assignment
            .borrow_and_update()
            .as_ref()
            .map(|assignment| assignment.tag_look_ups.clone());
        let known = reports.borrow().clone();
        let answer = async |TagLookUp { image, asked }| {
            if let Some(report) =
                known.iter().find(|report| report.image == image && report.asked == asked)
            {
                return report.clone();
            }
            let found = timeout(TIME_LIMIT, look_up(&shared, &image)).await;
            let found = found.context("the registry did not answer").flatten();
            let error = found.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
            TagReport { image, asked, pinned: found.ok(), error }
        };
        publish(&reports, join_all(asked.into_iter().flatten().map(answer)).await);
    }
}

async fn look_up(shared: &Shared, image: &ImageRef) -> anyhow::Result<ImageRef> {
    let (host, (name, tag)) = (image.registry(), image.split_tag());
    let scheme = if shared.tart.registries.is_insecure(image) { "http" } else { "https" };
    let url =
        format!("{scheme}://{host}/v2{}/manifests/{tag}", name.strip_prefix(host).unwrap_or(name));
    let client = Client::builder().build()?;
    let request = || client.get(&url).header(ACCEPT, MANIFEST);
    let mut answer = request().send().await?;
    if answer.status() == StatusCode::UNAUTHORIZED {
        let login = match login_for(shared, image).await.map_err(anyhow::Error::msg)? {
            Some(login) => Some(login),
            None => docker_login(host.into()).await,
        };
        let challenge =
            answer.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        answer = authorise(request(), &client, challenge.unwrap_or_default(), login)
            .await?
            .send()
            .await?;
    }
    let manifest = body(answer).await?;
    // A proxy's error page must not pass for a new image.
    let layers = serde_json::from_slice::<serde_json::Value>(&manifest)
        .ok()
        .and_then(|manifest| manifest.get("layers").cloned());
    layers.context("the answer is not an image's manifest")?;
    Ok(format!("{name}@sha256:{}", hex::encode(digest(&SHA256, &manifest))).parse()?)
}

/// Answers a registry's `challenge`, with the login itself or with a token that is got for it.
async fn authorise(
    request: RequestBuilder,
    client: &Client,
    challenge: &str,
    login: Option<RegistryLogin>,
) -> anyhow::Result<RequestBuilder> {
    let log_in = |request: RequestBuilder| match &login {
        Some(login) => request.basic_auth(&login.username, Some(&login.password)),
        None => request,
    };
    if !challenge.to_lowercase().starts_with("bearer ") {
        return Ok(log_in(request));
    }
    let field = Regex::new(r#"(\w+)="([^"]*)""#)?;
    let fields = field
        .captures_iter(challenge)
        .map(|found| found.extract())
        .map(|(_, [name, value])| (name, value));
    let (realm, query): (Vec<_>, Vec<_>) = fields.partition(|(name, _)| *name == "realm");
    let (_, realm) = realm.first().context("the registry names no server for its tokens")?;
    let answer = log_in(client.get(*realm).query(&query)).send().await?;
    let token: Option<Token> = serde_json::from_slice(&body(answer).await?).ok();
    let token = token.and_then(|token| token.token.or(token.access_token));
    Ok(request.bearer_auth(token.context("the registry gave no token")?))
}

async fn body(mut answer: Response) -> anyhow::Result<Vec<u8>> {
    match answer.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
            "the registry refused the login; put one under `registries` in fleet.yaml, as that of \
             `tart login` serves only for pulls"
        ),
        StatusCode::NOT_FOUND => bail!("the registry has no such tag"),
        status => ensure!(status.is_success(), "the registry answered {status}"),
    }
    let mut bytes = Vec::new();
    while let Some(part) = answer.chunk().await? {
        bytes.extend(part);
        ensure!(bytes.len() <= MAX_BYTES, "the registry's answer is too large");
    }
    Ok(bytes)
}

/// Reads a login from `~/.docker/config.json` or its helpers, where Tart looks too.
async fn docker_login(host: String) -> Option<RegistryLogin> {
    match spawn_blocking(move || docker_credential::get_credential(&host)).await.ok()?.ok()? {
        DockerCredential::UsernamePassword(username, password) => {
            Some(RegistryLogin { username, password })
        }
        DockerCredential::IdentityToken(_) => None,
    }
}
