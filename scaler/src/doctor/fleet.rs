//! The node groups to examine, from a file.

use std::{fs, io, path::Path};

use anyhow::Context;
use tartfleet_model::fleet::{Fleet, NodeGroup};

/// `-` is standard input.
pub fn groups_in_file(path: &Path) -> anyhow::Result<Vec<NodeGroup>> {
    let yaml = if path == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(path) };
    let yaml = yaml.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Fleet::parse(&yaml).with_context(|| path.display().to_string())?.node_groups)
}
