//! A stand-in for a sparse disk image: one regular file whose bytes carry its contents.
//!
//! It is a line of header, a tar archive, and then zeros up to the most that it has ever held.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAGIC: &str = "simulated-sparse-image";
const LONGEST_HEADER: u64 = 200;

pub struct DiskImage {
    pub capacity: u64,
    archive: Vec<u8>,
}

impl DiskImage {
    pub fn empty(capacity: u64) -> Self {
        Self { capacity, archive: Vec::new() }
    }

    pub fn of_folder(folder: &Path, capacity: u64) -> Result<Self> {
        let mut builder = tar::Builder::new(Vec::new());
        builder.follow_symlinks(false);
        builder.append_dir_all(".", folder)?;
        Ok(Self { capacity, archive: builder.into_inner()? })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let parse = || {
            let header = header(path)?;
            let [_, capacity, length, sum] = header.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let mut archive = Vec::new();
            let end = header.len().checked_add(length.parse().ok()?)?;
            File::open(path).ok()?.take(end as u64).read_to_end(&mut archive).ok()?;
            let image = Self {
                capacity: capacity.parse().ok()?,
                archive: archive.get(header.len()..)?.into(),
            };
            (image.checksum() == sum).then_some(image)
        };
        ensure!(path.exists(), "No such file or directory");
        parse().context("image not recognized")
    }

    /// The bytes that it holds.
    pub fn used(&self) -> u64 {
        self.archive.len() as u64
    }

    pub fn unpack(&self, folder: &Path) -> Result<()> {
        Ok(tar::Archive::new(self.archive.as_slice()).unpack(folder)?)
    }

    /// Overwrites the start of `file`, which therefore never shrinks. Returns the bytes written.
    pub fn write(&self, mut file: &File) -> Result<u64> {
        let header = format!("{MAGIC} {} {} {}\n", self.capacity, self.used(), self.checksum());
        file.write_all(header.as_bytes())?;
        file.write_all(&self.archive)?;
        Ok(header.len() as u64 + self.used())
    }

    /// As when a write is lost without an error.
    pub fn damage(mut file: &File) -> Result<()> {
        Ok(file.write_all(&[0; MAGIC.len()])?)
    }

    fn checksum(&self) -> String {
        hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &self.archive))
    }
}

/// The first line of an image, which its unchanged clones share. `None` for any other file.
pub fn header(path: &Path) -> Option<String> {
    fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut line = String::new();
    BufReader::new(File::open(path).ok()?.take(LONGEST_HEADER)).read_line(&mut line).ok()?;
    line.starts_with(MAGIC).then_some(line)
}
