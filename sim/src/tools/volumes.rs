//! `diskutil`, `hdiutil create` and `cp -c`. Unlike the other tools, they name files by the paths
//! that this machine has for them, as `tarter` opens those files itself.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use plist::{Dictionary, Value};

use super::{Call, unknown};
use crate::console::say;
use crate::disk_image::DiskImage;
use crate::mac::Volume;

const CONTAINER: &str = "disk3";
/// The volume that has the users' files.
const DATA: &str = "disk3s5";

impl Call {
    pub(super) fn diskutil(&self, args: &[&str]) -> Result<()> {
        match *args {
            ["apfs", "list", "-plist"] => self.list_volumes(),
            ["apfs", "addVolume", CONTAINER, "APFS", name, "-quota", quota] => {
                self.add_volume(name, bytes(quota)?)
            }
            ["apfs", "deleteVolume", device] => {
                self.need_root("diskutil")?;
                let (name, volume) = self.volume(device)?;
                fs::remove_dir_all(self.mac.files_of(name, volume))?;
                self.change(|host| drop(host.volumes.remove(name)))
            }
            ["info", "-plist", device] => {
                let (name, volume) = self.volume(device)?;
                let path = volume.is_mounted.then(|| self.mac.mount_point(name));
                let path = path.unwrap_or_default().display().to_string();
                print(Dictionary::from_iter([("VolumeName", name.clone()), ("MountPoint", path)]))
            }
            [verb @ ("mount" | "unmount"), device] => {
                let (name, before) = self.volume(device)?;
                let after = Volume { is_mounted: verb == "mount", ..before.clone() };
                fs::rename(self.mac.files_of(name, before), self.mac.files_of(name, &after))?;
                self.change(|host| drop(host.volumes.insert(name.clone(), after)))
            }
            _ => unknown("diskutil", args),
        }
    }

    pub(super) fn create_image(&self, args: &[&str]) -> Result<()> {
        let ["create", "-size", size, "-fs", "APFS", "-volname", _, "-type", "SPARSE", path] =
            *args
        else {
            return unknown("hdiutil", args);
        };
        // The original adds its extension to any name that lacks it.
        let path = format!("{}.sparseimage", path.trim_end_matches(".sparseimage"));
        let file = self.create_file(path.as_ref(), 1).context("hdiutil: create failed")?;
        DiskImage::empty(bytes(size)?).write(&file)?;
        say!("created: {path}");
        Ok(())
    }

    pub(super) fn clone_file(&self, from: &Path, to: &Path) -> Result<()> {
        let clone = || {
            let volume = |path| self.mac.volume_at(&self.host, path);
            ensure!(volume(from) == volume(to), "Cross-device link");
            let mut source = File::open(from)?;
            let mut target = self.create_file(to, 1)?;
            target.set_permissions(source.metadata()?.permissions())?;
            // It is as quick as the original with the hole at the end of a large file.
            let length = source.metadata()?.len();
            match DiskImage::read(from) {
                Ok(image) => drop(image.write(&target)?),
                Err(_) => drop(io::copy(&mut source, &mut target)?),
            }
            Ok(target.set_len(length)?)
        };
        clone().with_context(|| format!("cp: {}: clonefile failed", to.display()))
    }

    fn create_file(&self, path: &Path, bytes: u64) -> Result<File> {
        ensure!(path.starts_with(&self.mac.0), "{} is outside the Mac", path.display());
        ensure!(!self.mac.lacks_room(&self.host, path, bytes), "No space left on device");
        Ok(File::create_new(path)?)
    }

    fn volume(&self, device: &str) -> Result<(&String, &Volume)> {
        let found = self.host.volumes.iter().find(|(_, volume)| volume.device == device);
        found.with_context(|| format!("Could not find disk: {device}"))
    }

    fn add_volume(&self, name: &str, quota: u64) -> Result<()> {
        if !self.as_root && !self.host.user_adds_volumes {
            bail!("Error: -69877: Couldn't open device");
        }
        ensure!(!self.host.volumes.contains_key(name), "the stand-in has one volume of each name");
        fs::create_dir_all(self.mac.mount_point(name))?;
        self.change(|host| {
            let device = format!("{CONTAINER}s{}", 7 + host.volumes.len());
            host.volumes.insert(name.into(), Volume { device, quota, is_mounted: true });
        })
    }

    fn list_volumes(&self) -> Result<()> {
        let entry = |name: &str, device: &str, quota: u64| {
            Value::from(Dictionary::from_iter([
                ("Name", Value::from(name)),
                ("DeviceIdentifier", device.into()),
                ("CapacityQuota", quota.into()),
            ]))
        };
        let added = self.host.volumes.iter();
        let added = added.map(|(name, volume)| entry(name, &volume.device, volume.quota));
        let container = Dictionary::from_iter([
            ("ContainerReference", Value::from(CONTAINER)),
            ("CapacityCeiling", (u64::from(self.mac.behaviour()?.disk_gb) * 1_000_000_000).into()),
            ("Volumes", Vec::from_iter(added.chain([entry("Data", DATA, 0)])).into()),
        ]);
        print(Dictionary::from_iter([("Containers", vec![Value::from(container)])]))
    }
}

fn print(plist: Dictionary) -> Result<()> {
    Ok(Value::from(plist).to_writer_xml(io::stdout())?)
}

/// Reads `hdiutil`'s mebibytes, as in `64m`, or `diskutil`'s bytes, as in `1024B`.
fn bytes(size: &str) -> Result<u64> {
    match (size.strip_suffix('m'), size.strip_suffix('B')) {
        (Some(mib), _) => Ok(mib.parse::<u64>()?.saturating_mul(1 << 20)),
        (_, Some(bytes)) => Ok(bytes.parse()?),
        _ => bail!("the stand-in does not know the size {size}"),
    }
}
