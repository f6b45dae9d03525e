//! A node that has joined a cluster, on a simulated Mac whose guests do as a test tells them.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, killpg},
        stat::Mode,
    },
    unistd::{Pid, mkfifo},
};
use semver::Version;
pub use tartfleet_model::{access::*, base::*, github::*, node::*, runner::*};
pub use tartfleet_sim::mac::{Fault, FaultKind};
use tartfleet_sim::{Behaviour, Launcher, Mac, mac::Record};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
pub use tonic::Code;

use crate::controller::{Controller, JIT_CONFIG};
pub use crate::inside::Reach;

pub const IMAGE: &str = "registry.example.com/ci/xcode:26";
pub const LISTEN: &str = "echo '2026-09-16 15:14:46Z: Listening for Jobs'";
pub const TAKE_JOB: &str = "echo '2026-09-16 15:14:50Z: Running job: build'; \
    perl -e sleep ./bin/Runner.Worker spawnclient 0 1 & trap \"kill $!; wait $! 2>/dev/null\" EXIT";

const TARTER: &str = env!("CARGO_BIN_EXE_tarter");
const PATIENCE: Duration = Duration::from_secs(45);
/// Takes the place of `run.sh` and the listener. It keeps its config, and then runs each line that
/// a test sends.
const PUPPET: &str = r#"exec sh -c 'echo "$ACTIONS_RUNNER_INPUT_JITCONFIG" >>~/configs
while read -r line <&3; do eval "$line"; done 3<>~/strings' ./bin/Runner.Listener run"#;

pub struct Node {
    pub mac: Mac,
    pub controller: Controller,
    /// For the runners that are assigned from here on.
    pub spec: RunnerSpec,
    /// For the daemon's environment.
    pub env: Vec<(&'static str, &'static str)>,
    daemon: Option<Child>,
    pub runtime: Runtime,
    dir: TempDir,
}

impl Node {
    pub fn new(version: Version) -> Self {
        let sim = Path::new(TARTER).with_file_name("tartfleet-sim");
        assert!(sim.exists(), "first run `cargo build --workspace --all-targets`, for {sim:?}");
        let dir = tempfile::tempdir().unwrap();
        let behaviour = Behaviour { version, ..Behaviour::default() };
        let mac = Mac::create(dir.path().join("mac"), &Launcher::new(sim), behaviour).unwrap();
        let mac = mac.with_tart_home(dir.path().join("tart home"));
        mac.cache_image(IMAGE).unwrap();
        let hook = dir.path().join("hook");
        let tart = format!(". '{}'\nexec '{}' \"$@\"", hook.display(), mac.tart().display());
        write_program(&mac.link_tools(dir.path()).unwrap(), &tart);

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let controller = Controller::start(&runtime, &dir.path().join("ca"));
        let guests = mac.clone();
        controller.state.lock().on_grant = Some(Box::new(move |runner| {
            let home = guest_home(&guests, runner);
            mkfifo(&home.join("strings"), Mode::S_IRWXU).unwrap();
            write_program(&home.join("actions-runner/run.sh"), PUPPET);
            JIT_CONFIG.into()
        }));

        let (image, job_timeout) = (IMAGE.parse().unwrap(), Duration::from_hours(1));
        let spec = RunnerSpec::new(image, 3, Memory::from_gib(6), job_timeout);
        let node = Self { mac, controller, spec, env: Vec::new(), daemon: None, runtime, dir };
        node.before_tart("");
        let token = node.controller.authority.new_token().unwrap().to_string();
        let join = ["join", "--controller", &node.controller.address, "--name", "mini", "--token"];
        let joined = node.tarter().args(join).arg(token).output().unwrap();
        assert!(joined.status.success(), "{joined:?}");
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The `tart` that the daemon is given, which runs the code from `before_tart` first.
    pub fn tart(&self) -> PathBuf {
        self.path("opt/homebrew/bin/tart")
    }

    pub fn tarter(&self) -> Command {
        let mut command = Command::new(TARTER);
        command.env_clear().env("PATH", "/usr/bin:/bin").envs([
            ("HOME", self.mac.system_path("/Users/ci")),
            ("TARTFLEET_DATA_DIR", self.path("data")),
            ("TARTFLEET_TART", self.tart()),
            ("TARTFLEET_TART_HOME", self.path("tart home")),
            ("TARTFLEET_HTTP", "127.0.0.1:0".into()),
            ("TARTFLEET_LOG", "tarter=debug,tartfleet_service=info".into()),
        ]);
        command.envs(self.env.clone());
        command
    }

    /// Starts `tarter run`, and returns its first status. Earlier statuses are forgotten.
    pub fn run(&mut self, flags: &str) -> NodeStatus {
        let mut command = self.tarter();
        command.arg("run").args(flags.split_whitespace());
        self.start(command)
    }

    pub fn start(&mut self, mut command: Command) -> NodeStatus {
        self.controller.expect_new_daemon();
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        command.stderr(log).process_group(0);
        self.daemon = Some(command.spawn().unwrap());
        eventually("a status comes", || self.statuses().first().cloned())
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        let daemon = self.daemon.as_mut().unwrap();
        let status = eventually("the daemon ends", || daemon.try_wait().unwrap());
        self.daemon = None;
        status
    }

    /// Signals the daemon's whole process group, as a terminal or launchd does.
    pub fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.daemon.as_ref().unwrap().id().cast_signed()), signal).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn http_get(&self, path: &str) -> String {
        let log = self.log();
        let address = log.split("address=").nth(1).unwrap().split_whitespace().next().unwrap();
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// Has every later call of `tart` run this shell code first.
    pub fn before_tart(&self, code: &str) {
        tartfleet_service::files::write_private(&self.path("hook"), code).unwrap();
    }

    pub fn record(&self) -> Record {
        self.mac.record().unwrap().without_test_vms()
    }

    pub fn calls(&self, verb: &str) -> usize {
        self.record().calls().iter().filter(|call| call[0] == verb).count()
    }

    /// The names of the VMs that exist, or only of those that are running.
    pub fn vms(&self, only_running: bool) -> Vec<String> {
        let vms = self.mac.vms().unwrap().into_iter();
        vms.filter(|vm| vm.running || !only_running).map(|vm| vm.name).collect()
    }

    pub fn new_name(&self) -> RunnerName {
        RunnerName::new(&self.controller.authority.fingerprint().cluster(), fastrand::u64(..))
    }

    pub fn assign(&self) -> RunnerName {
        let name = self.new_name();
        self.order(&name, Order::Run);
        name
    }

    pub fn order(&self, name: &RunnerName, order: Order) {
        self.order_for(name, order, None);
    }

    pub fn order_for(&self, name: &RunnerName, order: Order, stop_reason: Option<Reason>) {
        let (pool, spec) = ("macos".parse().unwrap(), self.spec.clone());
        self.controller.assignment.send_modify(|assignment| {
            assignment.runners.retain(|runner| runner.name != *name);
            assignment.runners.push(AssignedRunner {
                name: name.clone(),
                pool,
                spec,
                order,
                stop_reason,
                wanted: tartfleet_service::now(),
            });
        });
    }

    pub fn unassign(&self, name: &RunnerName) {
        self.controller
            .assignment
            .send_modify(|all| all.runners.retain(|runner| runner.name != *name));
    }

    pub fn quicken_heartbeat(&self) {
        let interval = Duration::from_millis(100);
        self.controller
            .assignment
            .send_modify(|assignment| assignment.heartbeat_interval = interval);
    }

    /// Lets this many heartbeats pass, to show that something does not happen meanwhile.
    pub fn heartbeats(&self, count: usize) {
        self.quicken_heartbeat();
        let goal = self.statuses().len() + count;
        until("heartbeats come", || self.statuses().len() >= goal);
    }

    pub fn statuses(&self) -> Vec<NodeStatus> {
        self.controller.state.lock().statuses.clone()
    }

    pub fn status(&self) -> NodeStatus {
        self.controller.state.lock().statuses.last().unwrap().clone()
    }

    pub fn fetches(&self) -> usize {
        self.controller.state.lock().fetches.len()
    }

    /// Every report on the runner so far.
    pub fn reports(&self, name: &RunnerName) -> Vec<VmReport> {
        self.statuses()
            .into_iter()
            .flat_map(|status| status.vms)
            .filter(|vm| vm.name == *name)
            .collect()
    }

    /// The phases that it has been reported in, in order.
    pub fn phases(&self, name: &RunnerName) -> Vec<Phase> {
        let mut phases: Vec<_> = self.reports(name).iter().map(|vm| vm.phase).collect();
        phases.dedup();
        phases
    }

    /// Waits until the latest report on the runner satisfies `test`.
    #[track_caller]
    pub fn reported(&self, name: &RunnerName, test: impl Fn(&VmReport) -> bool) -> VmReport {
        eventually("the runner is so reported", || self.reports(name).pop().filter(&test))
    }

    /// Waits for the runner's end, checks that it left no VM, and returns the outcome's detail.
    #[track_caller]
    pub fn ends(&self, name: &RunnerName, reason: Reason) -> String {
        let report = self.reported(name, |vm| vm.phase.has_ended());
        let outcome = report.outcome.unwrap();
        assert_eq!((report.phase, outcome.reason), (reason.phase(), reason), "{outcome}");
        assert!(!self.vms(false).contains(&name.to_string()), "its VM is left");
        outcome.detail
    }

    /// Each JIT config that its runner program was started with, on a line of its own.
    pub fn configs(&self, name: &RunnerName) -> String {
        fs::read_to_string(guest_home(&self.mac, name).join("configs")).unwrap()
    }

    /// Has the runner program run a line of shell.
    pub fn tell(&self, name: &RunnerName, line: &str) {
        let home = guest_home(&self.mac, name);
        until("the runner program starts", || home.join("configs").exists());
        let mut strings = File::options().write(true).open(home.join("strings")).unwrap();
        strings.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// A new runner whose start hangs in this command of `tart`.
    pub fn runner_stuck_in(&self, verb: &str) -> RunnerName {
        let reached = self.path("reached");
        let hang = format!("touch '{}'; exec sleep 60", reached.display());
        self.before_tart(&format!("if [ $1 = {verb} ]; then {hang}; fi"));
        let name = self.assign();
        until("the command is reached", || fs::remove_file(&reached).is_ok());
        name
    }

    pub fn warm_runner(&self) -> RunnerName {
        let name = self.new_name();
        self.order(&name, Order::Warm);
        self.reported(&name, |vm| vm.phase == Phase::Warm);
        name
    }

    /// A new runner that is waiting for a job.
    pub fn idle_runner(&self) -> RunnerName {
        let name = self.assign();
        self.reported(&name, |vm| vm.guest_heard);
        self.tell(&name, LISTEN);
        name
    }

    pub fn busy_runner(&self) -> RunnerName {
        let name = self.idle_runner();
        self.tell(&name, TAKE_JOB);
        self.reported(&name, |vm| vm.job_started);
        name
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill().and_then(|()| daemon.wait()).ok();
        }
        self.mac.power_off().ok();
        if std::thread::panicking() {
            let last = self.statuses().pop();
            eprintln!("tarter's log:\n{}\nits last status: {last:#?}", self.log());
        }
    }
}

pub fn guest_home(mac: &Mac, runner: &RunnerName) -> PathBuf {
    mac.vms().unwrap().into_iter().find(|vm| vm.name == runner.as_str()).unwrap().home
}

pub fn write_program(path: &Path, script: &str) {
    // It may be a link to a program that other guests share.
    fs::remove_file(path).ok();
    tartfleet_sim::write_script(path, &format!("#!/bin/sh\n{script}\n")).unwrap();
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            Some(found) => return found,
            None if Instant::now() > deadline => panic!("timed out before {what}"),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
