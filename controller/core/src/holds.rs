//! Holds, from an operator's asking to the deletion of a failed job's VM.
//!
//! A node deletes a VM the moment that its runner exits, so it is told beforehand which ones a hold
//! might want. If such a job fails, the node keeps the VM and says so. Its runner then ends like any
//! other, and one hold gets the VM. The node lets go of whatever it is no longer told to keep.

use std::time::Duration;

use tartfleet_model::{
    EventKind, HeldVm, Hold, HoldId, HoldOrder, Node, NodeName, Order, PoolName, Repository,
    Runner, RunnerName, Time, VmReport, time::brief,
};

use crate::{Cluster, pools::EVENT_LAG};

const MAX_HOLDS: u32 = 20;
const TIME_IS_UP: &str = "its time is up";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HoldError {
    #[error("say whose job to wait for, with --repo, --pool or both")]
    NoSubject,
    #[error("a VM may be held for {} at most; give a shorter --for", brief(Hold::LONGEST))]
    TooLong,
    #[error("there is no pool called {0}; `tartfleet get pools` lists them")]
    UnknownPool(PoolName),
    #[error("no job of {0} can run here; check its name against the github block's url")]
    NotServed(String),
    #[error(
        "this fleet may have {0} at a time, so that jobs keep half of the slots in service; see `tartfleet get holds`, and end one with `tartfleet unhold`"
    )]
    TooMany(String),
}

impl Cluster {
    /// Renews `by`'s hold on the same jobs if that is still waiting, so it is safe to repeat.
    pub fn hold(
        &mut self,
        by: &NodeName,
        pool: Option<PoolName>,
        repository: Option<Repository>,
        length: Duration,
        now: Time,
    ) -> Result<Hold, HoldError> {
        self.check_subject(pool.as_ref(), repository.as_ref())?;
        if length > Hold::LONGEST {
            return Err(HoldError::TooLong);
        }
        let is_same = |it: &&Hold| (&it.by, &it.pool, &it.repository) == (by, &pool, &repository);
        let renewed = self.waiting_holds().find(is_same).map(|it| it.id.clone());
        let in_service = self.nodes().filter(Node::is_schedulable);
        let slots: u32 = in_service.map(|node| node.capacity.slots).sum();
        let most = (slots / 2).clamp(1, MAX_HOLDS);
        if renewed.is_none() && self.holds.len() >= most as usize {
            let holds = if most == 1 { "one hold".into() } else { format!("{most} holds") };
            return Err(HoldError::TooMany(holds));
        }
        let id = renewed.unwrap_or_else(|| HoldId::new(self.rng.u32(..)));
        let (by, expires) = (by.clone(), now + Hold::PATIENCE);
        let hold = Hold { id: id.clone(), pool, repository, length, by, expires, vm: None };
        self.holds.put(id, hold.clone());
        self.touch_working_nodes();
        Ok(hold)
    }

    fn check_subject(
        &self,
        pool: Option<&PoolName>,
        repository: Option<&Repository>,
    ) -> Result<(), HoldError> {
        if let Some(pool) = pool.filter(|name| self.fleet.pool(name).is_none()) {
            return Err(HoldError::UnknownPool(pool.clone()));
        }
        let Some(repository) = repository else {
            return pool.map(drop).ok_or(HoldError::NoSubject);
        };
        let is_served = self.fleet.pools_with_github().any(|(it, github)| {
            pool.is_none_or(|pool| *pool == it.name) && github.url.covers(repository.as_str(), None)
        });
        is_served.then_some(()).ok_or(HoldError::NotServed(Hold::subject(pool, Some(repository))))
    }

    /// `None` if there is no such hold.
    pub fn unhold(&mut self, id: &HoldId, why: &str, now: Time) -> Option<Hold> {
        let hold = self.holds.remove(id)?;
        self.note(EventKind::Unheld, id, why, now);
        self.touched_nodes.extend(hold.vm.as_ref().map(|vm| vm.node.clone()));
        self.touch_working_nodes();
        Some(hold)
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.values()
    }

    /// The hold that has a runner's VM.
    pub fn hold_on(&self, runner: &RunnerName) -> Option<&Hold> {
        self.holds().find(|hold| hold.vm.as_ref().is_some_and(|vm| vm.runner == *runner))
    }

    pub fn hold_in_run(&self, repository: &str, run: u64) -> Option<&Hold> {
        self.holds().find(|hold| {
            let job = hold.vm.as_ref().and_then(|vm| self.find_job(vm.job.as_ref()?));
            job.is_some_and(|job| {
                job.run_id == run && job.repository.eq_ignore_ascii_case(repository)
            })
        })
    }

    pub(crate) fn held_on<'a>(
        &'a self,
        node: &'a NodeName,
    ) -> impl Iterator<Item = (&'a Hold, &'a HeldVm)> {
        let held = self.holds().filter_map(|hold| Some((hold, hold.vm.as_ref()?)));
        held.filter(move |(_, vm)| vm.node == *node)
    }

    /// The VMs that a node is to keep if their jobs fail, or have failed.
    pub(crate) fn hold_orders(&self, node: &NodeName) -> Vec<HoldOrder> {
        let offered = self.offered.keys().filter_map(|name| self.runner(name));
        let wanted = (self.runners_on(node).filter(|runner| runner.order != Order::Warm))
            .chain(offered.filter(|runner| runner.node.as_ref() == Some(node)))
            .filter(|runner| self.may_be_wanted(runner))
            .map(|runner| (&runner.name, None));
        let held = self.held_on(node).map(|(hold, vm)| (&vm.runner, Some(hold.expires)));
        wanted.chain(held).map(|(name, until)| HoldOrder { runner: name.clone(), until }).collect()
    }

    /// Offers the VMs that a node has newly `reported` as held. Their runners have ended, perhaps
    /// long ago, with a node that was lost.
    pub(crate) fn offer_to_holds(&mut self, node: &NodeName, reported: &[VmReport], now: Time) {
        for VmReport { name, .. } in reported.iter().filter(|vm| vm.held) {
            let earlier = self.presence.get(node).and_then(|it| it.status.as_ref());
            let is_news = earlier.is_none_or(|it| !is_held(&it.vms, name));
            let is_free =
                |it: &Runner| it.node.as_ref() == Some(node) && it.timeline.held.is_none();
            if is_news && self.runner(name).is_some_and(is_free) {
                self.offered.insert(name.clone(), now);
                self.plan_holds(now);
            }
        }
    }

    /// Ends a node's holds, but for those whose VMs it has `reported` as held.
    pub(crate) fn unhold_on(
        &mut self,
        node: &NodeName,
        reported: &[VmReport],
        why: &str,
        now: Time,
    ) {
        let gone = self.held_on(node).filter(|(_, vm)| !is_held(reported, &vm.runner));
        for (id, expires) in Vec::from_iter(gone.map(|(hold, _)| (hold.id.clone(), hold.expires))) {
            self.unhold(&id, if expires <= now { TIME_IS_UP } else { why }, now);
        }
    }

    pub(crate) fn plan_holds(&mut self, now: Time) {
        for mut hold in Vec::from_iter(self.holds().cloned()) {
            if self.has_passed(hold.expires, now) {
                let why = if hold.vm.is_some() { TIME_IS_UP } else { "no job failed in time" };
                self.unhold(&hold.id, why, now);
            } else if hold.vm.is_none()
                && hold.pool.as_ref().is_some_and(|it| self.fleet.pool(it).is_none())
            {
                self.unhold(&hold.id, "its pool was removed", now);
            } else if let Some(vm) = hold.vm.as_mut().filter(|vm| vm.job.is_none()) {
                vm.job = self.runner(&vm.runner).and_then(|runner| runner.job.clone());
                self.holds.put(hold.id.clone(), hold);
            }
        }
        for (name, since) in std::mem::take(&mut self.offered) {
            let Some(runner) = self.runner(&name).cloned() else { continue };
            let is_undecided = self.waiting_holds().any(|it| self.wants(it, &runner).is_none());
            if is_undecided && now.since(since) < EVENT_LAG {
                self.offered.insert(name, since);
                continue;
            }
            // The narrowest goes first, as the others have more chances, and then the oldest.
            let takers = self.waiting_holds().filter(|it| self.wants(it, &runner) == Some(true));
            let taker =
                takers.min_by_key(|it| (it.repository.is_none(), it.pool.is_none(), it.expires));
            if let Some(hold) = taker.cloned() {
                self.give(hold, &runner, now);
            }
            self.touched_nodes.extend(runner.node);
        }
    }

    fn give(&mut self, hold: Hold, runner: &Runner, now: Time) {
        let Some(node) = runner.node.clone() else { return };
        let detail = format!("{} is kept on {node} for {}", runner.name, brief(hold.length));
        self.note(EventKind::Held, &hold.id, &detail, now);
        let vm = Some(HeldVm { runner: runner.name.clone(), node, job: runner.job.clone() });
        self.holds.put(hold.id.clone(), Hold { vm, expires: now + hold.length, ..hold });
        if let Some(mut past) = self.history.take_runner(&runner.name) {
            past.timeline.held = Some(now);
            self.history.push_runner(past);
        }
        self.touch_working_nodes();
    }

    fn waiting_holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds().filter(|hold| hold.vm.is_none())
    }

    fn may_be_wanted(&self, runner: &Runner) -> bool {
        self.waiting_holds().any(|hold| self.wants(hold, runner) != Some(false))
    }

    /// `None` if that depends on the runner's job, which GitHub has yet to name.
    fn wants(&self, hold: &Hold, runner: &Runner) -> Option<bool> {
        if runner.order == Order::Stop || hold.pool.as_ref().is_some_and(|it| *it != runner.pool) {
            return Some(false);
        }
        let Some(repository) = &hold.repository else { return Some(true) };
        Some(
            self.find_job(runner.job.as_ref()?)?
                .repository
                .eq_ignore_ascii_case(repository.as_str()),
        )
    }

    fn touch_working_nodes(&mut self) {
        self.touched_nodes.extend(self.runners.values().filter_map(|runner| runner.node.clone()));
    }
}

fn is_held(reported: &[VmReport], runner: &RunnerName) -> bool {
    reported.iter().any(|vm| vm.name == *runner && vm.held)
}
