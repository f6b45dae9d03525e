//! The commands that only make sense for GitHub.
//!
//! - `init/`: writes a first `fleet.yaml`, and can set up a GitHub App for it.
//! - `import`: reads past jobs from GitHub's API into a trace.
//! - `recreate`: replaces a pool's scale set.

pub mod import;
pub mod init;
pub mod recreate;
