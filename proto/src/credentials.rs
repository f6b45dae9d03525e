//! What a member of the cluster holds, and who a certificate says it is.

use std::{fs, path::Path};

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use tartfleet_model::{ClusterId, NodeName, Role};
use tartfleet_service::files::write_private;
use tonic::transport::{self, Certificate, ClientTlsConfig, ServerTlsConfig};
use x509_parser::{parse_x509_certificate, x509::AttributeTypeAndValue};

use crate::CaPin;

/// Only certificates of the controller role bear this name, so checking it checks the role. A
/// controller can then be reached at any address.
pub(crate) const CONTROLLER_NAME: &str = "controller.tartfleet";

/// The SHA-256 of a key, a certificate or a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
        Self(hash)
    }

    /// A cluster is named after its CA.
    pub fn cluster(self) -> ClusterId {
        let [a, b, c, d, ..] = self.0;
        ClusterId::new([a, b, c, d])
    }
}

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The holder of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    /// The name that it joined under, in any role.
    pub name: NodeName,
    /// Tells a node from a removed one of the same name.
    pub key: Fingerprint,
}

impl Identity {
    /// Reads a certificate that TLS has already verified. `None` if it is not one of ours.
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        let subject = certificate.subject();
        let text = |value: Option<&AttributeTypeAndValue>| Some(value?.as_str().ok()?.to_owned());
        Some(Self {
            role: text(subject.iter_organizational_unit().next())?.parse().ok()?,
            name: text(subject.iter_common_name().next())?.parse().ok()?,
            key: Fingerprint::of(certificate.public_key().raw),
        })
    }
}

/// A certificate with its key, and the CA that it trusts. Each is PEM.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) ca: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Credentials {
    /// Reads those kept for `role` in a data folder.
    pub fn load(data_dir: &Path, role: Role) -> anyhow::Result<Self> {
        let folder = data_dir.join(role.to_string());
        let read = |file| {
            fs::read_to_string(folder.join(file))
                .with_context(|| format!("cannot read {}", folder.join(file).display()))
        };
        Ok(Self { ca: read("ca.pem")?, certificate: read("cert.pem")?, key: read("key.pem")? })
    }

    pub fn exist(data_dir: &Path, role: Role) -> bool {
        data_dir.join(role.to_string()).join("cert.pem").exists()
    }

    pub fn save(&self, data_dir: &Path) -> anyhow::Result<()> {
        let folder = data_dir.join(self.identity()?.role.to_string());
        // The certificate goes last: where it is, the rest is too.
        [("ca.pem", &self.ca), ("key.pem", &self.key), ("cert.pem", &self.certificate)]
            .into_iter()
            .try_for_each(|(file, pem)| write_private(&folder.join(file), pem))
            .with_context(|| format!("cannot write credentials to {}", folder.display()))
    }

    pub fn identity(&self) -> anyhow::Result<Identity> {
        Identity::of(&der(&self.certificate)?).context("the certificate has no tartfleet role")
    }

    pub fn cluster(&self) -> anyhow::Result<ClusterId> {
        Ok(Fingerprint::of(&der(&self.ca)?).cluster())
    }

    pub fn pin(&self) -> anyhow::Result<CaPin> {
        CaPin::of(&self.ca)
    }

    pub fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .domain_name(CONTROLLER_NAME)
            .ca_certificate(Certificate::from_pem(&self.ca))
            .identity(self.tls_identity())
    }

    /// Lets in a client with no certificate, so that it can join. Every other call must check.
    pub fn server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.tls_identity())
            .client_ca_root(Certificate::from_pem(&self.ca))
            .client_auth_optional(true)
            .timeout(std::time::Duration::from_secs(10))
    }

    fn tls_identity(&self) -> transport::Identity {
        transport::Identity::from_pem(&self.certificate, &self.key)
    }
}

pub(crate) fn der(pem: &str) -> anyhow::Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("the certificate is not valid PEM")
}
