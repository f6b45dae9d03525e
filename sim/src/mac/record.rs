//! What a simulated Mac saw: a file of JSON lines that only grows.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// `tart` was started with these arguments.
    Called {
        argv: Vec<String>,
    },
    /// `taskpolicy -b` started this command, at background priority.
    InBackground {
        argv: Vec<String>,
    },
    /// `shutdown -r now` was run on the Mac, while so many VMs were running.
    ShutDown {
        running: usize,
    },
    /// A pull found this much of its image left by an earlier one, and went on from there.
    Resumed {
        percent: u32,
    },
    /// An image was downloaded in full.
    Pulled {
        image: String,
        digest: String,
    },
    Cloned {
        vm: String,
        source: String,
    },
    /// A clone took the name of a VM that was running.
    ReplacedLive {
        vm: String,
    },
    /// A VM took a slot. `running` includes it.
    Booted {
        vm: String,
        cpu: u32,
        memory_mib: u64,
        running: usize,
    },
    /// A guest finished booting, and its agent began to answer.
    CameUp {
        vm: String,
    },
    /// A VM was refused because both slots were taken.
    OverLimit {
        vm: String,
    },
    Stopped {
        vm: String,
        cause: StopCause,
    },
    /// A VM or a cached image was deleted.
    Deleted {
        name: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopCause {
    /// SIGINT, as `tart stop` sends.
    Interrupted,
    GuestShutdown,
    Crashed,
    /// Any signal that ends `tart run` abruptly, or a power cut.
    Killed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

/// A Mac's history up to some moment, oldest first.
#[derive(Debug, Clone, Default)]
pub struct Record {
    pub entries: Vec<Entry>,
}

/// Collects a value from each event that fits a pattern.
macro_rules! each {
    ($record:expr, $pattern:pat => $value:expr) => {
        $record
            .events()
            .filter_map(|e| if let $pattern = e { Some($value) } else { None })
            .collect()
    };
}

impl Record {
    pub(crate) fn append(path: &Path, event: Event) -> Result<()> {
        // One write for each line keeps those of concurrent calls apart. A kill can cut a long one
        // short, so each begins by ending the last.
        let line =
            format!("\n{}\n", serde_json::to_string(&Entry { at: Timestamp::now(), event })?);
        Ok(File::options().append(true).open(path)?.write_all(line.as_bytes())?)
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            // One that ends too soon is still being written, or its call was killed.
            let entries = bytes.split(|&byte| byte == b'\n').map(serde_json::from_slice);
            let whole =
                entries.filter(|entry| !entry.as_ref().is_err_and(serde_json::Error::is_eof));
            anyhow::Ok(Self { entries: whole.collect::<Result<_, _>>()? })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The history without the VMs that a node boots to test itself, which have `-test-` in their names.
    #[must_use]
    pub fn without_test_vms(mut self) -> Self {
        let is_test = |name: &String| name.starts_with("tf-") && name.contains("-test-");
        self.entries.retain(|entry| match &entry.event {
            Event::Called { argv } => !argv.iter().any(is_test),
            Event::Cloned { vm, .. }
            | Event::Booted { vm, .. }
            | Event::CameUp { vm }
            | Event::Stopped { vm, .. }
            | Event::Deleted { name: vm } => !is_test(vm),
            // The rest are no business of a test VM's, and so are never hidden.
            _ => true,
        });
        self
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.entries.iter().map(|entry| &entry.event)
    }

    /// The arguments of every `tart` call.
    pub fn calls(&self) -> Vec<&[String]> {
        each!(self, Event::Called { argv } => argv.as_slice())
    }

    pub fn pulled(&self) -> Vec<&str> {
        each!(self, Event::Pulled { image, .. } => image.as_str())
    }

    /// How many percent each resumed pull did not have to download.
    pub fn resumed(&self) -> Vec<u32> {
        each!(self, Event::Resumed { percent } => *percent)
    }

    pub fn cloned(&self) -> Vec<&str> {
        each!(self, Event::Cloned { vm, .. } => vm.as_str())
    }

    pub fn replaced_live(&self) -> Vec<&str> {
        each!(self, Event::ReplacedLive { vm } => vm.as_str())
    }

    /// Each VM that was started, with its CPUs and its memory in MiB.
    pub fn booted(&self) -> Vec<(&str, u32, u64)> {
        each!(self, Event::Booted { vm, cpu, memory_mib, .. } => (vm.as_str(), *cpu, *memory_mib))
    }

    /// When the VM first finished booting.
    pub fn came_up(&self, name: &str) -> Option<Timestamp> {
        let is_it = |entry: &&Entry| matches!(&entry.event, Event::CameUp { vm } if vm == name);
        self.entries.iter().find(is_it).map(|entry| entry.at)
    }

    pub fn over_limit(&self) -> Vec<&str> {
        each!(self, Event::OverLimit { vm } => vm.as_str())
    }

    pub fn stopped(&self) -> Vec<(&str, StopCause)> {
        each!(self, Event::Stopped { vm, cause } => (vm.as_str(), *cause))
    }

    pub fn deleted(&self) -> Vec<&str> {
        each!(self, Event::Deleted { name } => name.as_str())
    }

    /// The most VMs that ever ran at once.
    pub fn peak_running(&self) -> usize {
        let counts: Vec<usize> = each!(self, Event::Booted { running, .. } => *running);
        counts.into_iter().max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_killed_at_any_byte_of_its_entry_spoils_no_other() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Record::append(file.path(), Event::Called { argv: vec!["exec".into(), "é \"\n".into()] })
            .unwrap();
        let entry = fs::read(&file).unwrap();
        for cut in 0..entry.len() - 1 {
            fs::write(&file, &entry[..cut]).unwrap();
            Record::append(file.path(), Event::Deleted { name: "vm".into() }).unwrap();
            let record = Record::read(file.path()).unwrap();
            assert_eq!((record.calls().len(), record.deleted()), (0, vec!["vm"]), "{cut}");
        }
    }
}
