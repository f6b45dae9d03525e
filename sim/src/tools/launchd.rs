//! `launchctl`. A daemon is run once, among the stand-in tools, and an agent is only noted, for
//! the Mac's `launchd` to run.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{AS_ROOT, Call, unknown};
use crate::console::say;
use crate::files::entries;
use crate::mac::folder::Folder;

/// A Mac that is isolated from the start has this job, as if from an earlier install.
const FILTER_DAEMON: &str = "system/dev.tartfleet.metadata-block";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    label: String,
    program_arguments: Vec<String>,
    working_directory: Option<String>,
    #[serde(default)]
    run_at_load: bool,
}

/// Does what launchd does as the Mac starts.
pub fn start_daemons(mac: &Folder) -> Result<()> {
    let call = Call::new(mac.clone(), true)?;
    let daemons = entries(&mac.system_path("/Library/LaunchDaemons"))?;
    daemons.iter().try_for_each(|file| call.bootstrap("system", file))
}

impl Call {
    pub(super) fn launchctl(&self, args: &[&str]) -> Result<()> {
        match *args {
            ["print", FILTER_DAEMON] if self.host.isolated => Ok(()),
            ["bootout", FILTER_DAEMON] if self.host.isolated => {
                self.need_root("launchctl")?;
                self.change(|host| host.isolated = false)
            }
            ["print", job] => {
                ensure!(self.host.jobs.contains(job), "Could not find service \"{job}\"");
                say!("{job} = {{");
                if let Some(file) = self.host.agents.get(job) {
                    say!("\tpath = {}", file.display());
                }
                if let Ok(pid) = fs::read_to_string(self.mac.agent_pid(job)) {
                    say!("\tstate = running\n\tpid = {pid}");
                }
                say!("}}");
                Ok(())
            }
            ["bootstrap", "system", file] => {
                self.need_root("launchctl")?;
                self.bootstrap("system", &self.inside(file)?)
            }
            ["bootstrap", domain, file] if domain == format!("gui/{}", self.host.uid) => {
                let no_session = "Bootstrap failed: 125: Domain does not support specified action";
                ensure!(self.host.logged_in, no_session);
                self.bootstrap(domain, file.as_ref())
            }
            ["bootout", job] => {
                if job.starts_with("system/") {
                    self.need_root("launchctl")?;
                }
                let was_loaded = self.change(|host| {
                    host.agents.remove(job);
                    host.jobs.remove(job)
                })?;
                let _ = fs::remove_file(self.mac.agent_pid(job));
                ensure!(was_loaded, "Boot-out failed: 3: No such process");
                Ok(())
            }
            _ => unknown("launchctl", args),
        }
    }

    fn bootstrap(&self, domain: &str, file: &Path) -> Result<()> {
        let failed = "Bootstrap failed: 5: Input/output error";
        let job: Job = plist::from_file(file).context(failed)?;
        let name = format!("{domain}/{}", job.label);
        let is_new = self.change(|host| {
            host.agents.extend((domain != "system").then(|| (name.clone(), file.into())));
            host.jobs.insert(name)
        });
        ensure!(is_new?, failed);
        if domain == "system" && job.run_at_load {
            let (program, args) = job.program_arguments.split_first().context(failed)?;
            // Without the sbin folders, which hold the real `pfctl`.
            let path = format!("{}:/usr/bin:/bin", self.mac.bin().display());
            let mut daemon = Command::new(program);
            daemon.args(args).env_clear().env("PATH", path).env(AS_ROOT, "1");
            daemon.current_dir(self.inside(job.working_directory.as_deref().unwrap_or("/"))?);
            // How it ends is no concern of whoever loaded it.
            daemon.stdin(Stdio::null()).output()?;
        }
        Ok(())
    }
}
