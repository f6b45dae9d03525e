//! The cluster's own certificate authority.

use std::{fs, path::Path, time::Duration, time::SystemTime};

use anyhow::{Context, bail};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
    SanType,
};
use tartfleet_model::{Credential, NodeName, Role, Time};
use tartfleet_service::{files::write_private, now};

use crate::{
    CaPin, Credentials, Fingerprint, JoinToken,
    credentials::{CONTROLLER_NAME, der, read_key},
};

const YEAR: Duration = Duration::from_hours(365 * 24);
/// Certificates start in the past, for machines whose clocks are behind.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_hours(24);

pub struct Authority {
    pem: String,
    fingerprint: Fingerprint,
    pin: CaPin,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn exists(folder: &Path) -> bool {
        folder.join("ca.pem").exists()
    }

    /// Makes a new CA, and with it a new cluster.
    pub fn create(folder: &Path) -> anyhow::Result<Self> {
        if Self::exists(folder) {
            bail!("{} already holds a CA, which is left as it is", folder.display());
        }
        let key = KeyPair::generate()?;
        let mut params = params("tartfleet CA", now() + 20 * YEAR);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let pem = params.self_signed(&key)?.pem();
        write_private(&folder.join("ca-key.pem"), key.serialize_pem())
            .and_then(|()| write_private(&folder.join("ca.pem"), pem))
            .with_context(|| format!("cannot write the CA to {}", folder.display()))?;
        Self::load(folder)
    }

    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let load = || {
            let pem = fs::read_to_string(folder.join("ca.pem"))?;
            let key = KeyPair::from_pem(&read_key(&folder.join("ca-key.pem"))?)?;
            let issuer = Issuer::from_ca_cert_pem(&pem, key)?;
            let (fingerprint, pin) = (Fingerprint::of(&der(&pem)?), CaPin::of(&pem)?);
            anyhow::Ok(Self { fingerprint, pin, pem, issuer })
        };
        load().with_context(|| format!("cannot read the CA in {}", folder.display()))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn pin(&self) -> &CaPin {
        &self.pin
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Credentials for a process that runs beside the CA, and so needs no token.
    pub fn issue(&self, role: Role, name: &NodeName) -> anyhow::Result<Credentials> {
        self.issue_until(role, name, now() + Credential::USUAL_LIFETIME)
    }

    pub fn issue_until(
        &self,
        role: Role,
        name: &NodeName,
        expires: Time,
    ) -> anyhow::Result<Credentials> {
        let key = KeyPair::generate()?;
        let certificate = self.certify(role, name, &key, expires)?;
        Ok(Credentials { ca: self.pem.clone(), certificate, key: key.serialize_pem() })
    }

    /// The same key and holder, in a new certificate.
    pub fn renew(&self, old: &Credentials, expires: Time) -> anyhow::Result<Credentials> {
        let (holder, key) = (old.identity()?, KeyPair::from_pem(&old.key)?);
        let certificate = self.certify(holder.role, &holder.name, &key, expires)?;
        Ok(Credentials { certificate, ..old.clone() })
    }

    /// The fingerprint of the key in a certificate request.
    pub fn key_in(request_pem: &str) -> anyhow::Result<Fingerprint> {
        let key = CertificateSigningRequestParams::from_pem(request_pem)?.public_key;
        Ok(Fingerprint::of(&key.subject_public_key_info()))
    }

    /// Signs the key in a certificate request, and ignores all else that it asks for.
    pub fn sign(
        &self,
        role: Role,
        name: &NodeName,
        request_pem: &str,
        expires: Time,
    ) -> anyhow::Result<String> {
        let key = CertificateSigningRequestParams::from_pem(request_pem)?.public_key;
        self.certify(role, name, &key, expires)
    }

    /// A token with a fresh secret. It grants nothing until the controller has stored its hash.
    pub fn new_token(&self) -> anyhow::Result<JoinToken> {
        JoinToken::generate(self.pin.clone())
    }

    fn certify(
        &self,
        role: Role,
        name: &NodeName,
        key: &impl PublicKeyData,
        expires: Time,
    ) -> anyhow::Result<String> {
        let mut params = params(name.as_str(), expires);
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.to_string());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        if role == Role::Controller {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            params.subject_alt_names = vec![SanType::DnsName(CONTROLLER_NAME.try_into()?)];
        }
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

fn params(common_name: &str, expires: Time) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - CLOCK_SLACK).into();
    params.not_after = (SystemTime::UNIX_EPOCH + expires.since(Time::default())).into();
    params
}
