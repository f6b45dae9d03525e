//! The download in a pull. Like Tart's, it goes on from whatever an earlier one left in `tmp/`.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;

use super::disk::allocated_gb;
use super::failure::{Failure, Outcome};
use super::{POLL, Tart};
use crate::console::say;
use crate::files;
use crate::mac::reference::Reference;
use crate::mac::vm::Config;
use crate::mac::{Event, FaultKind};

/// Each layer is one byte of the partial `disk.img`.
const LAYERS: u32 = 100;

impl Tart {
    pub(super) fn download(&self, reference: &Reference, config: &Config) -> Outcome {
        let folder = self.store.download_folder(reference);
        // Another call may collect the folder before it is locked, which would fail a pull at random.
        let _no_collection = loop {
            fs::create_dir_all(&folder)?;
            let lock = files::lock_folder(&folder);
            if folder.exists() {
                break lock?;
            }
        };
        // Older releases save the manifest only once the download is complete.
        if !self.behaviour.has_old_quirks() {
            fs::write(folder.join("manifest.json"), self.behaviour.manifest(reference))?;
        }
        say!("pulling disk ({:.1} GB compressed)...", f64::from(config.disk_gb) * 0.48);
        say!("0%");

        let mut disk = File::options().create(true).append(true).open(folder.join("disk.img"))?;
        let present = u32::try_from(disk.metadata()?.len()).unwrap_or(LAYERS);
        if present > 0 {
            self.mac.note(Event::Resumed { percent: present })?;
        }
        let extra = self.behaviour.image(&config.origin).pull_time;
        let time = self.behaviour.delays.pull.saturating_add(extra);
        // Each figure overwrites the one before, even on a pipe.
        let erase = if std::env::var_os("CI").is_some() { "" } else { "\x1b[1A\x1b[J" };
        for layer in 1..=LAYERS {
            if layer > present {
                sleep(time / LAYERS);
                // A slow pull must not go on for hours after its Mac has been removed.
                fs::metadata(&folder)?;
                disk.write_all(b".")?;
            }
            // The figures are coarser than the writes, as Tart's are.
            if layer % 10 == 0 {
                say!("{erase}{layer}%");
            }
            if layer == LAYERS / 2 {
                self.fail_on(FaultKind::PullBreaks, Some(config), Failure::ConnectionLost)?;
                let stalls = self.struck(FaultKind::PullStalls, Some(config))?;
                while stalls && folder.exists() {
                    sleep(POLL);
                }
            }
        }
        self.needs_gb(allocated_gb(config), config)?;
        say!("pulling NVRAM...");
        Ok(fs::remove_dir_all(&folder)?)
    }
}
