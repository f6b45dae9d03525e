//! The stand-in GitHub, for guests that run their own runner program.

use std::sync::Arc;

use tartfleet_sim::github::{GitHub, JobId, JobSpec, Scope, Settings};

use crate::rig::Node;

/// Starts one, and has the controller get each JIT config from it.
pub fn start(node: &Node) -> Arc<GitHub> {
    let github = Arc::new(node.runtime.block_on(GitHub::start(Settings::default())).unwrap());
    let registrar = github.clone();
    node.controller.state.lock().on_grant = Some(Box::new(move |runner| {
        let scope = Scope::Repository("acme/app".into());
        registrar.register(scope, runner.as_str(), &["macos"]).unwrap().encoded
    }));
    github
}

/// A job that those runners can take.
pub fn queue_job(github: &GitHub) -> JobId {
    github.queue(JobSpec::new(["macos"]).repository("acme/app"))
}
