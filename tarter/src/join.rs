//! `tarter join`: by a token, or as the EC2 instance that this Mac is.

use std::{
    io::{self, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail};
use aws_config::BehaviorVersion;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{self, SignableBody, SignableRequest, SigningSettings},
    sign::v4,
};
use backon::{ExponentialBuilder, Retryable};
use tartfleet_model::access::Role;
use tartfleet_model::base::{NodeName, parse_duration};
use tartfleet_proto::{CaPin, IdentityCall, InstanceJoin, JoinArgs, pb::AwsSignature};
use tokio::time::Instant;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("proof").args(["token", "ec2"]).required(true))]
pub struct Join {
    /// Every controller's address, as HOST or HOST:PORT, separated by commas
    #[arg(long = "controller", env = "TARTFLEET_CONTROLLER", value_name = "ADDR")]
    #[arg(value_delimiter = ',', required = true)]
    controllers: Vec<String>,

    /// A token from `tartfleet token create`
    #[arg(long, env = "TARTFLEET_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// With --token, the name to join under [default: this machine's host name]
    #[arg(long, env = "TARTFLEET_NAME", conflicts_with = "ec2")]
    name: Option<NodeName>,

    /// Join as an instance of a node group, by its IAM role. The pin is from `tartfleet token ca`
    #[arg(long, env = "TARTFLEET_EC2", value_name = "CA_PIN")]
    ec2: Option<String>,

    /// With --ec2, how long to keep trying
    #[arg(long, env = "TARTFLEET_KEEP_TRYING", default_value = "2h")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    keep_trying: Duration,
}

impl Join {
    /// Returns the name that this Mac has joined under.
    pub async fn run(self, data_dir: &Path) -> anyhow::Result<NodeName> {
        let Self { controllers, token, name, ec2, keep_trying } = self;
        match (token, ec2) {
            (Some(token), _) => {
                JoinArgs { controllers, token, name }.join(data_dir, Role::Node).await
            }
            // Parsed here, as clap would print a token that was given by mistake.
            (_, Some(pin)) => {
                let join = InstanceJoin::new(&controllers, &pin.parse::<CaPin>()?, data_dir)?;
                persist(&join, keep_trying).await.context("cannot join")
            }
            (None, None) => bail!("give --token or --ec2"),
        }
    }
}

/// Retries the join until `limit`. Nobody is watching at first boot, and any failure may be
/// temporary: the network, the clock and the role come up in their own time, and the scaler may not
/// have seen this instance yet.
async fn persist(join: &InstanceJoin, limit: Duration) -> anyhow::Result<NodeName> {
    let (began, mut last) = (Instant::now(), String::new());
    let waits = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(10))
        .with_jitter()
        .without_max_times();
    (|| attempt(join))
        .retry(waits)
        .when(|_| began.elapsed() < limit)
        .notify(|error, _| {
            let why = format!("{error:#}");
            if why != last {
                writeln!(io::stderr(), "Not joined yet, and still trying: {why}").ok();
                last = why;
            }
        })
        .await
}

async fn attempt(join: &InstanceJoin) -> anyhow::Result<NodeName> {
    let aws = aws_config::load_defaults(BehaviorVersion::latest()).await;
    let region = aws.region().context("no AWS region is known; is this Mac an EC2 instance?")?;
    let cure = "found no AWS credentials; does the instance have a profile?";
    let credentials = aws.credentials_provider().context(cure)?;
    let credentials = credentials.provide_credentials().await.context(cure)?;
    let call = join.begin(region.as_ref().parse()?).await?;
    join.finish(&call, sign(&call, credentials)?).await
}

fn sign(call: &IdentityCall, credentials: Credentials) -> anyhow::Result<AwsSignature> {
    let (identity, headers) = (credentials.into(), call.headers());
    let params = v4::SigningParams::builder()
        .identity(&identity)
        .region(call.region.as_str())
        .name("sts")
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let headers = headers.iter().map(|(name, value)| (*name, value.as_str()));
    let body = SignableBody::Bytes(IdentityCall::BODY.as_bytes());
    let request = SignableRequest::new("POST", &call.url, headers, body)?;
    let (added, _) = http_request::sign(request, &params.into())?.into_parts();
    let header =
        |name| added.headers().find(|header| header.0 == name).map(|header| header.1.to_owned());
    Ok(AwsSignature {
        authorization: header("authorization").context("signing gave no signature")?,
        date: header("x-amz-date").context("signing gave no date")?,
        security_token: header("x-amz-security-token")
            .context("these AWS credentials are a user's, and not an instance's")?,
    })
}
