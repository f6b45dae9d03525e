//! The control plane and its nodes in memory, with no I/O and no clock of their own. The core's
//! scenarios, the scaler's tests, the replay and the seeded simulation all run on it. Each of those
//! adds its own GitHub, AWS and faults.
//!
//! - `driver`: the controller's loop, with the scheduler's cache behind it.
//! - `store`: the stored records.
//! - `mac`: a node that follows its assignments by the same rules as `tarter`.
//! - `build`: builders for jobs and image reports.
//! - `test_cluster`: all of these put together, for tests.

pub mod build;
mod driver;
mod mac;
mod store;
mod test_cluster;

pub use driver::{Driver, Entry};
pub use mac::{Mac, Task, Vm};
pub use store::MemoryStore;
pub use test_cluster::{TestCluster, script};
