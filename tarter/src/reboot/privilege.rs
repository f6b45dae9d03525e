//! The one command that tarter may run as root, and the rule of `sudo` that allows it.

use anyhow::{Context, ensure};

use crate::host::tools::{As, Error, Tool, Tools};

pub const ARGUMENTS: [&str; 2] = ["-r", "now"];
const COMMAND: &str = "/sbin/shutdown -r now";
pub const FILE: &str = "/etc/sudoers.d/tartfleet";
/// `sudo` ignores a file whose name has a dot.
const DRAFT: &str = "/etc/sudoers.d/tartfleet.draft";

/// The text of [`FILE`]. A rule that has arguments allows no others.
pub fn rule(user: &str) -> anyhow::Result<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@".contains(letter);
    ensure!(!user.is_empty() && user.chars().all(is_plain), "{user:?} cannot be named in sudoers");
    Ok(format!(
        "# Lets tarter reboot this Mac. `tarter uninstall` removes it.\n\
         \"{user}\" ALL = (root) NOPASSWD: {COMMAND}\n"
    ))
}

/// Writes or removes [`FILE`]. It is checked before it takes effect, as a mistake would break `sudo`.
pub async fn write(tools: &Tools, text: Option<&str>) -> anyhow::Result<()> {
    let Some(text) = text else {
        return Ok(tools.run(As::Root, Tool::Rm, &["-f", FILE]).await.map(drop)?);
    };
    let install = async {
        tools.write_as_root(DRAFT, "440", text).await?;
        tools.run(As::Root, Tool::Visudo, &["-c", "-f", DRAFT]).await?;
        tools.run(As::Root, Tool::Mv, &[DRAFT, FILE]).await
    };
    let installed = install.await;
    if installed.is_err() {
        tools.run(As::Root, Tool::Rm, &["-f", DRAFT]).await.ok();
    }
    installed.map(drop).with_context(|| format!("cannot write {FILE}"))
}

/// Asks `sudo` for its rules. Asking about the command itself would not tell whether that needs a
/// password.
pub async fn is_granted(tools: &Tools) -> Result<bool, Error> {
    match tools.ask(Tool::Sudo, &["-n", "-l"]).await {
        Ok(listing) => Ok(allows(&listing)),
        Err(error) if error.may_have_worked() => Err(error),
        // It will not even list them for a user who always needs a password.
        Err(_) => Ok(false),
    }
}

/// Whether the last rule that covers the command needs no password.
fn allows(listing: &str) -> bool {
    let mut is_allowed = false;
    for rule in listing.lines().filter_map(|line| line.trim().strip_prefix('(')?.split_once(')')) {
        let (users, commands) = rule;
        if !users.split([' ', ',', ':']).any(|user| ["root", "ALL"].contains(&user)) {
            continue;
        }
        // A tag holds for the rest of its line.
        let mut needs_password = true;
        for entry in commands.split(',') {
            let (tags, command) = entry.rsplit_once(": ").unwrap_or(("", entry));
            if tags.contains("PASSWD") {
                needs_password = !tags.contains("NOPASSWD");
            }
            if ["ALL", "/sbin/shutdown", COMMAND].contains(&command.trim()) {
                is_allowed = !needs_password;
            }
        }
    }
    is_allowed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_rule_with_no_password_counts() {
        let ours = "    (root) NOPASSWD: /sbin/shutdown -r now\n";
        for (listing, want) in [
            (format!("    (ALL) ALL\n{ours}"), true),
            (format!("{ours}    (ALL) ALL\n"), false),
            ("    (ALL : ALL) NOPASSWD: ALL\n".into(), true),
            ("    (ALL) ALL\n    (root) NOPASSWD: /opt/homebrew/bin/softnet\n".into(), false),
            ("    (root) NOPASSWD: /bin/ls, /sbin/shutdown\n".into(), true),
            ("    (root) NOPASSWD: /bin/ls, PASSWD: /sbin/shutdown\n".into(), false),
            ("    (daemon) NOPASSWD: ALL\n".into(), false),
        ] {
            assert_eq!(allows(&listing), want, "{listing}");
        }
    }

    #[test]
    fn a_name_cannot_add_to_the_rule() {
        assert!(rule("ec2-user").unwrap().ends_with("(root) NOPASSWD: /sbin/shutdown -r now\n"));
        assert!(rule("ci\" ALL = NOPASSWD: ALL #").is_err());
    }
}
