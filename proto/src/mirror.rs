//! A copy of the controller's pools, nodes and runners, kept up by a watch.
//!
//! It is never partial. After a lost watch, the next list is gathered aside and swapped in whole.

use std::collections::BTreeMap;

use futures::FutureExt;
use tartfleet_model::base::{NodeName, RunnerName};
use tartfleet_model::node::Node;
use tartfleet_model::placement::{PoolPolicy, Watcher};
use tartfleet_model::runner::Runner;
use tonic::Streaming;

use crate::{Client, Error, pb, wire::newer::readable};

/// The right to propose. It lasts as long as the watch on which it was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(pub(crate) u64);

/// The watched state in plain maps, with no index.
#[derive(Clone, Debug, Default)]
pub struct Mirrored {
    pub pools: Vec<PoolPolicy>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub runners: BTreeMap<RunnerName, Runner>,
}

impl Watcher for Mirrored {
    fn set_pools(&mut self, pools: Vec<PoolPolicy>) {
        self.pools = pools;
    }

    fn set_node(&mut self, name: NodeName, node: Option<Node>) {
        self.nodes.remove(&name);
        self.nodes.extend(node.map(|node| (name, node)));
    }

    fn set_runner(&mut self, name: RunnerName, runner: Option<Runner>) {
        self.runners.remove(&name);
        self.runners.extend(runner.map(|runner| (name, runner)));
    }
}

impl pb::WatchEvent {
    /// Applies this event to `watcher`. What cannot be read is left out, and so is offered no work.
    /// A runner that is left out still takes up room, as its node's record counts it.
    pub fn show_to(self, watcher: &mut impl Watcher) {
        if let Some(policies) = self.pools {
            watcher.set_pools(policies.pools.into_iter().filter_map(readable).collect());
        }
        let nodes = self.nodes.into_iter().map(|node| (node.name.clone(), readable(node)));
        for (name, node) in nodes.chain(self.removed_nodes.into_iter().map(|name| (name, None))) {
            if let Some(name) = readable(name) {
                watcher.set_node(name, node);
            }
        }
        let runners =
            self.runners.into_iter().map(|runner| (runner.name.clone(), readable(runner)));
        for (name, runner) in
            runners.chain(self.removed_runners.into_iter().map(|name| (name, None)))
        {
            if let Some(name) = readable(name) {
                watcher.set_runner(name, runner);
            }
        }
    }
}

/// One watch and what it has shown. After an error, drop it and [`Mirror::list`] again.
pub struct Mirror<W = Mirrored> {
    watch: Streaming<pb::WatchEvent>,
    revision: u64,
    term: Option<Term>,
    state: W,
}

impl<W: Watcher> Mirror<W> {
    /// Returns once the whole state has arrived.
    pub async fn list(client: &Client) -> Result<Self, Error> {
        let watch = client.watch().await?;
        let mut mirror = Self { watch, revision: 0, term: None, state: W::default() };
        while mirror.next_event().await? {}
        Ok(mirror)
    }

    pub fn state(&self) -> &W {
        &self.state
    }

    /// `None` while another copy of this service is the active one.
    pub fn term(&self) -> Option<Term> {
        self.term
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
        while self.revision < revision {
            self.changed().await?;
        }
        Ok(())
    }

    /// Returns whether more of the opening list is to come.
    async fn next_event(&mut self) -> Result<bool, Error> {
        let closed = || Error::Unreachable("the controller closed the watch".into());
        let event = self.watch.message().await?.ok_or_else(closed)?;
        let more = event.more;
        self.revision = self.revision.max(event.revision);
        self.term = event.term.map(Term).or(self.term);
        event.show_to(&mut self.state);
        Ok(more)
    }
}
