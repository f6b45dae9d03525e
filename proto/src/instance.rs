//! Joining as an EC2 instance, which signs a call to STS for the controller to make.

use std::path::{Path, PathBuf};

use rcgen::PublicKeyData;
use tartfleet_model::access::Role;
use tartfleet_model::base::{NodeName, Region};

use crate::{
    CaPin, Client, Fingerprint,
    join::{Applicant, explain},
    pb::{self, enrolment_client::EnrolmentClient},
};

/// A POST of `GetCallerIdentity`. Each side makes it from what it knows itself, so STS accepts
/// the signature only if they agree on the cluster, the challenge and the key.
#[derive(Clone, Debug)]
pub struct IdentityCall {
    pub region: Region,
    pub url: String,
    /// The fingerprint of the CA's key.
    pub cluster: Fingerprint,
    pub challenge: String,
    /// The fingerprint of the key that is to be certified.
    pub key: Fingerprint,
}

impl IdentityCall {
    pub const BODY: &str = "Action=GetCallerIdentity&Version=2011-06-15";

    /// The call's headers, all of which must be signed.
    pub fn headers(&self) -> [(&'static str, String); 4] {
        [
            ("content-type", "application/x-www-form-urlencoded".into()),
            ("x-tartfleet-challenge", self.challenge.clone()),
            ("x-tartfleet-cluster", self.cluster.to_string()),
            ("x-tartfleet-key", self.key.to_string()),
        ]
    }
}

/// An instance's side of joining. Its two steps may be repeated until they work.
pub struct InstanceJoin {
    applicant: Applicant,
    client: Client,
    cluster: Fingerprint,
    controllers: Vec<String>,
    data_dir: PathBuf,
}

impl InstanceJoin {
    pub fn new(controllers: &[String], pin: &CaPin, data_dir: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::with_tls(controllers, pin.client_tls())?,
            applicant: Applicant::new(data_dir, Role::Node)?,
            cluster: pin.fingerprint(),
            controllers: controllers.to_vec(),
            data_dir: data_dir.into(),
        })
    }

    /// Gets a challenge, and returns the call to sign.
    pub async fn begin(&self, region: Region) -> anyhow::Result<IdentityCall> {
        let request = pb::ChallengeRequest { region: region.to_string() };
        let call = async |channel| EnrolmentClient::new(channel).challenge(request.clone()).await;
        let pb::ChallengeResponse { challenge, sts_url: url } =
            self.client.call(call).await.map_err(|error| explain(error, "pin"))?;
        let key = Fingerprint::of(&self.applicant.key.subject_public_key_info());
        Ok(IdentityCall { region, url, cluster: self.cluster, challenge, key })
    }

    /// Gets a certificate and keeps it in the data folder. Returns the name in it.
    pub async fn finish(
        &self,
        call: &IdentityCall,
        signature: pb::AwsSignature,
    ) -> anyhow::Result<NodeName> {
        let request = pb::JoinInstanceRequest {
            region: call.region.to_string(),
            challenge: call.challenge.clone(),
            signature: Some(signature),
            ca_key: self.cluster.to_string(),
            certificate_request_pem: self.applicant.request_pem.clone(),
        };
        let call =
            async |channel| EnrolmentClient::new(channel).join_instance(request.clone()).await;
        let answer = self.client.call(call).await?;
        self.applicant.keep(answer, &self.controllers, &self.data_dir)
    }
}
