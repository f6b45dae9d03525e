//! Whether an owner is an organisation or a person, which its URL does not show.

use reqwest::Method;
use serde::Deserialize;

use crate::{
    Client, Error,
    auth::UNMETERED,
    gate::{Gate, json},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum AccountKind {
    #[serde(rename = "Organization")]
    Organisation,
    #[serde(rename = "User")]
    Person,
}

impl AccountKind {
    /// For someone who gave the URL of a personal account.
    pub const PERSON_CURE: &str =
        "a personal account has no runners of its own, so give the URL of one of its repositories";
}

impl Client {
    /// Without a personal token this asks anonymously, which a private host refuses.
    pub async fn owner_kind(&self) -> Result<AccountKind, Error> {
        #[derive(Deserialize)]
        struct Account {
            r#type: AccountKind,
        }
        let url = self.api_url(&format!("/users/{}", self.github.url.scope().owner()));
        let answer = if self.github.token_file.is_some() {
            self.call(UNMETERED, Method::GET, &url, |request| request).await?
        } else {
            // Anonymous calls have a small limit of their own, which must not pause our others.
            Gate::new(1).send(UNMETERED, self.rest_request(Method::GET, &url)?).await?
        };
        Ok(json::<Account>(answer).await?.r#type)
    }
}
