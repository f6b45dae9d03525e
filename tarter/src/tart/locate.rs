//! Where Tart and the programs that it calls are. Links are not followed, as Homebrew's lead to
//! folders that go with each upgrade.

use std::{
    env,
    path::{Path, PathBuf, absolute},
};

use super::Tart;

impl Tart {
    /// `None` if it is not installed.
    pub fn program(&self) -> Option<PathBuf> {
        match self.program.components().count() {
            1 => self.on_path(&self.program),
            _ => absolute(&self.program).ok().filter(|program| program.is_file()),
        }
    }

    /// Beside Tart, or on the `PATH` that it is given.
    pub fn helper(&self, name: &str) -> Option<PathBuf> {
        let beside = self.program()?.with_file_name(name);
        if beside.is_file() { Some(beside) } else { self.on_path(name.as_ref()) }
    }

    fn on_path(&self, name: &Path) -> Option<PathBuf> {
        let mut places = env::split_paths(&self.path).map(|folder| folder.join(name));
        absolute(places.find(|place| place.is_file())?).ok()
    }
}
