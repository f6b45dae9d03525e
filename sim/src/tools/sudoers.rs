//! `sudo -l` and `visudo`. They know one form of rule, which gives a command to a user with no
//! password. Anything else that the stand-in `sudo` is asked counts as having had its password typed.

use std::fs;

use anyhow::{Result, ensure};

use super::Call;
use crate::console::say;
use crate::files::entries;
use crate::mac::Host;

impl Call {
    pub(super) fn list_rules(&self) -> Result<()> {
        let commands = self.commands_without_password()?;
        ensure!(!commands.is_empty(), "sudo: a password is required");
        say!("User {} may run the following commands on mac:\n    (ALL) ALL", Host::USER);
        commands.iter().for_each(|command| say!("    (root) NOPASSWD: {command}"));
        Ok(())
    }

    pub(super) fn may_shut_down(&self, args: &[&str]) -> Result<bool> {
        let command = format!("/sbin/shutdown {}", args.join(" "));
        Ok(self.commands_without_password()?.contains(&command))
    }

    pub(super) fn check_rules(&self, file: &str) -> Result<()> {
        self.need_root("visudo")?;
        let text = fs::read_to_string(self.inside(file)?)?;
        ensure!(rules(&text).all(|rule| rule.is_some()), "{file}: syntax error");
        say!("{file}: parsed OK");
        Ok(())
    }

    fn commands_without_password(&self) -> Result<Vec<String>> {
        let mut commands = Vec::new();
        // As with the real one, a file with a dot in its name is skipped.
        let files = entries(&self.mac.system_path("/etc/sudoers.d"))?;
        for file in files.iter().filter(|file| file.extension().is_none()) {
            let text = fs::read_to_string(file)?;
            let ours = rules(&text).flatten().filter(|(user, _)| *user == Host::USER);
            commands.extend(ours.map(|(_, command)| command.to_owned()));
        }
        Ok(commands)
    }
}

/// Each rule's user and command, or `None` for a line that is no rule.
fn rules(text: &str) -> impl Iterator<Item = Option<(&str, &str)>> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (user, command) = line.split_once(" ALL = (root) NOPASSWD: ")?;
        command.starts_with('/').then_some((user.trim_matches('"'), command))
    })
}
