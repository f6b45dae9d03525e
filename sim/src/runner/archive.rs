//! The runner program as GitHub publishes it: a gzipped tar with no folder at its top.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use semver::Version;

use crate::guest;

/// The stand-in runner of `version`, which works in any folder of any simulated guest.
/// The same version always gives the same bytes.
pub fn runner_archive(version: &Version) -> io::Result<Vec<u8>> {
    pack(version, guest::RUN_SCRIPT, &guest::listener_script())
}

/// A release for another `platform`. It unpacks, but cannot run.
pub fn foreign_archive(version: &Version, platform: &str) -> io::Result<Vec<u8>> {
    let listener =
        format!("#!/bin/sh\necho 'Bad CPU type in executable ({platform})' >&2\nexit 126\n");
    pack(version, guest::RUN_SCRIPT, &listener)
}

fn pack(version: &Version, run: &str, listener: &str) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, mode, text) in [
        ("run.sh", 0o755, run),
        ("bin/Runner.Listener", 0o755, listener),
        ("bin/version", 0o644, &format!("{version}\n")),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        // Any fixed time will do, except 0, which GNU tar warns of.
        header.set_mtime(1_700_000_000);
        archive.append_data(&mut header, path, text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}
