//! The data folder, and files in it that are private and never half written.

use std::{
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::Context;

#[derive(Clone, Debug, clap::Args)]
pub struct DataDir {
    /// The folder for credentials and state [default: ~/.tartfleet]
    #[arg(
        long,
        global = true,
        env = "TARTFLEET_DATA_DIR",
        value_name = "DIR",
        display_order = 100
    )]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(".tartfleet"));
        let path = self.data_dir.clone().or_else(default);
        Ok(std::path::absolute(path.context("there is no home folder; give --data-dir")?)?)
    }
}

/// Makes a folder, and any that lead to it, open to its owner alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a file open to its owner alone. After a crash it has the old contents or the new.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// What to tell the owner of a secret file that others can get at.
pub fn exposure(path: &Path) -> Option<String> {
    let is_open = path.metadata().ok()?.mode() & 0o077 != 0;
    is_open.then(|| format!("{0} is open to other users; run `chmod 600 {0}`", path.display()))
}
