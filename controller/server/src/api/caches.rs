//! The calls behind `get caches` and `cache clear`.

use tartfleet_model::access::Role;
use tartfleet_model::base::{PoolName, Repository, nearest};
use tartfleet_model::view::CacheView;
use tartfleet_proto::{
    pb::{self, caches_server::Caches},
    wire::Wire,
};
use tartfleet_service::now;
use tonic::{Request, Status};

use super::{Answer, Api};

#[tonic::async_trait]
impl Caches for Api {
    async fn list_caches(
        &self,
        request: Request<pb::ListCachesRequest>,
    ) -> Answer<pb::ListCachesResponse> {
        let (_, leader) = self.admit(&request, Role::PEOPLE)?;
        let caches = leader.read(|cluster| cluster.cache_views(now())).to_wire();
        Ok(pb::ListCachesResponse { caches }.into())
    }

    async fn clear_caches(
        &self,
        request: Request<pb::ClearCachesRequest>,
    ) -> Answer<pb::ListCachesResponse> {
        let attempt = self.attempt(&request, Role::OPERATORS, action(request.get_ref()))?;
        let pb::ClearCachesRequest { pool, repository, all } = request.into_inner();
        let cleared = attempt.commit(|cluster, now| {
            // An empty request must not clear every cache, and nor must one that contradicts itself.
            if all == (pool.is_some() || repository.is_some()) {
                let cure = "give a pool, a repository or both, or else `all` alone";
                return Err(Status::invalid_argument(cure));
            }
            let pool = Option::<PoolName>::from_wire(pool)?;
            let repository = Option::<Repository>::from_wire(repository)?;
            let (pool, repository) = (pool.as_ref(), repository.as_ref());
            let cleared = cluster.clear_caches(pool, repository, now);
            if cleared.is_empty() && !all {
                return Err(no_match(pool, repository, &cluster.cache_views(now)));
            }
            Ok(cleared)
        });
        Ok(pb::ListCachesResponse { caches: cleared.await?.to_wire() }.into())
    }
}

/// The request as the command that makes it, for the audit log.
fn action(pb::ClearCachesRequest { pool, repository, all }: &pb::ClearCachesRequest) -> String {
    let words = [
        Some("cache clear".into()),
        repository.clone(),
        pool.as_ref().map(|pool| format!("--pool {pool}")),
        all.then(|| "--all".into()),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

/// Says that none of `caches` is of that pool and repository, and which name may have been meant.
fn no_match(
    pool: Option<&PoolName>,
    repository: Option<&Repository>,
    caches: &[CacheView],
) -> Status {
    let in_pool = caches.iter().filter(|cache| pool.is_none_or(|pool| cache.pool == *pool));
    let in_pool = Vec::from_iter(in_pool.map(|cache| cache.repository.as_str()));
    let (lack, guess) = match (pool, repository) {
        (Some(pool), _) if in_pool.is_empty() => (
            format!("pool {pool} has no caches"),
            nearest(pool.as_str(), caches.iter().map(|cache| cache.pool.as_str())),
        ),
        _ => {
            let name = repository.map(Repository::as_str).unwrap_or_default();
            let place = pool.map(|pool| format!(" in pool {pool}")).unwrap_or_default();
            (format!("{name} has no cache{place}"), nearest(name, in_pool))
        }
    };
    let guess = guess.map(|guess| format!("the nearest that has one is {guess}, and "));
    Status::not_found(format!(
        "{lack}; {}`tartfleet get caches` lists them",
        guess.unwrap_or_default()
    ))
}
