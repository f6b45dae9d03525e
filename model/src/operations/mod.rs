//! What people do to nodes from the centre.
//!
//! - `cordon`: who took a node out of service, and why.
//! - `labels`: changes to a node's labels, and which of them take an admin.
//! - `maintenance`: what `tartfleet maintain` and the controller tell each other.

mod cordon;
mod labels;
mod maintenance;

pub use cordon::{Cordon, OrderNote};
pub use labels::{LabelChange, label_needs_admin};
pub use maintenance::{
    CommandEnd, MaintenanceLimits, MaintenanceProgress, MaintenanceStage, MaintenanceStep,
};
