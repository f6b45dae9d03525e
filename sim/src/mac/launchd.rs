//! The `launchd` subcommand. It keeps a simulated Mac's launchd agents running, and reboots the Mac
//! after its `shutdown`. It ends only processes that it started itself, and the Mac's VMs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;

use super::{Folder, Mac};
use crate::console::complain;
use crate::files::PidLock;
use crate::guest::Tripwire;

const POLL: Duration = Duration::from_millis(100);
const SHORTEST_REBOOT: Duration = Duration::from_millis(500);
/// An agent is started no more often than this. The real launchd waits 10 s.
const THROTTLE: Duration = Duration::from_secs(1);
/// How long an agent has between SIGTERM and SIGKILL.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Plist {
    program_arguments: Vec<String>,
    #[serde(default)]
    environment_variables: BTreeMap<String, String>,
    standard_out_path: PathBuf,
}

/// An agent's process. Dropping it stops the process, and so does the death of this one.
struct Agent {
    child: Child,
    tripwire: Option<Tripwire>,
    pid_file: PathBuf,
    started: Instant,
}

/// Runs until it is killed, or the Mac's folder is removed.
pub fn run(dir: &Path) -> Result<()> {
    let folder =
        Folder(dir.canonicalize().with_context(|| format!("cannot find {}", dir.display()))?);
    folder.behaviour()?;
    let _only_one =
        PidLock::take(&folder.0.join("launchd.lock"))?.context("it is running already")?;
    let mac = Mac { folder, tart_home: None };
    let mut agents = BTreeMap::<String, Agent>::new();
    while let Ok(behaviour) = mac.behaviour() {
        let host = behaviour.host;
        if host.is_going_down {
            agents.clear();
            reboot(&mac)?;
            continue;
        }
        agents.retain(|job, agent| host.jobs.contains(job) && !agent.is_over());
        for (job, file) in host.agents.iter().filter(|(job, _)| host.jobs.contains(*job)) {
            if !agents.contains_key(job) {
                match Agent::start(&mac, job, file) {
                    Ok(agent) => drop(agents.insert(job.clone(), agent)),
                    Err(error) => {
                        complain!("cannot start {job}: {error:#}");
                        sleep(THROTTLE);
                    }
                }
            }
        }
        sleep(POLL);
    }
    Ok(())
}

/// The delay is read again and again, so that a test can end a long one.
fn reboot(mac: &Mac) -> Result<()> {
    mac.power_off()?;
    let down = Instant::now();
    while down.elapsed() < mac.behaviour()?.delays.reboot.saturating_add(SHORTEST_REBOOT) {
        sleep(POLL);
    }
    mac.reboot()
}

impl Agent {
    fn start(mac: &Mac, job: &str, file: &Path) -> Result<Self> {
        let mut plist: Plist = plist::from_file(file)?;
        let (program, args) = plist.program_arguments.split_first().context("it has no program")?;
        let log = File::options().create(true).append(true).open(&plist.standard_out_path)?;
        // The agent's own PATH has the folders of this machine's `shutdown`.
        let path = format!("{}:/usr/bin:/bin", mac.folder.bin().display());
        plist.environment_variables.insert("PATH".into(), path);
        let mut command = Command::new(program);
        command.args(args).envs(&plist.environment_variables).env("HOME", mac.home());
        command.current_dir(mac.system_path("/")).process_group(0);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let (pid_file, started) = (mac.folder.agent_pid(job), Instant::now());
        let mut agent = Self { child, tripwire: None, pid_file, started };
        agent.tripwire = Some(Tripwire::killing_group_of(&agent.child)?);
        fs::write(&agent.pid_file, agent.child.id().to_string())?;
        Ok(agent)
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Whether it has been booted out, or has exited and may be started again.
    fn is_over(&mut self) -> bool {
        if self.has_exited() {
            let _ = fs::remove_file(&self.pid_file);
            return self.started.elapsed() >= THROTTLE;
        }
        !self.pid_file.exists()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Until it has been waited for, no other process can have its id.
        if !self.has_exited() {
            let _ = kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM);
        }
        let asked = Instant::now();
        while !self.has_exited() && asked.elapsed() < EXIT_TIMEOUT {
            sleep(POLL / 10);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = fs::remove_file(&self.pid_file);
        self.tripwire.take().into_iter().for_each(Tripwire::disarm);
    }
}
