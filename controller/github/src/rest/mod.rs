//! The REST API: its address, its headers and its pages.
//!
//! - `runners`, `groups`: registrations, and runner groups.
//! - `jobs`, `past`: active runs and jobs, and past ones for `import`.
//! - `origins`: where a run's code came from, for build caches.
//! - `reruns`: running lost jobs again.
//! - `downloads`: the runner program.
//! - `accounts`, `apps`, `expiry`: kinds of account, GitHub Apps, and when a token expires.

mod accounts;
mod apps;
mod downloads;
mod expiry;
mod groups;
mod jobs;
mod origins;
mod past;
mod reruns;
mod runners;

use std::{any::Any, collections::HashMap, sync::Arc};

pub use accounts::AccountKind;
pub use apps::{CreatedApp, RegisteredApp};
pub use downloads::Download;
pub use expiry::TokenExpiry;
pub use groups::{Group, Visibility};
pub use jobs::Run;
pub use origins::Origins;
use parking_lot::Mutex;
pub use past::{Archive, Progress};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, ETAG, HeaderValue, IF_NONE_MATCH, LINK},
};
pub use reruns::Rerun;
use serde::de::DeserializeOwned;
use tartfleet_model::github::GitHubUrl;
use url::Url;

use crate::{
    Client, Error, Priority,
    gate::{CallOptions, json},
    policy::Bucket,
};

/// At a hundred items a page, this is twice as many runners as GitHub allows in a group.
const MAX_PAGES: usize = 200;
const MAX_CACHED_PAGES: usize = 5000;

/// The parsed pages that were last fetched, by URL. They allow conditional requests, and a 304 does
/// not count against the hourly limit.
#[derive(Default)]
pub struct Pages(Mutex<HashMap<String, Cached>>);

impl Pages {
    fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

#[derive(Clone)]
struct Cached {
    etag: HeaderValue,
    page: Arc<dyn Any + Send + Sync>,
}

impl Client {
    pub(crate) fn api_url(&self, path: &str) -> String {
        format!("{}{path}", api_base(&self.github.url))
    }

    pub(crate) fn rest_request(&self, method: Method, url: &str) -> Result<RequestBuilder, Error> {
        Ok((self.http()?.request(method, url))
            .header(ACCEPT, "application/vnd.github+json, application/json")
            .header("X-GitHub-Api-Version", "2022-11-28"))
    }

    /// Makes a call with the scope's token, and once more if an App's turns out to have expired.
    pub(crate) async fn call(
        &self,
        options: CallOptions,
        method: Method,
        url: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let mut may_renew = self.github.app.is_some();
        loop {
            let token = self.token().await?;
            let request = finish(self.rest_request(method.clone(), url)?.bearer_auth(&token));
            match self.rest.send(options, request).await {
                Err(error) if error.status() == Some(401) && may_renew => {
                    self.installation_token.reject(&token).await;
                    may_renew = false;
                }
                Ok(response) if self.github.app.is_none() => {
                    self.token_expiry.record(token, response.headers());
                    return Ok(response);
                }
                result => return result,
            }
        }
    }

    /// One page, and the URL of the next.
    async fn get<T>(&self, priority: Priority, url: &str) -> Result<(T, Option<String>), Error>
    where
        T: DeserializeOwned + Clone + Send + Sync + 'static,
    {
        let cached = self.pages.0.lock().get(url).cloned();
        let cached = cached.and_then(|Cached { etag, page }| {
            Some((etag, page.downcast::<(T, Option<String>)>().ok()?))
        });
        let conditional = |request: RequestBuilder| match &cached {
            Some((etag, _)) => request.header(IF_NONE_MATCH, etag),
            None => request,
        };
        let options = CallOptions::new(priority, Bucket::Core);
        let response = self.call(options, Method::GET, url, conditional).await?;
        let next = next_link(&response);
        if let Some((_, page)) = cached.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok((page.0.clone(), next.or(page.1.clone())));
        }
        let etag = response.headers().get(ETAG).cloned();
        let page = (json::<T>(response).await?, next);
        if let Some(etag) = etag {
            let mut pages = self.pages.0.lock();
            if pages.len() >= MAX_CACHED_PAGES {
                // Most cached pages are of runs that ended long ago. Those still wanted return with
                // the next sweep.
                pages.clear();
            }
            pages.insert(url.into(), Cached { etag, page: Arc::new(page.clone()) });
        }
        Ok(page)
    }

    /// Every item of a listing, or an error: never some of them.
    async fn list<Page, T>(
        &self,
        priority: Priority,
        path: &str,
        items: fn(Page) -> Vec<T>,
    ) -> Result<Vec<T>, Error>
    where
        Page: DeserializeOwned + Clone + Send + Sync + 'static,
    {
        self.list_up_to(MAX_PAGES, priority, path, items).await
    }

    /// Like `list`, but it fails for a listing of more than `max_pages`.
    async fn list_up_to<Page, T>(
        &self,
        max_pages: usize,
        priority: Priority,
        path: &str,
        items: fn(Page) -> Vec<T>,
    ) -> Result<Vec<T>, Error>
    where
        Page: DeserializeOwned + Clone + Send + Sync + 'static,
    {
        let joiner = if path.contains('?') { '&' } else { '?' };
        let mut url = self.api_url(&format!("{path}{joiner}per_page=100"));
        let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
        let mut all = Vec::new();
        for _ in 0..max_pages {
            let (page, next) = self.get(priority, &url).await?;
            all.extend(items(page));
            match next {
                None => return Ok(all),
                Some(next) if origin(&next) == origin(&url) => url = next,
                // Following that link would send our token to another host.
                Some(_) => return Err(Error::NoAnswer("the next page is on another host".into())),
            }
        }
        Err(Error::NoAnswer("the listing has too many pages".into()))
    }
}

fn next_link(response: &Response) -> Option<String> {
    let links = response.headers().get(LINK)?.to_str().ok()?;
    let next = links.split('<').find(|link| link.contains("rel=\"next\""))?;
    Some(next.split_once('>')?.0.into())
}

fn api_base(url: &GitHubUrl) -> String {
    if url.is_enterprise_server() {
        format!("{}/api/v3", url.origin())
    } else {
        url.origin().replacen("https://", "https://api.", 1)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_kind_of_host_has_its_api() {
        for (web, api) in [
            ("https://www.github.com/acme", "https://api.github.com"),
            ("https://acme.ghe.com/team/app", "https://api.acme.ghe.com"),
            ("https://git.example.com:8443/enterprises/a", "https://git.example.com:8443/api/v3"),
        ] {
            let url: tartfleet_model::github::GitHubUrl = web.parse().unwrap();
            assert_eq!(super::api_base(&url), api);
        }
    }
}
