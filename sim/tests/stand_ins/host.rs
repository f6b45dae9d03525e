//! A simulated Mac in a temporary folder, and short ways to call its `tart`.

use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tartfleet_sim::{Behaviour, Launcher, Mac};
use tempfile::TempDir;

pub const SIM: &str = env!("CARGO_BIN_EXE_tartfleet-sim");
pub const IMAGE: &str = "registry.example.com/ci/xcode:26";
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Host {
    pub mac: Mac,
    pub dir: TempDir,
}

/// What a finished command printed, and its exit code.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Host {
    pub fn new() -> Self {
        Self::with(Behaviour::default())
    }

    pub fn with(behaviour: Behaviour) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mac =
            Mac::create(dir.path().join("Ann's Mac"), &Launcher::new(SIM), behaviour).unwrap();
        Self { mac, dir }
    }

    /// Runs `tart` with arguments that contain no spaces.
    pub fn tart(&self, line: &str) -> Ran {
        finish(self.start(line))
    }

    pub fn start(&self, line: &str) -> Child {
        spawn(self.mac.command().args(line.split(' ')))
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.tart(&format!("{line} --format json")).ok()).unwrap()
    }

    /// Clones and starts a VM, and returns its `tart run` without waiting for the guest.
    pub fn launch(&self, vm: &str) -> Child {
        self.tart(&format!("clone {IMAGE} {vm}")).ok();
        self.start(&format!("run --no-graphics {vm}"))
    }

    pub fn boot(&self, vm: &str) -> Child {
        let run = self.launch(vm);
        self.tart(&format!("ip {vm} --wait 30")).ok();
        run
    }

    pub fn start_sh(&self, vm: &str, script: &str) -> Child {
        spawn(self.mac.command().args(["exec", "-i", vm, "/bin/sh", "-c", script]))
    }

    pub fn sh(&self, vm: &str, script: &str) -> Ran {
        finish(self.start_sh(vm, script))
    }

    pub fn await_boots(&self, count: usize) {
        eventually("the VM starts", || self.mac.record().unwrap().booted().len() == count);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.mac.power_off();
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out.trim_end().to_owned()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, text: &str) {
        assert!(self.code == Some(code) && self.err.contains(text), "no {code}, {text}: {self:?}");
    }
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn finish(child: Child) -> Ran {
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: status.code(), out: text(stdout), err: text(stderr) }
}

/// As [`finish`], but the stand-in GitHub goes on serving meanwhile.
pub async fn ended(client: Child) -> Ran {
    tokio::task::spawn_blocking(|| finish(client)).await.unwrap()
}

pub fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
