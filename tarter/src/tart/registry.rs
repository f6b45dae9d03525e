//! Logins to registries. Tart finds its own and Docker's; the one in our environment is confined.

use std::env;

use base64::prelude::{BASE64_STANDARD, Engine};
use tartfleet_model::ImageRef;

use super::Error;
use crate::secrets::Secrets;

pub const VARIABLES: [&str; 3] =
    ["TART_REGISTRY_HOSTNAME", "TART_REGISTRY_USERNAME", "TART_REGISTRY_PASSWORD"];
const REFUSALS: [&str; 4] = ["AuthFailed", "code: 401", "code: 403", "Keychain"];

pub struct Registries {
    /// The values of [`VARIABLES`]. Without a host, Tart would send the login to every registry.
    login: Option<[String; 3]>,
    insecure: Vec<String>,
    secrets: Secrets,
}

impl Registries {
    pub fn new(insecure: &[String]) -> Self {
        let [host, user, password] = VARIABLES.map(|name| env::var(name).ok());
        let mut secrets = Secrets::default();
        if let Some((user, password)) = user.as_ref().zip(password.as_ref()) {
            secrets.add(password);
            secrets.add(&BASE64_STANDARD.encode(format!("{user}:{password}")));
        }
        let login =
            host.zip(user).zip(password).map(|((host, user), password)| [host, user, password]);
        Self { login, insecure: insecure.into(), secrets }
    }

    /// The variables for a pull of `image`.
    pub fn login(&self, image: &ImageRef) -> impl Iterator<Item = (&str, &String)> {
        let login = self.login.as_ref().filter(|[ours, ..]| ours == host(image));
        VARIABLES.into_iter().zip(login.into_iter().flatten())
    }

    pub fn is_insecure(&self, image: &ImageRef) -> bool {
        self.insecure.iter().any(|insecure| insecure == host(image))
    }

    /// A failed pull's error, without secrets and with the cure if there is one.
    pub fn explain(&self, image: &ImageRef, error: &Error) -> String {
        let (host, words) = (host(image), self.secrets.mask(&error.to_string()));
        if REFUSALS.iter().any(|refusal| error.says(refusal)) {
            format!(
                "{host} refused the login. As the user that runs tarter, run `tart login {host}` or \
                 add a credential helper to ~/.docker/config.json; or give tarter \
                 TART_REGISTRY_HOSTNAME={host} with TART_REGISTRY_USERNAME and \
                 TART_REGISTRY_PASSWORD. {words}"
            )
        } else if error.says("SSL error") || error.says("TLS error") {
            format!("{words}; if {host} speaks plain HTTP, give tarter --insecure-registry {host}")
        } else {
            words
        }
    }
}

fn host(image: &ImageRef) -> &str {
    image.as_str().split('/').next().unwrap_or_default()
}
