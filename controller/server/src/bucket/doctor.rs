//! The checks of `tartfleet doctor` for the bucket. They write one small object, and delete it.

use std::time::Duration;

use tartfleet_model::base::{Check, CheckState, ClusterId};
use tartfleet_model::cache::CacheBucket;
use tartfleet_model::fleet::Fleet;
use tokio::time::timeout;

use super::{
    Buckets,
    error::Error,
    keys::{Prefix, ROOT},
    s3::S3,
};

const ACCESS: &str = "cache bucket";
const PRIVACY: &str = "cache bucket's privacy";
const CONTENTS: &[u8] = b"tartfleet doctor wrote this object. It is safe to delete.\n";
/// The caller of `doctor` waits a little longer than this.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// `cluster` is `None` if the fleet is checked with no controller.
pub async fn check(buckets: &Buckets, fleet: &Fleet, cluster: Option<&ClusterId>) -> Vec<Check> {
    let Some(bucket) = &fleet.cache_bucket else { return Vec::new() };
    let prefix = cluster.map(Prefix::of);
    // The sweep leaves a key of this form alone.
    let prefix = prefix.as_ref().map_or(ROOT, Prefix::as_str);
    let key = format!("{prefix}doctor-{:016x}", fastrand::u64(..));
    timeout(TIME_LIMIT, try_object(&buckets.s3, bucket, &key)).await.unwrap_or_else(|_| {
        vec![failed(bucket, &Error::Unreachable("it did not answer in time".into()))]
    })
}

async fn try_object(s3: &S3, bucket: &CacheBucket, key: &str) -> Vec<Check> {
    if let Err(error) = s3.put(bucket, key, CONTENTS).await {
        return vec![failed(bucket, &error)];
    }
    let (got, listed, got_by_anyone) = tokio::join!(
        s3.get(bucket, key),
        s3.list(bucket, key, |listed| (listed == key).then_some(())),
        s3.get_without_credentials(bucket, key),
    );
    let require = |holds: bool, fault| if holds { Ok(()) } else { Err(Error::Malformed(fault)) };
    let results = [
        got.and_then(|got| require(got == CONTENTS, "an object came back changed")),
        listed.and_then(|listed| require(!listed.is_empty(), "its listing lacks a new object")),
        s3.delete(bucket, key).await,
    ];
    let errors = results.into_iter().filter_map(Result::err);
    let mut checks: Vec<_> = errors.map(|error| failed(bucket, &error)).collect();
    if checks.is_empty() {
        let detail = format!("objects can be put, got, listed and deleted in {}", bucket.name);
        checks.push(Check::new(ACCESS, CheckState::Passed, detail));
    }
    checks.push(privacy(bucket, got_by_anyone));
    checks
}

fn privacy(bucket: &CacheBucket, got_by_anyone: Result<Vec<u8>, Error>) -> Check {
    let name = &bucket.name;
    let unknown = |error: Error| {
        Check::new(PRIVACY, CheckState::Warning, format!("unknown, as {error}"))
            .with_cure(format!("make sure that nobody can read {name} without credentials"))
    };
    match got_by_anyone {
        Ok(got) if got == CONTENTS => {
            let detail =
                format!("{name} can be read without credentials, and caches hold private code");
            Check::new(PRIVACY, CheckState::Failed, detail).with_cure(
                "turn on S3's Block Public Access, and remove any policy that lets everyone read",
            )
        }
        Ok(_) => unknown(Error::Malformed("it is not the object that was asked for")),
        Err(Error::Refused { status, .. }) if status.is_client_error() => {
            let detail = format!("{name} refuses a reader who has no credentials");
            Check::new(PRIVACY, CheckState::Passed, detail)
        }
        Err(error) => unknown(error),
    }
}

fn failed(bucket: &CacheBucket, error: &Error) -> Check {
    Check::new(ACCESS, CheckState::Failed, error.to_string()).with_cure(error.cure(bucket))
}
