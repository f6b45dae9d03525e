//! The folder of secret files. Each is read when it is needed, so a rotated one just works.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tartfleet_model::SecretFile;

#[derive(Clone, Debug)]
pub struct Secrets(PathBuf);

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot read the secret {}: {why}", path.display())]
pub struct SecretError {
    path: PathBuf,
    why: String,
}

impl Secrets {
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// Without the line ending and byte order mark that editors add.
    pub fn read(&self, file: &SecretFile) -> Result<String, SecretError> {
        let path = self.0.join(file.as_str());
        let why = match fs::read_to_string(&path) {
            Ok(text) => match text.trim_start_matches('\u{feff}').trim() {
                "" => "the file is empty".into(),
                secret => return Ok(secret.into()),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                "there is no such file; create it".into()
            }
            Err(error) => error.to_string(),
        };
        Err(SecretError { path, why })
    }
}
