//! The calls that read, compare and replace the fleet.

use tartfleet_model::base::PoolName;

use super::{Client, Error, admin::admin};
use crate::pb;

/// What an `apply` changed, or what one would change.
pub type Applied = pb::ApplyResponse;

impl Client {
    pub async fn apply(&self, yaml: &str, dry_run: bool) -> Result<Applied, Error> {
        self.apply_if(yaml, dry_run, None).await
    }

    /// With a `version`, it fails unless the applied fleet has that. An older controller ignores it.
    pub async fn apply_if(
        &self,
        yaml: &str,
        dry_run: bool,
        version: Option<&str>,
    ) -> Result<Applied, Error> {
        let if_version = version.map(String::from);
        let request = pb::ApplyRequest { yaml: yaml.into(), dry_run, if_version };
        admin!(self.apply(request.clone())).await
    }

    pub async fn diff(&self, yaml: &str) -> Result<Applied, Error> {
        admin!(self.diff(pb::DiffRequest { yaml: yaml.into() })).await
    }

    /// The applied fleet, or every setting of one `pool`.
    pub async fn fleet(&self, pool: Option<&PoolName>) -> Result<pb::GetFleetResponse, Error> {
        admin!(self.get_fleet(pb::GetFleetRequest { pool: pool.map(PoolName::to_string) })).await
    }
}
