//! Where a bucket is.

use std::env;

use tartfleet_model::cache::CacheBucket;
use url::Url;

use super::error::Error;

/// How the regions of AWS's other partitions begin, and the domain of each.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
];

/// Returns the URL to which an object's key is added. It ends with a slash.
pub fn of(bucket: &CacheBucket) -> Result<Url, Error> {
    let given = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].into_iter().flat_map(env::var);
    let given = given.map(|url| url.trim().to_owned()).find(|url| !url.is_empty());
    choose(bucket, given.as_deref())
}

fn choose(bucket: &CacheBucket, from_environment: Option<&str>) -> Result<Url, Error> {
    let CacheBucket { name, region, endpoint, .. } = bucket;
    let partition = PARTITIONS.iter().find(|(start, _)| region.as_str().starts_with(start));
    let domain = partition.map_or("amazonaws.com", |(_, domain)| domain);
    let url = match endpoint.as_ref().map(Url::as_str).or(from_environment) {
        Some(endpoint) => format!("{}/{name}/", endpoint.trim_end_matches('/')),
        // AWS's certificate covers no host name with further dots.
        None if name.as_str().contains('.') => format!("https://s3.{region}.{domain}/{name}/"),
        None => format!("https://{name}.s3.{region}.{domain}/"),
    };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "https" | "http") && url.query().or(url.fragment()).is_none()
    };
    Url::parse(&url).ok().filter(is_plain).ok_or(Error::Endpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket(name: &str, region: &str) -> CacheBucket {
        CacheBucket::new(name.parse().unwrap(), region.parse().unwrap())
    }

    #[test]
    fn a_bucket_at_aws_is_found_in_its_partition_and_under_a_name_that_the_certificate_covers() {
        for (name, region, url) in [
            ("acme", "eu-west-1", "https://acme.s3.eu-west-1.amazonaws.com/"),
            ("acme", "us-gov-west-1", "https://acme.s3.us-gov-west-1.amazonaws.com/"),
            ("acme", "cn-north-1", "https://acme.s3.cn-north-1.amazonaws.com.cn/"),
            ("ci.acme.com", "us-east-1", "https://s3.us-east-1.amazonaws.com/ci.acme.com/"),
        ] {
            assert_eq!(choose(&bucket(name, region), None).unwrap().as_str(), url);
        }
    }

    #[test]
    fn the_fleets_endpoint_comes_before_the_environments() {
        let mut bucket = bucket("acme", "us-east-1");
        let from_environment = Some("http://minio.test:9000");
        let url = choose(&bucket, from_environment).unwrap();
        assert_eq!(url.as_str(), "http://minio.test:9000/acme/");
        assert!(choose(&bucket, Some("minio.test:9000")).is_err());

        bucket.endpoint = Some("https://storage.test/s3/".parse().unwrap());
        let url = choose(&bucket, from_environment).unwrap();
        assert_eq!(url.as_str(), "https://storage.test/s3/acme/");
    }
}
