//! What the scaler tells Prometheus.

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, opts};
use tartfleet_capacity::{Call, Reply};
use tartfleet_model::base::GroupName;
use tartfleet_model::host::{HostInventory, ScalingPlan};
use tartfleet_service::Probes;

#[derive(Clone)]
pub struct Metrics {
    pub(crate) active: IntGauge,
    hosts: IntGaugeVec,
    wanted: IntGaugeVec,
    surveys: IntCounterVec,
    calls: IntCounterVec,
}

impl Metrics {
    pub fn register(probes: &Probes) -> prometheus::Result<Self> {
        let gauge = |opts, labels| probes.register(IntGaugeVec::new(opts, labels));
        let counter = |opts, labels| probes.register(IntCounterVec::new(opts, labels));
        Ok(Self {
            active: probes
                .register(IntGauge::new("tartfleet_scaler_active", "1 on the active scaler"))?,
            hosts: gauge(
                opts!("tartfleet_scaler_hosts", "Hosts that are rented or ordered"),
                &["node_group", "state"],
            )?,
            wanted: gauge(
                opts!("tartfleet_scaler_hosts_wanted", "Hosts to hold on to"),
                &["node_group"],
            )?,
            surveys: counter(
                opts!("tartfleet_scaler_surveys_total", "Readings of AWS"),
                &["node_group", "result"],
            )?,
            calls: counter(
                opts!("tartfleet_scaler_calls_total", "Changes asked of AWS"),
                &["call", "result"],
            )?,
        })
    }

    pub(crate) fn show(&self, inventory: &HostInventory, plan: &ScalingPlan) {
        self.clear();
        for group in &inventory.groups {
            let (id, name) = (group.settings.id(), group.settings.name.as_str());
            for host in inventory.hosts.iter().filter(|host| host.group == id) {
                self.hosts.with_label_values(&[name, &host.state.to_string()]).inc();
            }
        }
        for group in &plan.groups {
            self.wanted.with_label_values(&[group.name.as_str()]).add(group.wanted.into());
        }
    }

    /// Only the active scaler has gauges, so that they can be summed over all.
    pub(crate) fn clear(&self) {
        self.hosts.reset();
        self.wanted.reset();
    }

    pub(crate) fn surveyed(&self, group: &GroupName, worked: bool) {
        self.surveys
            .with_label_values(&[group.as_str(), if worked { "done" } else { "failed" }])
            .inc();
    }

    pub(crate) fn called(&self, call: &Call, reply: &Reply) {
        let result = match reply {
            Reply::Done | Reply::Allocated(_) => "done",
            Reply::Refused(_) => "refused",
            Reply::Unknown(_) => "unknown",
        };
        self.calls.with_label_values(&[call.into(), result]).inc();
    }
}
