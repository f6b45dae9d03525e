//! The SDK's clients for one region.

use std::time::Duration;

use aws_config::{SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use tartfleet_model::base::Region;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(25);

pub struct RegionClients {
    pub reads: Clients,
    /// These never retry, or a refusal could hide an earlier attempt that worked.
    pub writes: Clients,
}

pub struct Clients {
    pub ec2: aws_sdk_ec2::Client,
    pub auto_scaling: aws_sdk_autoscaling::Client,
    pub resource_groups: aws_sdk_resourcegroups::Client,
}

impl RegionClients {
    pub fn new(config: &SdkConfig, region: &Region) -> Self {
        let timeouts = TimeoutConfig::builder()
            .operation_attempt_timeout(ATTEMPT_TIMEOUT)
            .operation_timeout(OPERATION_TIMEOUT);
        let config = config
            .to_builder()
            .region(aws_config::Region::new(region.to_string()))
            .timeout_config(timeouts.build())
            .build();
        let once = config.to_builder().retry_config(RetryConfig::disabled()).build();
        Self { reads: Clients::new(&config), writes: Clients::new(&once) }
    }
}

impl Clients {
    fn new(config: &SdkConfig) -> Self {
        Self {
            ec2: aws_sdk_ec2::Client::new(config),
            auto_scaling: aws_sdk_autoscaling::Client::new(config),
            resource_groups: aws_sdk_resourcegroups::Client::new(config),
        }
    }
}
