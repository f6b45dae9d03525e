//! `list`, `get` and `ip`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::args::{Format, Source};
use super::disk::allocated_gb;
use super::failure::{Failure, Outcome};
use super::{POLL, Tart};
use crate::console::say;
use crate::mac::FaultKind;
use crate::mac::vm::{MIB, Vm};

type Row = Vec<(&'static str, Value)>;

impl Tart {
    pub(super) fn list(&self, format: Format, only: Option<Source>, quiet: bool) -> Outcome {
        self.fail_on(FaultKind::ListFails, None, Failure::DiskError)?;
        let mut rows = Vec::new();
        for (source, label, vms) in [
            (Source::Local, "local", self.store.vms()?),
            (Source::Oci, "OCI", self.store.images()?),
        ] {
            for vm in vms.iter().filter(|_| only.is_none_or(|only| only == source)) {
                if let Ok(config) = vm.config() {
                    self.fail_on(FaultKind::ListFails, Some(&config), Failure::DiskError)?;
                    self.check_disk_size(vm, &config)?;
                }
                if quiet {
                    say!("{}", vm.name);
                } else {
                    // One that was deleted a moment ago is left out.
                    rows.extend(listing(label, vm).ok());
                }
            }
        }
        match format {
            _ if quiet => {}
            Format::Text => print_table(&rows),
            Format::Json => {
                let objects: Vec<_> = rows.into_iter().map(|row| object(row, "  ")).collect();
                say!("[\n{}\n]", objects.join(",\n"));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, name: &str, format: Format) -> Outcome {
        let vm = self.local(name)?;
        let config = vm.config()?;
        self.fail_on(FaultKind::GetFails, Some(&config), Failure::DiskError)?;
        self.check_hardware_model(&config)?;
        self.check_disk_size(&vm, &config)?;
        let mut row: Row = vec![
            ("OS", "darwin".into()),
            ("CPU", config.cpu_count.into()),
            ("Memory", (config.memory_size / MIB).into()),
            ("Disk", config.disk_gb.into()),
            ("DiskFormat", serde_json::json!(config.disk_format)),
            // A string here, and a number in `list`.
            ("Size", format!("{}.412", allocated_gb(&config)).into()),
            ("Display", config.display.into()),
        ];
        row.extend(state(&vm));
        match format {
            Format::Text => print_table(&[row]),
            Format::Json => say!("{}", object(row, "")),
        }
        Ok(())
    }

    pub(super) fn ip(&self, name: &str, wait: Duration) -> Outcome {
        let vm = self.local(name)?;
        let began = Instant::now();
        loop {
            if let Some(address) = vm.boot().and_then(|boot| boot.address()) {
                say!("{address}");
                return Ok(());
            }
            // Tart polls once a second, so it never fails sooner than that.
            if began.elapsed() >= wait.max(Duration::from_secs(1)) {
                return Err(Failure::NoAddress { running: vm.is_running() });
            }
            sleep(POLL);
        }
    }
}

fn listing(source: &str, vm: &Vm) -> anyhow::Result<Row> {
    let config = vm.config()?;
    let accessed = Timestamp::try_from(vm.dir.metadata()?.modified()?)?;
    let mut row: Row = vec![
        ("Source", source.into()),
        ("Name", vm.name.as_str().into()),
        ("Disk", config.disk_gb.into()),
        ("Size", allocated_gb(&config).into()),
        ("Accessed", format!("{accessed:.0}").into()),
    ];
    row.extend(state(vm));
    Ok(row)
}

fn state(vm: &Vm) -> [(&'static str, Value); 2] {
    let running = vm.is_running();
    [("Running", running.into()), ("State", if running { "running" } else { "stopped" }.into())]
}

/// JSON as Swift prints it: keys in any order, a space before the colon, slashes escaped.
fn object(mut row: Row, indent: &str) -> String {
    fastrand::shuffle(&mut row);
    let lines: Vec<_> =
        row.iter().map(|(key, value)| format!("{indent}  \"{key}\" : {value}")).collect();
    format!("{indent}{{\n{}\n{indent}}}", lines.join(",\n").replace('/', r"\/"))
}

fn print_table(rows: &[Row]) {
    if let Some(first) = rows.first() {
        say!("{}", first.iter().map(|(key, _)| *key).collect::<Vec<_>>().join("\t"));
    }
    for row in rows {
        let cells: Vec<_> = row.iter().map(|(_, value)| value.to_string()).collect();
        say!("{}", cells.join("\t").replace('"', ""));
    }
}
