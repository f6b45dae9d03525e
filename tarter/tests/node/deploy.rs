//! The commands that set a Mac up, as the guides and `deploy/aws` give them.

use std::process::Command;

use crate::rig::assert_says;

#[test]
fn every_brew_install_names_softnet_too() {
    for text in [
        include_str!("../../../docs/one-mac.md"),
        include_str!("../../../docs/several-macs.md"),
        include_str!("../../../deploy/aws/ami/programs.sh"),
    ] {
        let command = text.lines().find(|line| line.starts_with("brew install")).unwrap();
        assert_says(command, "openai/tools/softnet openai/tools/tart");
    }
}

#[test]
fn an_instance_waits_for_its_automatic_login_but_not_for_ever() {
    let stack = include_str!("../../../deploy/aws/stack.yaml");
    let wait = stack.split_once("echo \"Waiting for the automatic login\"").unwrap().1;
    let wait = wait.split_once("tarter install").unwrap().0;
    // Time passes only in `sleep`, and a wait of a day counts as one without end.
    let clock = "now=0; sleep() { now=$((now + $1)); ((now < 86400)) || exit 9; }; id() { :; }";
    for (login_at, code, words) in [(60, 0, "install"), (u32::MAX, 1, "has not logged in")] {
        let login = format!("launchctl() {{ ((now >= {login_at})); }}");
        let script = format!("set -euo pipefail; {clock}; {login}\n{wait}echo install");
        let output = Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        assert_says(&String::from_utf8_lossy(&output.stdout), words);
    }
}
