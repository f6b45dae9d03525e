//! The folder of archives. A file gets its name only once it is whole and matches its checksum.

use std::{
    fs,
    io::{self, Read, Seek},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{self, SHA256};
use futures::{Stream, StreamExt};
use tartfleet_model::github::RunnerProgram;
use tartfleet_service::files::create_private_dir;
use tempfile::NamedTempFile;
use tokio::{fs::File, io::AsyncWriteExt, task::spawn_blocking};

/// The largest archive that is accepted, which is several times the size of a release.
const LARGEST_MIB: u64 = 512;

/// An archive whose checksum has just been verified. The file is open, so it stays readable even if
/// the cache deletes it.
pub struct Archive {
    pub program: RunnerProgram,
    pub file: File,
    pub bytes: u64,
}

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Also returns the archives that it holds. What a crash has left behind is deleted.
    pub fn open(folder: PathBuf) -> io::Result<(Self, Vec<RunnerProgram>)> {
        create_private_dir(&folder)?;
        let mut cached = Vec::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            match entry.file_name().to_str().and_then(program_named) {
                Some(program) => cached.push(program),
                None => drop(fs::remove_file(entry.path())),
            }
        }
        Ok((Self { folder }, cached))
    }

    /// Leaves nothing behind if it fails or is cancelled.
    pub async fn store(
        &self,
        program: &RunnerProgram,
        mut parts: impl Stream<Item = anyhow::Result<Vec<u8>>> + Unpin,
    ) -> anyhow::Result<()> {
        let cannot = || format!("cannot write in {}", self.folder.display());
        create_private_dir(&self.folder).with_context(cannot)?;
        let (file, draft) = NamedTempFile::new_in(&self.folder).with_context(cannot)?.into_parts();
        let (mut file, mut check) = (File::from_std(file), Check::new());
        while let Some(part) = parts.next().await.transpose()? {
            check.add(&part)?;
            file.write_all(&part).await.with_context(cannot)?;
        }
        check.finish(program)?;
        file.flush().await.with_context(cannot)?;
        file.sync_all().await.with_context(cannot)?;
        draft.persist(self.path(program)).with_context(cannot)
    }

    pub async fn read(&self, program: &RunnerProgram) -> anyhow::Result<Archive> {
        let (path, program) = (self.path(program), program.clone());
        let read = move || {
            let (mut file, mut check) = (fs::File::open(path)?, Check::new());
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = file.read(&mut buffer)? {
                check.add(buffer.split_at(length).0)?;
            }
            let bytes = check.finish(&program)?;
            file.rewind()?;
            Ok(Archive { program, file: File::from_std(file), bytes })
        };
        spawn_blocking(read).await?
    }

    pub async fn remove(&self, program: &RunnerProgram) {
        if let Err(error) = tokio::fs::remove_file(self.path(program)).await
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(version = %program.version, %error, "cannot delete a cached runner");
        }
    }

    fn path(&self, RunnerProgram { version, sha256 }: &RunnerProgram) -> PathBuf {
        self.folder.join(format!("{version}_{sha256}.tar.gz"))
    }
}

fn program_named(file: &str) -> Option<RunnerProgram> {
    let (version, sha256) = file.strip_suffix(".tar.gz")?.split_once('_')?;
    Some(RunnerProgram { version: version.parse().ok()?, sha256: sha256.parse().ok()? })
}

/// The length and the checksum of an archive so far.
struct Check {
    digest: digest::Context,
    bytes: u64,
}

impl Check {
    fn new() -> Self {
        Self { digest: digest::Context::new(&SHA256), bytes: 0 }
    }

    fn add(&mut self, part: &[u8]) -> anyhow::Result<()> {
        self.bytes += part.len() as u64;
        ensure!(self.bytes <= LARGEST_MIB << 20, "it is larger than {LARGEST_MIB} MiB");
        self.digest.update(part);
        Ok(())
    }

    /// Returns the length.
    fn finish(self, program: &RunnerProgram) -> anyhow::Result<u64> {
        let (found, promised) = (hex::encode(self.digest.finish()), &program.sha256);
        ensure!(found == promised.as_str(), "its SHA-256 is {found}, not {promised}");
        Ok(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_archive_is_cut_off() {
        let mut check = Check { bytes: (LARGEST_MIB << 20) - 1, ..Check::new() };
        assert!(check.add(b"x").is_ok());
        assert!(check.add(b"x").is_err());
    }
}
