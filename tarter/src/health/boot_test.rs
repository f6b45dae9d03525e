//! One try at booting test VMs, from their clones to their deletion.

use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tartfleet_model::base::{ClusterId, ImageRef, brief};
use tokio::time::timeout;

use crate::{
    agent::Agent,
    caches::layout::Layout,
    guest::{Booting, Boots},
    isolation::Isolation,
    survey::running_macos_vms,
    tart::{self, Access, Machine, Tart, TestVm},
};

const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// What test VMs need to know of their host.
pub struct Conditions<'a> {
    pub boots: &'a Boots,
    pub isolation: Isolation,
    pub is_ec2: bool,
    /// Whether no other VM is running, so that they can have their image's cores.
    pub is_idle: bool,
    /// The time limit for the whole of their start.
    pub limit: Duration,
}

/// End it with [`BootTest::clear`]. Otherwise its VMs stay until the next survey finds them.
pub struct BootTest<'a> {
    tart: &'a Tart,
    vms: Vec<(TestVm, Option<Machine>)>,
    /// Where the VMs have their shares for a cache, if they do.
    pub caches: Option<Layout>,
}

impl<'a> BootTest<'a> {
    pub fn new(tart: &'a Tart, cluster: &ClusterId, count: u32) -> Self {
        Self::of(tart, (0..count).map(|_| TestVm::new(cluster)))
    }

    pub fn of(tart: &'a Tart, vms: impl IntoIterator<Item = TestVm>) -> Self {
        Self { tart, vms: vms.into_iter().map(|vm| (vm, None)).collect(), caches: None }
    }

    pub fn vms(&self) -> impl Iterator<Item = &TestVm> {
        self.vms.iter().map(|(vm, _)| vm)
    }

    /// Waits until every guest answers and has a network, and returns how many macOS VMs the host
    /// was then running. Safe to cancel.
    pub async fn boot(
        &mut self,
        image: &ImageRef,
        conditions: &Conditions<'_>,
    ) -> Result<u32, String> {
        let (tart, limit, last_error) = (self.tart, conditions.limit, Mutex::new(String::new()));
        let boot = async {
            let boots = self.vms.iter_mut().map(|(vm, power)| {
                let share = self.caches.as_ref().map(|layout| layout.share(vm));
                let access = Access::usual(conditions.isolation).with_cache_share(share);
                boot(tart, image, vm, access, power, conditions, &last_error)
            });
            try_join_all(boots).await?;
            let Ok(listing) = tart.list().await else { return Ok(0) };
            Ok(running_macos_vms(tart, &listing, |_| true).await.len().try_into().unwrap_or(0))
        };
        let late = |_| Err(format!("not started within {}{}", brief(limit), last_error.lock()));
        timeout(limit, boot).await.unwrap_or_else(late).map_err(|error| format!("{image}: {error}"))
    }

    /// Succeeds once all its VMs are seen to be gone.
    pub async fn clear(&mut self) -> Result<(), tart::Error> {
        for (vm, power) in &mut self.vms {
            self.tart.power_off(vm).await;
            // Tart cannot see a `tart run` that has only just begun.
            if let Some(mut machine) = power.take() {
                machine.kill();
                timeout(TIME_TO_DIE, machine.ended()).await.ok();
            }
        }
        try_join_all(self.vms.iter().map(|(vm, _)| self.tart.delete(vm))).await.map(drop)
    }
}

async fn boot(
    tart: &Tart,
    image: &ImageRef,
    vm: &TestVm,
    access: Access,
    power: &mut Option<Machine>,
    conditions: &Conditions<'_>,
    last_error: &Mutex<String>,
) -> Result<(), String> {
    let failed = |doing| move |error| format!("{doing}: {error}");
    tracing::info!(%vm, %image, "booting a test VM");
    tart.clone_vm(image.as_str(), vm).await.map_err(failed("cloning the image"))?;
    tart.shrink(vm, conditions.is_idle).await.map_err(failed("setting its CPU and memory"))?;
    let log = tempfile::NamedTempFile::new().map_err(|error| format!("making its log: {error}"))?;
    let machine = tart.run(vm, &access, log.path());
    let machine = power.insert(machine.map_err(failed("powering it on"))?);
    let booting = Booting {
        tart,
        vm,
        image,
        agent: Agent::default(),
        tart_log: log.path(),
        linger: Duration::ZERO,
    };
    tokio::select! {
        online = come_online(booting, conditions, last_error) => online,
        () = machine.ended() => {
            let words = tart::last_words(log.path());
            Err(words.unwrap_or_else(|| tart::WORDLESS.into()))
        }
    }
}

/// Waits for the guest and its network. `last_error` is kept up to date with what to say if time
/// runs out.
async fn come_online(
    booting: Booting<'_, TestVm>,
    conditions: &Conditions<'_>,
    last_error: &Mutex<String>,
) -> Result<(), String> {
    let (answer, network) = ("waiting for the guest to answer", "waiting for the guest's network");
    *last_error.lock() = format!(", {answer}");
    let record_error = |error: &tart::Error| *last_error.lock() = format!(", {answer}: {error}");
    let session = conditions.boots.first_answer(booting, conditions.is_ec2, record_error).await;
    let mut session = session.map_err(|error| format!("{answer}: {error}"))?;
    *last_error.lock() = format!(", {network}");
    let online =
        session.await_network(None, |lack| *last_error.lock() = format!(", {network}: {lack}"));
    online.await.map_err(|error| format!("{network}: {error}"))
}
