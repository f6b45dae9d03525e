//! `cat`, `tee`, `chmod` and `rm`, to which `/` is a folder inside the simulated Mac's.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Call, unknown};

/// Amazon's images all have it.
const EC2_INIT: &str = "/Library/LaunchDaemons/com.amazon.ec2.macos-init.plist";
/// What the launch daemon of an earlier install leaves, at each boot.
const FILTER_PROOF: &str = "/var/run/tartfleet-block.proof";

impl Call {
    pub(super) fn file_tool(&self, name: &str, args: &[&str]) -> Result<()> {
        let Some((path, flags)) = args.split_last() else { return unknown(name, args) };
        if name != "cat" {
            self.need_root(name)?;
        }
        let file = self.inside(path)?;
        let done = match (name, flags) {
            ("cat", []) if *path == EC2_INIT && self.host.ec2 => Ok(()),
            ("cat", []) if *path == FILTER_PROOF && self.host.isolated && !file.exists() => {
                writeln!(io::stdout(), "{}\nisolated", self.host.boot_id())
            }
            ("cat", []) => File::open(file)
                .and_then(|mut file| io::copy(&mut file, &mut io::stdout()).map(drop)),
            ("tee", []) => io::read_to_string(io::stdin()).and_then(|text| fs::write(file, text)),
            // Preferences are kept in no file here.
            ("chmod", ["644"]) if self.host.preferences.contains_key(*path) => Ok(()),
            ("chmod", ["644"]) => fs::set_permissions(file, Permissions::from_mode(0o644)),
            ("chmod", ["440"]) => fs::set_permissions(file, Permissions::from_mode(0o440)),
            ("rm", ["-f"]) if self.host.setuid.contains_key(*path) => {
                return self.change(|host| drop(host.setuid.remove(*path)));
            }
            ("rm", ["-f"]) => match fs::remove_file(file) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed,
            },
            _ => return unknown(name, args),
        };
        done.with_context(|| format!("{name}: {path}"))
    }

    /// Where the Mac's `path` really is.
    pub(super) fn inside(&self, path: &str) -> Result<PathBuf> {
        let real = match path.starts_with('/') {
            true => self.mac.system_path(path),
            false => std::env::current_dir()?.join(path),
        };
        let climbs = real.components().any(|part| part == Component::ParentDir);
        ensure!(
            !climbs && real.starts_with(self.mac.system_path("/")),
            "{path} is outside the Mac"
        );
        Ok(real)
    }
}
