//! A copy of the controller's pools, nodes and runners, kept up by a watch.
//!
//! It is never partial. After a lost watch, the next list is gathered aside and swapped in whole.

use std::collections::BTreeMap;

use futures::FutureExt;
use tartfleet_model::{Node, NodeName, PoolPolicy, Runner, RunnerName};
use tonic::Streaming;

use crate::{
    Client, Error, pb,
    wire::{Wire, newer::readable},
};

/// The right to propose. It lasts as long as the watch on which it was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(pub(crate) u64);

#[derive(Clone, Debug, Default)]
pub struct Mirrored {
    pub revision: u64,
    /// `None` while another copy of this service is the active one.
    pub term: Option<Term>,
    pub pools: Vec<PoolPolicy>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub runners: BTreeMap<RunnerName, Runner>,
}

impl Mirrored {
    /// What cannot be read is left out, and so is offered no work. A runner that is left out still
    /// holds its room, as its node counts that.
    pub fn apply(&mut self, event: pb::WatchEvent) {
        self.revision = self.revision.max(event.revision);
        self.term = event.term.map(Term).or(self.term);
        if let Some(policies) = event.pools {
            self.pools = policies.pools.into_iter().filter_map(readable).collect();
        }
        for node in event.nodes {
            set(&mut self.nodes, node.name.clone(), readable(node));
        }
        for runner in event.runners {
            set(&mut self.runners, runner.name.clone(), readable(runner));
        }
        event.removed_nodes.into_iter().for_each(|name| set(&mut self.nodes, name, None));
        event.removed_runners.into_iter().for_each(|name| set(&mut self.runners, name, None));
    }
}

fn set<K: Ord + Wire<String>, V>(rows: &mut BTreeMap<K, V>, name: String, row: Option<V>) {
    match (readable(name), row) {
        (Some(name), Some(row)) => drop(rows.insert(name, row)),
        (Some(name), None) => drop(rows.remove(&name)),
        (None, _) => {}
    }
}

/// One watch and what it has shown. After an error, drop it and [`Mirror::list`] again.
pub struct Mirror {
    watch: Streaming<pb::WatchEvent>,
    state: Mirrored,
}

impl Mirror {
    /// Returns once the whole state has arrived.
    pub async fn list(client: &Client) -> Result<Self, Error> {
        let mut mirror = Self { watch: client.watch().await?, state: Mirrored::default() };
        while mirror.next_event().await? {}
        Ok(mirror)
    }

    pub fn state(&self) -> &Mirrored {
        &self.state
    }

    /// Waits for a change, and takes in any others that have arrived with it.
    pub async fn changed(&mut self) -> Result<(), Error> {
        self.next_event().await?;
        while let Some(event) = self.next_event().now_or_never() {
            event?;
        }
        Ok(())
    }

    pub async fn catch_up(&mut self, revision: u64) -> Result<(), Error> {
        while self.state.revision < revision {
            self.changed().await?;
        }
        Ok(())
    }

    /// Returns whether more of the opening list is to come.
    async fn next_event(&mut self) -> Result<bool, Error> {
        let closed = || Error::Unreachable("the controller closed the watch".into());
        let event = self.watch.message().await?.ok_or_else(closed)?;
        let more = event.more;
        self.state.apply(event);
        Ok(more)
    }
}
