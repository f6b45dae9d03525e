//! Where Tart and the programs that it calls are. Links are not followed, as Homebrew's lead to
//! folders that go with each upgrade.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf, absolute},
};

use super::Tart;

impl Tart {
    /// `None` if it is not installed.
    pub fn program(&self) -> Option<PathBuf> {
        find(&self.program, &self.path)
    }

    /// Finds a program beside Tart, or on the `PATH` that Tart is given.
    pub fn helper(&self, name: &str) -> Option<PathBuf> {
        let beside = self.program()?.with_file_name(name);
        if beside.is_file() { Some(beside) } else { find(name.as_ref(), &self.path) }
    }
}

/// The full path of `program`. A bare name is looked for in the folders of `path`.
pub(super) fn find(program: &Path, path: &OsStr) -> Option<PathBuf> {
    let found = match program.components().count() {
        1 => {
            env::split_paths(path).map(|folder| folder.join(program)).find(|path| path.is_file())?
        }
        _ => program.into(),
    };
    absolute(found).ok().filter(|program| program.is_file())
}
