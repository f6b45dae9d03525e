//! The driver for macOS's own programs. All that tarter reads or changes of the system, its files
//! included, goes through here.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tartfleet_model::base::{brief, printable};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::tart::Tart;

/// Where macOS keeps its own programs, below the root. Only Apple can write to these folders.
const SYSTEM_FOLDERS: [&str; 4] = ["usr/bin", "bin", "usr/sbin", "sbin"];
/// Where Homebrew keeps programs, below the root. The user can write to it.
const HOMEBREW_FOLDER: &str = "opt/homebrew/bin";
const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    Caffeinate,
    Cat,
    Chflags,
    Chmod,
    Chown,
    Cmp,
    Cp,
    Defaults,
    Df,
    Diskutil,
    Fdesetup,
    Hdiutil,
    Id,
    Ifconfig,
    Install,
    Launchctl,
    Lsof,
    Mv,
    Pfctl,
    Pmset,
    Ps,
    Rm,
    Route,
    Security,
    Shutdown,
    Stat,
    Sudo,
    SwVers,
    Sysctl,
    Taskpolicy,
    Tee,
    Visudo,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{tool}` failed: {complaint}")]
pub struct Error {
    pub tool: Tool,
    pub complaint: String,
}

impl Error {
    /// Whether the tool was killed or timed out, and so never said that it had failed.
    pub fn may_have_worked(&self) -> bool {
        ["signal: ", "no answer within "].iter().any(|start| self.complaint.starts_with(start))
    }
}

/// What a tool printed.
pub type Answer = Result<String, Error>;

/// The user that a tool runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum As {
    User,
    /// Through `sudo`, which may ask for a password, and so has no deadline.
    Root,
    /// Through `sudo`, which fails if it would need a password.
    UnattendedRoot,
}

#[derive(Clone)]
pub struct Tools {
    /// The root folder of the system that the tools belong to.
    root: PathBuf,
}

impl Tools {
    /// The tools of the system that `tart` is installed on.
    pub fn new(tart: &Tart) -> Self {
        tart.tools().clone()
    }

    /// Finds the tools to use with this `tart`. They are those under `/`, unless `tart` lies in
    /// `ROOT/opt/homebrew/bin` and `ROOT` has a macOS of its own, as a test's stand-in does.
    ///
    /// No file inside Homebrew's folder can change that choice. Tools of two systems are never
    /// mixed, so `sudo` is only ever given a program of its own system.
    pub fn of_system_with(tart: &Path) -> Self {
        let homebrew = tart.parent().filter(|path| path.ends_with(HOMEBREW_FOLDER));
        let depth = Path::new(HOMEBREW_FOLDER).components().count();
        homebrew
            .and_then(|folder| folder.ancestors().nth(depth))
            .map(|root| Self { root: root.into() })
            .filter(|tools| tools.path(Tool::SwVers).is_ok())
            .unwrap_or_else(|| Self { root: "/".into() })
    }

    pub async fn ask(&self, tool: Tool, args: &[&str]) -> Answer {
        self.run(As::User, tool, args).await
    }

    pub async fn run(&self, who: As, tool: Tool, args: &[&str]) -> Answer {
        self.feed(who, tool, args, "").await
    }

    /// `None` if there is no such file.
    pub async fn read(&self, who: As, path: &str) -> Result<Option<String>, Error> {
        match self.run(who, Tool::Cat, &[path]).await {
            Err(error) if error.complaint.contains("No such file") => Ok(None),
            text => text.map(Some),
        }
    }

    /// Writes a file that is root's. `mode` is in octal, as for `chmod`.
    pub async fn write_as_root(&self, path: &str, mode: &str, text: &str) -> Result<(), Error> {
        self.feed(As::Root, Tool::Tee, &[path], text).await?;
        self.run(As::Root, Tool::Chmod, &[mode, path]).await.map(drop)
    }

    async fn feed(&self, who: As, tool: Tool, args: &[&str], input: &str) -> Answer {
        let mut command = match who {
            As::User => Command::new(self.path(tool)?),
            As::Root | As::UnattendedRoot => {
                let mut sudo = Command::new(self.path(Tool::Sudo)?);
                sudo.args((who == As::UnattendedRoot).then_some("-n")).arg(self.path(tool)?);
                sudo
            }
        };
        command.args(args).env("LC_ALL", "C").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // If the tool does not read its input, its own error says why.
                stdin.write_all(input.as_bytes()).await.ok();
            }
            child.wait_with_output().await
        };
        let failed = |why: String| Error { tool, complaint: printable(why.trim(), 300) };
        let output = timeout(if who == As::Root { Duration::MAX } else { TIME_LIMIT }, output)
            .await
            .map_err(|_| failed(format!("no answer within {}", brief(TIME_LIMIT))))?
            .map_err(|error| failed(error.to_string()))?;
        match (output.status.success(), output.stderr.is_empty()) {
            (true, _) => Ok(String::from_utf8_lossy(&output.stdout).into()),
            (false, true) => Err(failed(output.status.to_string())),
            (false, false) => Err(failed(String::from_utf8_lossy(&output.stderr).into())),
        }
    }

    /// Where this system has `path`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Where the tool is, for a caller that starts it and keeps it running.
    pub fn path(&self, tool: Tool) -> Result<PathBuf, Error> {
        let places = SYSTEM_FOLDERS.map(|folder| self.root.join(folder).join(tool.to_string()));
        let found = places.into_iter().find(|place| place.is_file());
        found.ok_or_else(|| Error { tool, complaint: "it is not installed".into() })
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn no_file_in_homebrews_folder_makes_it_the_system() {
        let dir = tempfile::tempdir().unwrap();
        let homebrew = dir.path().join("opt/homebrew");
        for folder in SYSTEM_FOLDERS.map(|folder| homebrew.join(folder)) {
            std::fs::create_dir_all(&folder).unwrap();
            Tool::iter()
                .for_each(|tool| std::fs::write(folder.join(tool.to_string()), "").unwrap());
        }
        for tart in [homebrew.join("bin/tart"), homebrew.join("tart")] {
            assert_eq!(Tools::of_system_with(&tart).root, Path::new("/"));
        }
    }

    /// Nothing is run here, so that a broken guard cannot reboot this machine.
    #[test]
    fn a_stand_in_that_lacks_a_tool_never_gets_this_machines() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(dir.path().join("usr/bin")).unwrap();
        std::fs::write(dir.path().join("usr/bin/sw_vers"), "").unwrap();
        let tools = Tools::of_system_with(&dir.path().join("opt/homebrew/bin/tart"));
        for tool in Tool::iter().filter(|tool| *tool != Tool::SwVers) {
            assert_eq!(tools.path(tool).unwrap_err().complaint, "it is not installed");
        }
    }

    #[test]
    fn every_tool_has_a_stand_in() {
        for tool in Tool::iter().map(|tool| tool.to_string()) {
            assert!(tartfleet_sim::TOOLS.contains(&tool.as_str()), "{tool}");
        }
    }
}
