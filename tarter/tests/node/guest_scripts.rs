//! The guest's scripts under each shell, with every pool key missing, empty and odd.
//!
//! A macOS guest's `sh` is bash unless its image has chosen dash or zsh.

use std::fs;

use tartfleet_sim::mac::TART_2_41;

use crate::{controller::JIT_CONFIG, rig::*};

const ODD: &str = " it's \"$HOME\" `id` $(id) \\n\\c %s * & <é>\nstart x\t7\n\n";
/// A shell keeps these names for itself, or one of our scripts uses them.
const AWKWARD_NAMES: [&str; 6] = ["status", "path", "folder", "code", "IFS", "tartfleet_hook"];

#[derive(Clone, Default)]
struct Pool {
    env: Vec<(&'static str, &'static str)>,
    /// With what it prints.
    before_job: Option<(&'static str, &'static str)>,
    softnet: Option<Softnet>,
    /// The path within the shared folder.
    folder: Option<&'static str>,
    guest: GuestSettings,
}

type Change = fn(&mut Pool);

const EMPTY: [Change; 3] = [
    |pool| pool.env.push(("EMPTY", "")),
    |pool| pool.before_job = Some(("", "")),
    |pool| pool.softnet = Some(Softnet::default()),
];

const ODD_VALUES: [Change; 11] = [
    |pool| pool.env.push(("ODD", ODD)),
    |pool| pool.env.extend(AWKWARD_NAMES.map(|name| (name, "odd-value"))),
    |pool| pool.before_job = Some(("#!/bin/sh\necho 'with a #! line'\n", "with a #! line\n")),
    |pool| pool.before_job = Some(("printf '%s' 'é \\c \"$x\"' # no newline", "é \\c \"$x\"")),
    |pool| {
        let dns = ["9.9.9.9", "10.0.0.2"].map(|ip| ip.parse().unwrap()).into();
        pool.softnet = Some(Softnet { allow: vec!["10.0.0.2/32".parse().unwrap()], dns });
    },
    |pool| pool.folder = Some("it's a $folder & more"),
    |pool| pool.guest.remote_login = true,
    |pool| pool.guest.screen_sharing = true,
    |pool| pool.guest.privacy_grants = true,
    |pool| pool.guest.random_serial = true,
    |pool| (pool.guest.disk_size, pool.guest.display) = ("1GB".parse().ok(), "1x1px".parse().ok()),
];

/// No key, each key alone, and all of them together.
fn pools() -> impl Iterator<Item = Pool> {
    let alone = EMPTY.iter().chain(&ODD_VALUES).map(std::slice::from_ref);
    [&[][..], &EMPTY, &ODD_VALUES].into_iter().chain(alone).map(|changes| {
        let mut pool = Pool::default();
        changes.iter().for_each(|change| change(&mut pool));
        pool
    })
}

fn try_pool(node: &mut Node, pool: &Pool) {
    let folder = pool.folder.map(|name| {
        let path = node.path("").canonicalize().unwrap().join("shared").join(name);
        fs::create_dir_all(&path).unwrap();
        Folder { name: "cache".parse().unwrap(), path: path.to_str().unwrap().parse().unwrap() }
    });
    node.spec.folders = folder.into_iter().collect();
    (node.spec.softnet, node.spec.guest) = (pool.softnet.clone(), pool.guest);
    let mut state = node.controller.state.lock();
    state.pool.env = pool.env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    state.pool.before_job = pool.before_job.map(|(script, _)| script.into());
    drop(state);

    let runner = node.busy_runner();
    assert_eq!(node.configs(&runner), format!("{JIT_CONFIG}\n"));
    // The shell that plays the runner sets its own IFS.
    for (name, value) in pool.env.iter().filter(|(name, _)| *name != "IFS") {
        assert_eq!(node.job_prints(&runner, &format!("printenv {name}")), format!("{value}\n"));
    }
    let hook =
        r#"[ -z "$ACTIONS_RUNNER_HOOK_JOB_STARTED" ] || sh -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED""#;
    assert_eq!(node.job_prints(&runner, hook), pool.before_job.map_or("", |(_, prints)| prints));
    let priority = if pool.guest.privacy_grants { "20" } else { "31" };
    assert_eq!(node.job_prints(&runner, "ps -o pri= -p $$").trim(), priority);
    assert_eq!(node.reaches(&runner, "127.0.0.1 22"), Reach::of(pool.guest.remote_login));
    assert_eq!(node.reaches(&runner, "127.0.0.1 5900"), Reach::of(pool.guest.screen_sharing));
    assert!(node.resolves(&runner, "github.com"));

    let shell = include_str!("../../guest/shell.sh");
    let mut exec = node.mac.command();
    exec.args(["exec", runner.as_str(), "sh", "-c", shell, "shell", runner.as_str()]);
    let output = exec.args(["sh", "-c", r#"printf %s "${ODD-none}""#]).output().unwrap();
    let odd = pool.env.iter().find(|(name, _)| *name == "ODD").map_or("none", |var| var.1);
    let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(printed, [odd, ""]);

    node.tell(&runner, "exit 0");
    node.ends(&runner, Reason::JobEnded);
    let log = node.runner_log(&runner);
    let unexpected = |line: &&str| !line.starts_with("2026-") && !line.contains("VM");
    assert_eq!(Vec::from_iter(log.lines().filter(unexpected)), ["[tarter] its job ended"]);
    node.unassign(&runner);
}

fn try_shell(shell: &str) {
    let mut node = Node::new(TART_2_41);
    node.mac.use_guest_shell(shell).unwrap();
    node.run(&format!("--share-folder {}/shared", node.path("").canonicalize().unwrap().display()));
    for (number, pool) in pools().enumerate() {
        eprintln!("pool {number}");
        try_pool(&mut node, &pool);
    }
    a_new_runner_program_keeps_the_images_files(&node);
}

fn a_new_runner_program_keeps_the_images_files(node: &Node) {
    let warm = node.warm_runner();
    let folder = guest_home(&node.mac, &warm).join("actions-runner");
    let kept = [".env", ".setup_info", "_work/_tool/a file"];
    fs::create_dir_all(folder.join("_work/_tool")).unwrap();
    for file in kept.into_iter().chain(["bin/old.dll"]) {
        fs::write(folder.join(file), "the image's").unwrap();
    }
    crate::programs::release(node, "2.400.0");
    until("the new program is complete", || {
        let version = fs::read_to_string(folder.join("bin/version")).unwrap_or_default();
        version.trim() == "2.400.0" && kept.iter().all(|file| folder.join(file).exists())
    });
    assert!(!folder.join("bin/old.dll").exists());
}

#[test]
fn under_dash() {
    try_shell("dash");
}

#[test]
fn under_bash() {
    try_shell("bash");
}

#[test]
fn under_zsh() {
    try_shell("zsh");
}
