//! The placement planner: which node each pending runner goes to. No I/O and no clock.

use std::collections::BTreeSet;

use tartfleet_model::{Binding, Node, NodeName, Phase, Resources, Runner, RunnerSpec};

/// Places runners in the order in which they were wanted, each on the node that it fits best.
/// One that fits nowhere is left out; [`Node::refusal`] says why.
pub fn plan<'a>(
    nodes: impl IntoIterator<Item = &'a Node>,
    runners: impl IntoIterator<Item = &'a Runner>,
) -> Vec<Binding> {
    let mut pending: Vec<_> = runners.into_iter().filter(|it| it.phase == Phase::Pending).collect();
    if pending.is_empty() {
        return Vec::new();
    }
    pending.sort_by_key(|runner| (runner.timeline.wanted, &runner.name));

    let mut nodes: Vec<_> = nodes.into_iter().filter(|it| it.free().slots > 0).cloned().collect();
    // Room only shrinks during a pass, so what fitted nowhere need not be tried again.
    let mut hopeless = BTreeSet::new();
    let mut bindings = Vec::new();
    for Runner { name, spec, .. } in pending {
        if hopeless.contains(spec) {
            continue;
        }
        let fitting = nodes.iter_mut().filter(|node| node.refusal(spec).is_none());
        match fitting.min_by(|a, b| Fit::of(a, spec).cmp(&Fit::of(b, spec))) {
            Some(node) => {
                node.used = node.used + spec.resources();
                bindings.push(Binding { runner: name.clone(), node: node.name.clone() });
            }
            None => drop(hopeless.insert(spec)),
        }
    }
    bindings
}

/// How well a runner suits a node. Less is better, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit<'a> {
    /// A node that fails at once is always the emptiest, and must not draw every retry.
    failed_starts: u32,
    /// Packing tightly keeps whole nodes free, for large runners and for release.
    left_over: Resources,
    node: &'a NodeName,
}

impl<'a> Fit<'a> {
    fn of(node: &'a Node, spec: &RunnerSpec) -> Self {
        let left_over = node.free().saturating_sub(spec.resources());
        Self { failed_starts: node.failed_starts, left_over, node: &node.name }
    }
}
