//! Logins to registries. Tart finds its own and Docker's; one that we pass it is confined to its host.

use std::env;

use base64::prelude::{BASE64_STANDARD, Engine};
use tartfleet_model::{base::ImageRef, fleet::RegistryLogin};

use super::Error;
use crate::secrets::Secrets;

pub const VARIABLES: [&str; 3] =
    ["TART_REGISTRY_HOSTNAME", "TART_REGISTRY_USERNAME", "TART_REGISTRY_PASSWORD"];
const REFUSALS: [&str; 4] = ["AuthFailed", "code: 401", "code: 403", "Keychain"];

pub struct Registries {
    /// The login in our environment, with its host.
    own: Option<(String, RegistryLogin)>,
    insecure: Vec<String>,
}

impl Registries {
    pub fn new(insecure: &[String]) -> Self {
        let [host, username, password] = VARIABLES.map(|name| env::var(name).ok());
        let login =
            username.zip(password).map(|(username, password)| RegistryLogin { username, password });
        Self { own: host.zip(login), insecure: insecure.into() }
    }

    pub fn own_login(&self, image: &ImageRef) -> Option<RegistryLogin> {
        self.own
            .as_ref()
            .filter(|(host, _)| host == image.registry())
            .map(|(_, login)| login.clone())
    }

    pub fn is_insecure(&self, image: &ImageRef) -> bool {
        self.insecure.iter().any(|insecure| insecure == image.registry())
    }
}

/// The environment for a pull. Without a host, Tart would send the login to every registry.
pub fn variables<'a>(
    image: &'a ImageRef,
    login: &'a RegistryLogin,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    VARIABLES.into_iter().zip([image.registry(), &login.username, &login.password])
}

/// A failed pull's error, without secrets and with the cure if there is one.
pub fn explain_pull(image: &ImageRef, login: Option<&RegistryLogin>, error: &Error) -> String {
    let mut secrets = Secrets::default();
    if let Some(RegistryLogin { username, password }) = login {
        secrets.add(password);
        secrets.add(&BASE64_STANDARD.encode(format!("{username}:{password}")));
    }
    let (host, words) = (image.registry(), secrets.mask(&error.to_string()));
    if REFUSALS.iter().any(|refusal| error.says(refusal)) {
        format!(
            "{host} refused the login. Put one under `registries` in fleet.yaml, or run \
             `tart login {host}` as the user that runs tarter. {words}"
        )
    } else if error.says("SSL error") || error.says("TLS error") {
        format!("{words}; if {host} speaks plain HTTP, give tarter --insecure-registry {host}")
    } else {
        words
    }
}
