//! The flags that say how to reach etcd, and the files that they name.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use tartfleet_model::base::parse_duration;

use super::members::CALL_TIMEOUT;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "etcd")]
pub struct EtcdOptions {
    /// Every member's client URL, separated by commas
    #[arg(long = "etcd", env = "TARTFLEET_ETCD", value_name = "URL")]
    #[arg(value_delimiter = ',', required = true)]
    pub(super) urls: Vec<String>,

    /// What every key starts with
    #[arg(long = "etcd-prefix", env = "TARTFLEET_ETCD_PREFIX", default_value = "/tartfleet")]
    pub(super) prefix: String,

    /// The certificate of etcd's CA, for https URLs
    #[arg(long = "etcd-ca", env = "TARTFLEET_ETCD_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    /// A client certificate to show to etcd
    #[arg(long = "etcd-cert", env = "TARTFLEET_ETCD_CERT", value_name = "FILE")]
    #[arg(requires_all = ["key", "ca"])]
    cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long = "etcd-key", env = "TARTFLEET_ETCD_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,

    /// The user to log in as
    #[arg(long = "etcd-user", env = "TARTFLEET_ETCD_USER", value_name = "NAME")]
    #[arg(requires_all = ["password_file", "ca"])]
    user: Option<String>,

    /// A file with that user's password
    #[arg(long = "etcd-password-file", env = "TARTFLEET_ETCD_PASSWORD_FILE")]
    #[arg(value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,

    /// How often to drop etcd's old revisions
    #[arg(long = "etcd-compact-interval", env = "TARTFLEET_ETCD_COMPACT_INTERVAL")]
    #[arg(value_name = "TIME", value_parser = parse_duration, default_value = "5m")]
    pub(super) compact_interval: Duration,
}

impl EtcdOptions {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        for url in &self.urls {
            ensure!(!url.contains('@'), "--etcd takes no login; use --etcd-password-file");
            match (url.starts_with("https://"), &self.ca) {
                (true, None) => anyhow::bail!("{url} needs --etcd-ca"),
                (false, Some(_)) => anyhow::bail!("with --etcd-ca, {url} must start with https://"),
                _ => {}
            }
        }
        self.with_login().map(drop)
    }

    /// The files are read for each connection, so a rotated one just works.
    pub(super) fn without_login(&self) -> anyhow::Result<ConnectOptions> {
        let options = ConnectOptions::new()
            .with_connect_timeout(CALL_TIMEOUT)
            .with_keep_alive(CALL_TIMEOUT, CALL_TIMEOUT)
            .with_require_leader(true);
        let Some(ca) = &self.ca else { return Ok(options) };
        let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read_pem(ca)?));
        if let (Some(cert), Some(key)) = (&self.cert, &self.key) {
            tls = tls.identity(Identity::from_pem(read_pem(cert)?, read_pem(key)?));
        }
        Ok(options.with_tls(tls))
    }

    pub(super) fn with_login(&self) -> anyhow::Result<ConnectOptions> {
        let options = self.without_login()?;
        Ok(match (&self.user, &self.password_file) {
            (Some(user), Some(file)) => options.with_user(user, read(file)?),
            _ => options,
        })
    }
}

/// Without the line ending and byte order mark that editors add.
fn read(path: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text.into())
}

fn read_pem(path: &Path) -> anyhow::Result<String> {
    let text = read(path)?;
    ensure!(text.contains("-----BEGIN "), "{} is not in PEM form", path.display());
    Ok(text)
}
