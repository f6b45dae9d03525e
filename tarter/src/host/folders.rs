//! Which of the host's folders may be offered to guests, who run anyone's code.

use std::path::{Path, PathBuf};

use anyhow::bail;
use tartfleet_model::base::HostPath;

/// Where a user's credentials are kept, under their home folder.
const CREDENTIALS: [&str; 9] = [
    ".aws",
    ".config",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".ssh",
    "Library/Keychains",
];
/// macOS shows every user's files here too, by links that no path resolves.
const DATA_VOLUME: &str = "/system/volumes/data";

/// The folders and files with the credentials of the user and of the system.
pub fn credentials() -> impl Iterator<Item = PathBuf> {
    let users =
        std::env::home_dir().into_iter().flat_map(|home| CREDENTIALS.map(|name| home.join(name)));
    users.chain(["/Library/Keychains".into()])
}

/// Fails if any of the `shared` folders holds `private` or lies within it.
pub fn keep_from_guests(private: &Path, shared: &[HostPath]) -> anyhow::Result<()> {
    let overlaps =
        |folder: &&HostPath| overlap(&resolve(folder.as_str().as_ref()), &resolve(private));
    match shared.iter().find(overlaps) {
        None => Ok(()),
        Some(folder) => bail!(
            "--share-folder {folder} would let jobs read from {}; share a folder of its own",
            private.display()
        ),
    }
}

/// Follows links as far as the path exists, and makes it lower case, as a Mac's disk ignores case.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    let real = path.ancestors().find_map(real).unwrap_or_else(|| path.clone());
    real.to_string_lossy().to_lowercase().into()
}

fn overlap(a: &Path, b: &Path) -> bool {
    let on_data_volume =
        |path: &Path| Path::new(DATA_VOLUME).join(path.strip_prefix("/").unwrap_or(path));
    let nested = |a: &Path, b: &Path| a.starts_with(b) || b.starts_with(a);
    nested(a, b) || nested(&on_data_volume(a), b) || nested(a, &on_data_volume(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_folder_neither_holds_a_private_one_nor_lies_in_it() {
        for (shared, allowed) in [
            ("/Users/ci/cache", true),
            ("/Users/ci/.tartfleet-cache", true),
            ("/Users/ci", false),
            ("/users/CI/.tartfleet", false),
            ("/Users/ci/.tartfleet/node", false),
            ("/System/Volumes/Data/Users", false),
            ("/System", false),
        ] {
            let verdict =
                keep_from_guests("/Users/ci/.tartfleet".as_ref(), &[shared.parse().unwrap()]);
            assert_eq!(verdict.is_ok(), allowed, "{shared}");
        }
    }
}
