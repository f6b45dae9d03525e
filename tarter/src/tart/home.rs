//! Reads Tart's home folder, for the times when Tart itself cannot say what is in it.
//!
//! `tart list` and `tart get` also measure each disk, and give no answer at all if that fails for
//! one VM or image. Names and states need only the folders and their locks. Whatever cannot be read
//! here is an error, and is never taken to be absent.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use tartfleet_model::base::ImageRef;

use super::{
    listing::{Details, Row, State},
    machine,
};

const IMAGES: &str = "cache/OCIs";
/// How Tart writes the colon before a registry's port in the name of a folder.
const COLON: &str = "%3A";

/// The part of a VM's `config.json` that we need.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    /// Tart takes a VM without this key for macOS.
    os: Option<String>,
    cpu_count: u32,
    memory_size: u64,
}

/// Every VM and cached image, under the names that `tart list` gives them.
pub fn list(home: &Path) -> io::Result<Vec<Row>> {
    check_is_home(home)?;
    let mut rows = Vec::new();
    for folder in subfolders(&home.join("vms"))? {
        if let Some(state) = state(&folder)? {
            rows.push(Row { name: file_name(&folder), state });
        }
    }
    let images = home.join(IMAGES);
    let mut unvisited = subfolders(&images)?;
    while let Some(folder) = unvisited.pop() {
        // A digest is a folder, and a tag is a link to one.
        let is_tag = folder.is_symlink();
        if is_whole(&folder)? {
            let repository = folder.parent().and_then(|path| path.strip_prefix(&images).ok());
            let repository = repository.unwrap_or(&folder).to_string_lossy().replace(COLON, ":");
            let name =
                format!("{repository}{}{}", if is_tag { ':' } else { '@' }, file_name(&folder));
            rows.push(Row { name, state: State::Stopped });
        } else if !is_tag {
            unvisited.extend(subfolders(&folder)?);
        }
    }
    Ok(rows)
}

/// `None` if there is no such VM.
pub fn get(home: &Path, vm: &str) -> io::Result<Option<Details>> {
    check_is_home(home)?;
    let folder = home.join("vms").join(vm);
    let Some(state) = state(&folder)? else { return Ok(None) };
    let config: Config = match serde_json::from_slice(&fs::read(folder.join("config.json"))?) {
        // Only a running VM takes cores and memory, and a damaged one must still be deleted.
        Err(_) if state != State::Running => Config::default(),
        config => config?,
    };
    Ok(Some(Details {
        state,
        os: config.os.unwrap_or_else(|| "darwin".into()),
        cpu: config.cpu_count,
        memory_mib: (config.memory_size >> 20).try_into().unwrap_or(u32::MAX),
    }))
}

/// Whether the image is here, but will be deleted as soon as no tag leads to it.
pub fn is_unmarked(home: &Path, digest: &ImageRef) -> io::Result<bool> {
    let Some((repository, hash)) = digest.as_str().split_once('@') else { return Ok(false) };
    let folder = home.join(IMAGES).join(repository.replace(':', COLON)).join(hash);
    Ok(is_whole(&folder)? && !folder.join(".explicitly-pulled").try_exists()?)
}

/// Tart makes `tmp` whenever it runs. Without it, this is some other folder or a missing volume.
fn check_is_home(home: &Path) -> io::Result<()> {
    fs::metadata(home.join("tmp")).map(drop)
}

fn state(folder: &Path) -> io::Result<Option<State>> {
    if !is_whole(folder)? {
        return Ok(None);
    }
    Ok(Some(match machine::is_locked(folder) {
        Ok(true) => State::Running,
        Ok(false) if folder.join("state.vzvmsave").try_exists()? => State::Suspended,
        Ok(false) => State::Stopped,
        // It was deleted just now.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
    }))
}

/// A stacked disk has a manifest in place of `disk.img`.
fn is_whole(folder: &Path) -> io::Result<bool> {
    let has = |file| folder.join(file).try_exists();
    Ok(has("config.json")? && has("nvram.bin")? && (has("disk.img")? || has("manifest.json")?))
}

/// Links are included. Tart makes its folders only when it first needs them.
fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| !path.is_file()).collect())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
