//! What happened in a replay, and the two files that say so.

use std::{fmt::Write, fs, io, path::Path, time::Duration};

use tartfleet_model::base::{GroupName, HostId, Money, Period, Time};
use tartfleet_model::host::MINIMUM_RENTAL;

use crate::CacheScore;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Oldest first.
    pub hosts: Vec<Rental>,
    /// In the order of the trace. `None` for a job that waited until GitHub cancelled it.
    pub jobs: Vec<Option<Run>>,
    /// `None` unless the replay had caches.
    pub caches: Option<CacheScore>,
}

/// One allocation of a host, or an owned Mac, which is there throughout.
#[derive(Clone, Debug, PartialEq)]
pub struct Rental {
    pub id: HostId,
    /// `None` for an owned Mac.
    pub group: Option<GroupName>,
    pub price_per_hour: Money,
    pub allocated: Time,
    /// `None` if it is still rented.
    pub terminated: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub host: HostId,
    pub vm_started: Time,
    pub started: Time,
    pub wait: Duration,
}

impl Rental {
    /// `None` if it is still rented.
    pub fn billed_until(&self) -> Option<Time> {
        self.terminated.map(|at| at.max(self.allocated + MINIMUM_RENTAL))
    }

    pub fn billed_in(&self, period: Period) -> Duration {
        period.overlap(Period {
            since: self.allocated,
            until: self.billed_until().unwrap_or(Time::MAX),
        })
    }
}

/// What the hosts cost in a period, without the owned Macs.
pub fn rent_in(hosts: &[Rental], period: Period) -> Money {
    let rented = hosts.iter().filter(|host| host.group.is_some());
    rented.map(|host| host.price_per_hour.over(host.billed_in(period))).sum()
}

impl History {
    /// The most hosts that a node group had at once.
    pub fn most_hosts_in(&self, group: &GroupName) -> u32 {
        let hosts = self.hosts.iter().filter(|host| host.group.as_ref() == Some(group));
        let changes = hosts
            .flat_map(|host| [(host.allocated, 1), (host.billed_until().unwrap_or(Time::MAX), -1)]);
        let mut changes = Vec::from_iter(changes);
        changes.sort_unstable();
        let counts = changes.into_iter().scan(0_u32, |hosts, (_, change)| {
            *hosts = hosts.saturating_add_signed(change);
            Some(*hosts)
        });
        counts.max().unwrap_or_default()
    }

    pub fn rented(&self) -> impl Iterator<Item = &Rental> {
        self.hosts.iter().filter(|host| host.group.is_some())
    }

    pub fn rent_in(&self, period: Period) -> Money {
        rent_in(&self.hosts, period)
    }

    /// Writes `hosts.csv` and `jobs.csv`. Every field is a number, a time or an id of our making.
    pub fn write_csv(&self, folder: &Path) -> io::Result<()> {
        let mut hosts = String::from("host,allocated_at,terminated_at\n");
        for Rental { id, allocated, terminated, .. } in &self.hosts {
            let terminated = terminated.map(|at| at.to_string()).unwrap_or_default();
            writeln!(hosts, "{id},{allocated},{terminated}").map_err(io::Error::other)?;
        }
        let mut jobs = String::from("row,host,vm_started_at,started_at\n");
        for (row, run) in (1..).zip(&self.jobs) {
            match run {
                Some(run) => {
                    writeln!(jobs, "{row},{},{},{}", run.host, run.vm_started, run.started)
                }
                None => writeln!(jobs, "{row},,,"),
            }
            .map_err(io::Error::other)?;
        }
        fs::create_dir_all(folder)?;
        fs::write(folder.join("hosts.csv"), hosts)?;
        fs::write(folder.join("jobs.csv"), jobs)
    }
}
