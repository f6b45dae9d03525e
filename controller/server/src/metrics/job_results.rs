//! Counts how jobs ended, by pool and node. A node's series are removed with it, as rented nodes
//! come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use prometheus::{IntCounterVec, opts};
use tartfleet_model::base::{NodeName, PoolName};
use tartfleet_service::Probes;

/// Any other conclusion counts as `other`, so that a source cannot add series.
const RESULTS: [&str; 4] = ["success", "failure", "cancelled", "timed_out"];

/// The pools and results that each node has a series for.
type Series = BTreeMap<NodeName, BTreeSet<(PoolName, &'static str)>>;

#[derive(Clone)]
pub struct JobResults {
    counter: IntCounterVec,
    series: Arc<Mutex<Series>>,
}

impl JobResults {
    pub fn register(probes: &Probes) -> prometheus::Result<Self> {
        let options = opts!("tartfleet_job_results_total", "Jobs that have ended on our nodes");
        let counter = probes.register(IntCounterVec::new(options, &["pool", "node", "result"]))?;
        Ok(Self { counter, series: Arc::default() })
    }

    pub fn count(&self, pool: &PoolName, node: &NodeName, conclusion: &str) {
        let result = RESULTS.into_iter().find(|result| *result == conclusion).unwrap_or("other");
        let mut series = self.series.lock();
        series.entry(node.clone()).or_default().insert((pool.clone(), result));
        self.counter.with_label_values(&[pool.as_str(), node.as_str(), result]).inc();
    }

    pub fn keep_only(&self, nodes: &BTreeSet<&NodeName>) {
        for (node, series) in self.series.lock().extract_if(.., |node, _| !nodes.contains(node)) {
            for (pool, result) in series {
                self.counter.remove_label_values(&[pool.as_str(), node.as_str(), result]).ok();
            }
        }
    }
}
