//! The host tools of a simulated Mac.
//!
//! They change only the Mac's [`Host`] and the files under its folder, and each refuses arguments
//! that it does not know. They are grouped by what they act on: `files`, `launchd`, `power`,
//! `processes`, `settings`, `setuid` programs, `sudoers` and `volumes`.

mod files;
mod launchd;
mod power;
mod processes;
mod settings;
mod setuid;
mod sudoers;
mod volumes;

use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

pub(crate) use self::launchd::start_daemons;
use crate::console::{complain, say};
use crate::mac::folder::Folder;
use crate::mac::{Host, Keychain};

/// Every tool that has a stand-in.
pub const TOOLS: &[&str] = &[
    "caffeinate",
    "cat",
    "chflags",
    "chmod",
    "chown",
    "cmp",
    "cp",
    "defaults",
    "df",
    "diskutil",
    "fdesetup",
    "hdiutil",
    "id",
    "ifconfig",
    "install",
    "launchctl",
    "lsof",
    "mv",
    "pfctl",
    "pmset",
    "ps",
    "rm",
    "route",
    "security",
    "shutdown",
    "softnet",
    "stat",
    "sudo",
    "sw_vers",
    "sysctl",
    "taskpolicy",
    "tee",
    "visudo",
];
/// Where the tools are, below the Mac's root.
pub(crate) const SYSTEM_FOLDER: &str = "usr/bin";
/// Where Tart and Softnet are, below the Mac's root.
pub(crate) const HOMEBREW_FOLDER: &str = "opt/homebrew/bin";
/// Set for the programs of a launch daemon, which run as the Mac's root.
const AS_ROOT: &str = "SIMULATED_ROOT";

/// Puts the tools below `root`, each a link to the script that starts them all. Returns the path
/// at which `tart` belongs.
pub(crate) fn link(mac: &Folder, root: &Path) -> io::Result<PathBuf> {
    for &name in TOOLS {
        let folder = root.join(if name == "softnet" { HOMEBREW_FOLDER } else { SYSTEM_FOLDER });
        std::fs::create_dir_all(&folder)?;
        match symlink(mac.tool(), folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
    }
    Ok(root.join(HOMEBREW_FOLDER).join("tart"))
}

pub fn main(mac: PathBuf, argv: &[String]) -> ExitCode {
    let argv: Vec<_> = argv.iter().map(String::as_str).collect();
    let as_root = std::env::var_os(AS_ROOT).is_some();
    match Call::new(Folder(mac), as_root).and_then(|call| call.run(&argv)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// One call's view of its Mac.
struct Call {
    mac: Folder,
    host: Host,
    as_root: bool,
}

impl Call {
    fn new(mac: Folder, as_root: bool) -> Result<Self> {
        Ok(Self { host: mac.behaviour()?.host, mac, as_root })
    }

    fn run(self, argv: &[&str]) -> Result<()> {
        let (program, args) = argv.split_first().context("no tool was named")?;
        let name = program.rsplit('/').next().unwrap_or(program);
        ensure!(!self.host.broken_tools.contains(name), "{name}: Input/output error");
        match (name, args) {
            ("sudo", ["-n", "-l"]) => self.list_rules()?,
            ("sudo", ["-n", program, args @ ..])
                if program.rsplit('/').next() == Some("shutdown") =>
            {
                ensure!(self.may_shut_down(args)?, "sudo: a password is required");
                Self { as_root: true, ..self }.run(&[&["shutdown"], args].concat())?
            }
            // It runs nothing but these stand-ins.
            ("sudo", ["-n", "-k", command @ ..] | ["-n", command @ ..] | command) => {
                Self { as_root: true, ..self }.run(command)?
            }
            ("id", ["-u"]) => say!("{}", self.host.uid),
            ("id", ["-un"]) => say!("{}", Host::USER),
            ("fdesetup", ["status"]) => {
                say!("FileVault is {}.", if self.host.file_vault { "On" } else { "Off" });
            }
            ("shutdown", ["-r", "now"]) => self.shut_down()?,
            ("visudo", ["-c", "-f", file]) => self.check_rules(file)?,
            ("mv", [from, to]) => {
                self.need_root(name)?;
                std::fs::rename(self.inside(from)?, self.inside(to)?)?;
            }
            ("ps", ["-axo", "comm="]) => self.list_programs()?,
            ("sw_vers", ["-productVersion"]) => say!("{}", self.host.macos),
            ("sysctl", ["-n", "kern.bootsessionuuid"]) => say!("{}", self.host.boot_id()),
            ("sysctl", ["-n", "machdep.cpu.brand_string"]) => say!("{}", self.host.processor),
            ("sysctl", ["-n", "kern.boottime"]) => self.show_boot_time()?,
            ("sysctl", ["-n", "kern.memorystatus_vm_pressure_level"]) => {
                say!("{}", self.host.memory_pressure as u8);
            }
            ("df", ["-Pk", path]) => crate::tart::df(&self.mac, path.as_ref())?,
            ("diskutil", _) => self.diskutil(args)?,
            ("hdiutil", _) => self.create_image(args)?,
            ("cp", ["-c", from, to]) => self.clone_file(from.as_ref(), to.as_ref())?,
            // Files have neither flags nor other owners here.
            ("chflags", ["-R", "-P", "nouchg,nouappnd", _]) => {}
            ("chown", [_, _]) => self.need_root(name)?,
            ("caffeinate", ["-i", "-w", pid]) => self.caffeinate(pid.parse()?)?,
            ("taskpolicy", ["-b", program, args @ ..]) => self.taskpolicy(program, args)?,
            ("security", ["show-keychain-info", "login.keychain"]) => self.show_keychain()?,
            ("softnet", ["--help"]) => ensure!(self.host.softnet, "sudo: a password is required"),
            ("cat" | "chmod" | "rm" | "tee", _) => self.file_tool(name, args)?,
            ("cmp" | "install" | "stat", _) => self.setuid_tool(name, args)?,
            ("ifconfig", []) => say!(
                "lo0: flags=8049<UP,LOOPBACK>\n\tinet 127.0.0.1 netmask 0xff000000\n\
                 en0: flags=8863<UP,BROADCAST>\n\tinet {} netmask 0xffffff00",
                Host::LAN_ADDRESS
            ),
            ("route", ["-n", "get", "default"]) => say!("    gateway: 10.0.0.1\n  interface: en0"),
            ("defaults", _) => self.defaults(args)?,
            ("pmset", _) => self.pmset(args)?,
            ("pfctl", _) => self.pfctl(args)?,
            ("launchctl", _) => self.launchctl(args)?,
            ("lsof", ["-t", "--", file]) => self.lsof(file.as_ref())?,
            ("ps", ["-o", "pid=,time=,rss=,comm=", "-p", pids]) => self.ps(pids)?,
            _ => return unknown(name, args),
        }
        Ok(())
    }

    fn show_keychain(&self) -> Result<()> {
        let failed = "security: SecKeychainCopySettings login.keychain";
        match self.host.keychain {
            Keychain::Unlocked => complain!("Keychain \"login.keychain\" no-timeout"),
            Keychain::Locked => bail!("{failed}: User interaction is not allowed."),
            Keychain::Missing => bail!("{failed}: The specified keychain could not be found."),
        }
        Ok(())
    }

    fn need_root(&self, name: &str) -> Result<()> {
        ensure!(self.as_root, "{name}: Permission denied");
        Ok(())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Host) -> T) -> Result<T> {
        self.mac.change_behaviour(|behaviour| change(&mut behaviour.host))
    }
}

fn unknown(name: &str, args: &[&str]) -> Result<()> {
    bail!("the stand-in does not know `{name} {}`", args.join(" "))
}
