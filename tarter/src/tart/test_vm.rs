//! The commands for a test VM, which has no runner and belongs to no pool.

use std::fmt;

use tartfleet_model::base::{ClusterId, RunnerName};

use super::{Error, Tart};

/// The name of a VM that is provably this cluster's, and so may be stopped and deleted.
pub trait OurVm: Sync {
    fn as_str(&self) -> &str;
}

impl OurVm for RunnerName {
    fn as_str(&self) -> &str {
        self.as_str()
    }
}

/// As in `tf-1a2b3c4d-test-89abcdef`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestVm(String);

impl TestVm {
    pub fn new(cluster: &ClusterId) -> Self {
        Self::numbered(cluster, fastrand::u32(..))
    }

    /// `None` unless `name` is that of a test VM of this cluster.
    pub fn recognise(cluster: &ClusterId, name: &str) -> Option<Self> {
        let number = u32::from_str_radix(name.rsplit('-').next()?, 16).ok()?;
        Some(Self::numbered(cluster, number)).filter(|vm| vm.0 == name)
    }

    fn numbered(cluster: &ClusterId, number: u32) -> Self {
        Self(format!("tf-{cluster}-test-{number:08x}"))
    }
}

impl OurVm for TestVm {
    fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TestVm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Tart {
    /// Gives a test VM a new MAC address and the least memory that macOS allows. Unless
    /// `keep_cores`, it also gets the fewest cores. Guests have been seen to freeze on so few, so
    /// that is only done beside a job.
    pub async fn shrink(&self, vm: &TestVm, keep_cores: bool) -> Result<(), Error> {
        let cores = if keep_cores { &[][..] } else { &["--cpu", "2"] };
        let args = [&[&vm.0, "--memory", "4096", "--random-mac"], cores].concat();
        match self.call("set", &args).await {
            Err(error) if error.says("at minimum") => {
                self.call("set", &[&vm.0, "--random-mac"]).await
            }
            set => set,
        }
        .map(drop)
    }
}
