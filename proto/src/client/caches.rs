//! The calls about build caches.

use tartfleet_model::base::{PoolName, Repository};
use tartfleet_model::cache::TransferId;
use tartfleet_model::view::CacheView;

use super::{Client, Error};
use crate::{
    pb::{self, caches_client::CachesClient, nodes_client::NodesClient},
    wire::Wire,
};

impl Client {
    pub async fn caches(&self) -> Result<Vec<CacheView>, Error> {
        let call =
            async |channel| CachesClient::new(channel).list_caches(pb::ListCachesRequest {}).await;
        Ok(Wire::from_wire(self.call(call).await?.caches)?)
    }

    /// Returns the caches that were cleared. With neither a pool nor a repository, it clears all.
    pub async fn clear_caches(
        &self,
        pool: Option<PoolName>,
        repository: Option<Repository>,
    ) -> Result<Vec<CacheView>, Error> {
        let all = pool.is_none() && repository.is_none();
        let (pool, repository) = (pool.to_wire(), repository.to_wire());
        let request = pb::ClearCachesRequest { pool, repository, all };
        let call = async |channel| CachesClient::new(channel).clear_caches(request.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?.caches)?)
    }

    /// A presigned URL for one part of the node's transfer. It must reach no log or error message.
    pub async fn fetch_cache_url(&self, transfer: TransferId, part: u32) -> Result<String, Error> {
        let request = pb::FetchCacheUrlRequest { transfer: transfer.0, part };
        let call = async |channel| NodesClient::new(channel).fetch_cache_url(request).await;
        Ok(self.call(call).await?.url)
    }
}
