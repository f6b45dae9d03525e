//! Deletes whatever a guest has left in a folder. It follows no link and opens no file.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// Deletes as much as it can, and returns the first error. Nothing else may be changing `top`.
///
/// Each folder is first moved up to `top`, so that no depth can exhaust the stack, the open files or
/// the length of a path.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    match top.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if metadata.is_dir() => unlock(top)?,
        _ => return fs::remove_file(top),
    }
    let (mut folders, mut result) = (vec![top.to_owned()], Ok(()));
    while let Some(folder) = folders.pop() {
        let mut take = |entry: fs::DirEntry| {
            if !entry.file_type()?.is_dir() {
                return fs::remove_file(entry.path());
            }
            unlock(&entry.path())?;
            let mut path = entry.path();
            if folder != top {
                path = top.join(format!("{:032x}", fastrand::u128(..)));
                fs::rename(entry.path(), &path)?;
            }
            folders.push(path);
            Ok(())
        };
        let emptied = fs::read_dir(&folder).and_then(|entries| {
            let mut emptied = Ok(());
            for entry in entries {
                emptied = emptied.and(take(entry?));
            }
            emptied
        });
        let removed =
            emptied.and_then(|()| if folder == top { Ok(()) } else { fs::remove_dir(&folder) });
        result = result.and(removed);
    }
    result.and_then(|()| fs::remove_dir(top))
}

fn unlock(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}
