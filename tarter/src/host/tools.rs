//! The driver for macOS's own programs. All that tarter reads or changes of the system, its files
//! included, goes through here.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use strum::IntoEnumIterator;
use tartfleet_model::{printable, time::brief};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::tart::Tart;

const SYSTEM_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"];
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    Cat,
    Chmod,
    Defaults,
    Id,
    Launchctl,
    Lsof,
    Pfctl,
    Pmset,
    Ps,
    Rm,
    Security,
    Sudo,
    SwVers,
    Sysctl,
    Tee,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{tool}` failed: {complaint}")]
pub struct Error {
    pub tool: Tool,
    pub complaint: String,
}

/// What a tool printed.
pub type Answer = Result<String, Error>;

/// Whom a tool runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum As {
    User,
    /// Through `sudo`, which may ask for a password, and so has no deadline.
    Root,
}

pub struct Tools(BTreeMap<Tool, PathBuf>);

impl Tools {
    /// Finds each beside `tart`, or else in the system's folders.
    pub fn new(tart: &Tart) -> Self {
        let tart = tart.program();
        let beside = tart.as_deref().and_then(Path::parent);
        let find = |tool: Tool| {
            let folders = beside.into_iter().chain(SYSTEM_FOLDERS.map(Path::new));
            Some((tool, folders.map(|it| it.join(tool.to_string())).find(|it| it.is_file())?))
        };
        Self(Tool::iter().filter_map(find).collect())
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

    /// Writes a file that is root's, and that anyone may read.
    pub async fn write_as_root(&self, path: &str, text: &str) -> Result<(), Error> {
        self.feed(As::Root, Tool::Tee, &[path], text).await?;
        self.run(As::Root, Tool::Chmod, &["644", path]).await.map(drop)
    }

    async fn feed(&self, who: As, tool: Tool, args: &[&str], input: &str) -> Answer {
        let mut command = match who {
            As::User => Command::new(self.path(tool)?),
            As::Root => {
                let mut sudo = Command::new(self.path(Tool::Sudo)?);
                sudo.arg(self.path(tool)?);
                sudo
            }
        };
        command.args(args).env("LC_ALL", "C").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // If it will not read, its complaint says why.
                stdin.write_all(input.as_bytes()).await.ok();
            }
            child.wait_with_output().await
        };
        let failed = |why: String| Error { tool, complaint: printable(why.trim(), 300) };
        let output = timeout(if who == As::Root { Duration::MAX } else { PATIENCE }, output)
            .await
            .map_err(|_| failed(format!("no answer within {}", brief(PATIENCE))))?
            .map_err(|error| failed(error.to_string()))?;
        match (output.status.success(), output.stderr.is_empty()) {
            (true, _) => Ok(String::from_utf8_lossy(&output.stdout).into()),
            (false, true) => Err(failed(output.status.to_string())),
            (false, false) => Err(failed(String::from_utf8_lossy(&output.stderr).into())),
        }
    }

    fn path(&self, tool: Tool) -> Result<&PathBuf, Error> {
        self.0.get(&tool).ok_or_else(|| Error { tool, complaint: "it is not installed".into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Or else the demo would reach the real one.
    #[test]
    fn every_tool_has_a_stand_in() {
        for tool in Tool::iter().map(|tool| tool.to_string()) {
            assert!(tartfleet_sim::TOOLS.contains(&tool.as_str()), "{tool}");
        }
    }
}
