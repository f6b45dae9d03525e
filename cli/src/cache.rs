//! `cache clear`.

use clap::ArgGroup;
use tartfleet_model::base::{PoolName, Repository};
use tartfleet_proto::ControllerArgs;

use crate::{
    admin::Admin,
    get::kinds::CACHES,
    output::{Output, say},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Delete build caches from every node and from the bucket. No running job is disturbed
    Clear(ClearArgs),
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").args(["repository", "pool", "all"]).required(true).multiple(true))]
pub struct ClearArgs {
    /// Clear the caches of this repository, written as OWNER/NAME
    repository: Option<Repository>,
    /// Clear only caches of this pool
    #[arg(long)]
    pool: Option<PoolName>,
    /// Clear every cache
    #[arg(long, conflicts_with_all = ["repository", "pool"])]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Command {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        // With `--all` there is neither a pool nor a repository, which asks for every cache.
        let Self::Clear(ClearArgs { repository, pool, all: _, output, controller }) = self;
        let cleared = admin.client(&controller)?.clear_caches(pool, repository).await?;
        output.show(&cleared, || {
            match cleared.len() {
                0 => return say!("There were no caches to clear."),
                1 => say!("Cleared this cache:")?,
                count => say!("Cleared these {count} caches:")?,
            }
            CACHES.print(&cleared)?;
            say!("Jobs run cold until a job of their repository's default branch has passed.")
        })
    }
}
