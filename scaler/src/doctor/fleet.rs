//! Where the node groups to examine come from.

use std::{fs, io, path::Path, time::Duration};

use anyhow::Context;
use tartfleet_model::{Fleet, fleet::NodeGroup};
use tartfleet_proto::{Client, Error, Mirror};
use tokio::time::timeout;

/// A controller grants a free term at once.
const TIME_FOR_A_TERM: Duration = Duration::from_secs(5);

/// `-` is standard input.
pub fn groups_in_file(path: &Path) -> anyhow::Result<Vec<NodeGroup>> {
    let yaml = if path == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(path) };
    let yaml = yaml.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Fleet::parse(&yaml).with_context(|| path.display().to_string())?.node_groups)
}

/// Only the active scaler is told them, so this is that for one call, in which it intends nothing.
pub async fn groups_in_cluster(client: &Client) -> anyhow::Result<Vec<NodeGroup>> {
    let mut mirror: Mirror = Mirror::list(client).await?;
    let term = async {
        loop {
            match mirror.term() {
                Some(term) => return Ok::<_, Error>(term),
                None => mirror.changed().await?,
            }
        }
    };
    let term = timeout(TIME_FOR_A_TERM, term).await.ok().context(
        "another scaler is active, and the controller tells only that one its node groups; \
         give -f fleet.yaml",
    )??;
    let groups = client.intend(term, &[], None).await?.estate.groups;
    Ok(groups.into_iter().filter(|it| !it.removed).map(|it| it.settings).collect())
}
