//! The task that boots test VMs when the findings call for them, and clears away those left over.
//!
//! Runners come first: a test ends as soon as one is starting, and that one waits for the slot.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tartfleet_model::base::ImageRef;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    boot_test::{BootTest, Conditions},
    findings::{Findings, HostFault, NodeState},
};
use crate::{Shared, publish, survey::Survey, tart::TestVm};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest wait between tests while the host refuses to start VMs. Such a test costs almost
/// nothing, and a fix should be noticed soon.
const SLOWEST_WHEN_REFUSED: Duration = Duration::from_secs(30);
/// The longest wait between tests that fail for an unknown reason. Each of those may take a DHCP
/// lease that lasts a day, and the addresses must not run out.
const SLOWEST_WHEN_UNEXPLAINED: Duration = Duration::from_mins(10);
const DELETE_AGAIN: Duration = Duration::from_secs(5);

pub struct Tester {
    pub shared: Arc<Shared>,
    pub node_state: watch::Receiver<NodeState>,
    pub survey: watch::Receiver<Survey>,
    pub findings: watch::Sender<Findings>,
    /// How many slots test VMs hold.
    pub slots: watch::Sender<u32>,
}

impl Tester {
    pub async fn keep_testing(mut self) {
        let (mut findings, mut leftovers) = (self.findings.subscribe(), Vec::new());
        let (mut wait, mut due) = (FIRST_RETRY, Instant::now());
        self.survey.mark_changed();
        loop {
            self.sweep(std::mem::take(&mut leftovers)).await;
            let now = self.node_state.borrow_and_update().clone();
            let wanted = findings.borrow_and_update().test_vms_wanted(&now);
            tokio::select! {
                biased;
                Ok(()) = self.survey.changed() => leftovers = self.survey.borrow().test_vms.clone(),
                Ok(()) = self.node_state.changed() => {}
                Ok(()) = findings.changed() => {}
                () = sleep_until(due), if wanted > 0 => {
                    wait = match self.test(&now).await {
                        Some(slowest) => (wait * 2).clamp(FIRST_RETRY, slowest),
                        None => Duration::ZERO,
                    };
                    due = Instant::now() + wait;
                    // A survey made during the test shows its VMs, which are not leftovers.
                    self.survey.mark_unchanged();
                }
                else => return,
            }
        }
    }

    /// Tries each image until one settles the matter. After a failure, returns the longest that
    /// the next test should be put off.
    async fn test(&mut self, asked: &NodeState) -> Option<Duration> {
        let mut unexplained = None;
        for image in &asked.images {
            match self.try_image(image).await? {
                Ok(running) => {
                    tracing::info!(%image, "a test VM has passed");
                    self.findings.send_modify(|findings| {
                        findings.booted(running);
                        findings.passed_test = asked.test_since.or(findings.passed_test);
                    });
                    return self.findings.borrow().leaked_slots.then_some(SLOWEST_WHEN_REFUSED);
                }
                Err(error) => {
                    tracing::warn!(error, "a test VM has failed");
                    if HostFault::shown_by(&error).is_some() {
                        self.findings.send_modify(|findings| findings.test_failed(error));
                        self.shared.recheck_host.notify_one();
                        return Some(SLOWEST_WHEN_REFUSED);
                    }
                    unexplained.get_or_insert(error);
                }
            }
        }
        let error = unexplained?;
        self.findings.send_modify(|findings| findings.test_failed(error));
        Some(SLOWEST_WHEN_UNEXPLAINED)
    }

    /// `None` if the test was called off.
    async fn try_image(&mut self, image: &ImageRef) -> Option<Result<u32, String>> {
        let shared = self.shared.clone();
        let isolation = shared.isolation.other_than(None).await;
        let turn = shared.test_vms.lock().await;
        let wanted = |now: &NodeState| match now.images.contains(image) {
            true => self.findings.borrow().test_vms_wanted(now),
            false => 0,
        };
        let count = Some(wanted(&self.node_state.borrow())).filter(|&count| count > 0)?;
        publish(&self.slots, count);
        let mut test = BootTest::new(&shared.tart, &shared.cluster, count);
        let conditions = Conditions {
            boots: &shared.boots,
            isolation,
            is_ec2: shared.is_ec2.load(Ordering::Relaxed),
            is_idle: self.node_state.borrow().taken == 0,
            limit: shared.options.start_timeout,
        };
        let result = tokio::select! {
            biased;
            _ = self.node_state.wait_for(|now| wanted(now) < count) => None,
            result = test.boot(image, &conditions) => Some(result),
        };
        let label = result
            .as_ref()
            .map_or("called_off", |result| result.as_ref().map_or("failed", |_| "ok"));
        shared.metrics.host.tests.with_label_values(&[label]).inc();
        self.clear(test, turn).await;
        result
    }

    async fn sweep(&self, leftovers: Vec<TestVm>) {
        if !leftovers.is_empty() {
            let turn = self.shared.test_vms.lock().await;
            let names = Vec::from_iter(leftovers.iter().map(crate::tart::OurVm::as_str));
            tracing::info!(leftovers = names.join(", "), "deleting leftover test VMs");
            publish(&self.slots, tartfleet_model::base::count(&leftovers));
            self.clear(BootTest::of(&self.shared.tart, leftovers), turn).await;
        }
    }

    /// Returns only once the VMs are gone. Runners are held up only by the first try at deleting
    /// them.
    async fn clear(&self, mut test: BootTest<'_>, turn: tokio::sync::MutexGuard<'_, ()>) {
        let mut cleared = test.clear().await;
        drop(turn);
        while let Err(error) = cleared {
            tracing::warn!(%error, "cannot delete a test VM yet");
            sleep(DELETE_AGAIN).await;
            cleared = test.clear().await;
        }
        publish(&self.slots, 0);
    }
}
