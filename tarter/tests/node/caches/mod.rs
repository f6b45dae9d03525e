//! Build caches. This file has the ways to grant one and to run a job with it.
//!
//! - `jobs`, `paths`: the usual life of a cache, and what a job finds in its guest.
//! - `troubles`, `hostile`, `restarts`: faults, jobs that attack the host, and a tarter that is killed.
//! - `room`, `transfers`: the volume and its limits, and the bucket.

mod hostile;
mod jobs;
mod paths;
mod restarts;
mod room;
mod transfers;
mod troubles;

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use tartfleet_model::cache::*;
use tartfleet_sim::mac::TART_2_41;

use crate::rig::*;

const RUN: u64 = 7;
const FILE: &str = "~/.gradle/caches/file";
/// Sets `$share` to the guest's share.
const FIND_SHARE: &str =
    r#"share=$(mount | sed -n 's/.* on \(.*\) (AppleVirtIOFS.*/\1/p')/tartfleet+cache"#;

fn app() -> CacheId {
    CacheId::new(1)
}

fn hook(run_id: u64) -> String {
    format!(
        r#"GITHUB_RUN_ID={run_id} GITHUB_ENV=~/set_env RUNNER_TOOL_CACHE=~/tools bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED" || echo the hook failed"#
    )
}

/// A node whose runners have `cache: {}`. It is not running yet.
fn stopped_node() -> Node {
    let mut node = Node::new(TART_2_41);
    node.spec.cache = Some(CacheSettings::default());
    node
}

fn node() -> Node {
    let mut node = stopped_node();
    node.run("");
    node
}

/// A running node with a master of [`app`], in which [`FILE`] says "first".
fn warm_node() -> Node {
    let node = node();
    node.write(&app(), &format!("echo first >{FILE}"));
    node
}

impl Node {
    fn caches(&self) -> CacheStatus {
        *self.status().caches.unwrap()
    }

    fn assign_caches(&self, change: impl FnOnce(&mut CacheAssignment)) {
        self.controller.assignment.send_modify(|assignment| change(&mut assignment.caches));
    }

    fn grant(&self, runner: &RunnerName, trust: Trust, cache: &CacheId) {
        let cache = (trust != Trust::None).then(|| cache.clone());
        let size = self.spec.cache.as_ref().unwrap().size;
        let grant = CacheGrant { run_id: RUN, trust, cache, size, why: "the test says so".into() };
        self.assign_caches(|caches| {
            caches.orders.retain(|order| order.runner != *runner);
            caches.orders.push(CacheOrder { runner: runner.clone(), grant, passed: None });
        });
    }

    fn change_order(&self, runner: &RunnerName, change: impl Fn(&mut CacheOrder)) {
        self.assign_caches(|caches| {
            caches.orders.iter_mut().filter(|order| order.runner == *runner).for_each(change);
        });
    }

    /// Starts a job, and returns its runner and what its hook printed.
    fn job(&self, trust: Trust, cache: &CacheId) -> (RunnerName, String) {
        let runner = self.busy_runner();
        self.grant(&runner, trust, cache);
        let said = self.job_prints(&runner, &hook(RUN));
        (runner, said)
    }

    fn exit(&self, runner: &RunnerName) {
        self.tell(runner, "exit 0");
        assert_eq!(self.ends(runner, Reason::JobEnded), "");
    }

    #[track_caller]
    fn clone_report(
        &self,
        runner: &RunnerName,
        test: impl Fn(&CloneReport) -> bool,
    ) -> CloneReport {
        eventually("the clone is so reported", || {
            self.caches().clones.into_iter().find(|clone| clone.runner == *runner && test(clone))
        })
    }

    /// Gives the verdict on a job that has ended, and lets the node forget it once it has a fate.
    #[track_caller]
    fn judge(&self, runner: &RunnerName, passed: bool) -> CloneReport {
        self.change_order(runner, |order| order.passed = Some(passed));
        let report = self.clone_report(runner, |clone| clone.fate.is_some());
        self.assign_caches(|caches| caches.orders.retain(|order| order.runner != *runner));
        self.unassign(runner);
        report
    }

    #[track_caller]
    fn pass(&self, runner: &RunnerName) -> CloneReport {
        self.exit(runner);
        self.judge(runner, true)
    }

    /// Ends a job that passes, and checks that its clone is discarded for this reason.
    #[track_caller]
    fn assert_discards(&self, runner: &RunnerName, why: &str) {
        let report = self.pass(runner);
        assert_eq!(report.fate, Some(CloneFate::Discarded), "{report:?}");
        assert_says(&report.fate_detail, why);
    }

    /// Runs a writer's job to its promotion.
    #[track_caller]
    fn write(&self, cache: &CacheId, script: &str) {
        let (runner, _) = self.job(Trust::Write, cache);
        assert_eq!(self.job_prints(&runner, script), "");
        let report = self.pass(&runner);
        assert_eq!(report.fate, Some(CloneFate::Promoted), "{report:?}");
    }

    /// Checks what a new reader finds in [`FILE`], and that nothing is left over after it.
    #[track_caller]
    fn assert_cache_says(&self, text: &str) {
        let (runner, _) = self.job(Trust::Read, &app());
        assert_eq!(self.job_prints(&runner, &format!("cat {FILE}")).trim(), text);
        self.pass(&runner);
        self.assert_nothing_leaks();
    }

    fn masters(&self) -> Vec<CacheId> {
        self.caches().masters.into_iter().map(|master| master.cache).collect()
    }

    fn volume(&self) -> PathBuf {
        self.mac.system_path("/Volumes/tartfleet-caches")
    }

    fn on_volume(&self, folder: &str) -> Vec<PathBuf> {
        let cluster = self.controller.authority.fingerprint().cluster().to_string();
        let entries = fs::read_dir(self.volume().join(cluster).join(folder));
        entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    fn master_file(&self) -> PathBuf {
        let is_it = |path: &PathBuf| path.to_str().unwrap().contains(app().as_str());
        self.on_volume("images").into_iter().find(is_it).unwrap()
    }

    /// Waits until the volume has only the masters that are reported, and empty images.
    #[track_caller]
    fn assert_nothing_leaks(&self) {
        until("nothing is left over", || {
            let (caches, mut files) = (self.caches(), self.on_volume("images"));
            files.retain(|path| !path.to_str().unwrap().contains("/empty-"));
            let is_there = |master: &Master| {
                let mut own = files
                    .iter()
                    .filter(|path| path.to_str().unwrap().contains(master.cache.as_str()));
                own.any(|path| {
                    path.metadata()
                        .is_ok_and(|file| (file.len(), file.nlink()) == (master.size.0, 1))
                })
            };
            caches.clones.is_empty()
                && self.on_volume("shares").is_empty()
                && files.len() == caches.masters.len()
                && caches.masters.iter().all(is_there)
        });
    }
}
