//! `tartfleet maintain`.

use std::{collections::BTreeSet, fs, time::Duration};

use nix::sys::signal::Signal;
use pty_process::Pty;
use tartfleet_model::view::EventKind;
use tartfleet_service::Daemon;
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{JobState, Records},
    mac::Event,
};
use tartfleet_tests::{Deployment, eventually, in_time, program};
use tokio::process::{Child, Command};

use crate::debugging::answers;

/// Notes each node that it is run for. It waits while `hold-NODE` exists, and fails if `fail-NODE` does.
fn command(fleet: &Deployment) -> Vec<String> {
    let script = r#"cd "$1" && echo "$TARTFLEET_NODE" >>ran
        while [ -e "hold-$2" ]; do sleep 0.05; done
        [ ! -e "fail-$2" ]"#;
    let folder = fleet.path("").display().to_string();
    ["--", "sh", "-c", script, "sh", &folder, "{}"].map(String::from).into()
}

fn ran(fleet: &Deployment) -> String {
    fs::read_to_string(fleet.path("ran")).unwrap_or_default().replace('\n', " ")
}

async fn maintain(fleet: &Deployment, flags: &str) -> Result<String, String> {
    let command = command(fleet);
    let words = ["maintain"].into_iter().chain(flags.split(' '));
    fleet.tartfleet(&Vec::from_iter(words.chain(command.iter().map(String::as_str)))).await
}

fn start_maintain(fleet: &Deployment, flags: &str) -> Daemon {
    let mut process = program("tartfleet");
    process.env("TARTFLEET_DATA_DIR", fleet.path("data")).arg("maintain").args(flags.split(' '));
    Daemon::spawn(process.args(command(fleet)), fleet.path("maintain.log")).unwrap()
}

async fn admissions(fleet: &Deployment) -> Vec<String> {
    let nodes = fleet.admin.nodes().await.unwrap();
    nodes.iter().map(|view| view.node.admission.to_string()).collect()
}

/// The most nodes that had their turns at once, by the controller's stored events.
async fn most_out(fleet: &Deployment) -> usize {
    let (mut out, mut most) = (BTreeSet::new(), 0);
    for event in fleet.admin.events().await.unwrap() {
        match event.kind {
            EventKind::Draining => out.insert(event.subject),
            EventKind::Maintenance => out.remove(&event.subject),
            _ => continue,
        };
        most = most.max(out.len());
    }
    most
}

async fn fleet_of(nodes: usize) -> Deployment {
    let fleet = Deployment::with_pool("", nodes).await;
    fleet.until_nodes_are_tested().await;
    fleet
}

#[tokio::test]
async fn a_run_stops_at_a_failure_and_resumes_there_and_then_starts_afresh() {
    let fleet = fleet_of(3).await;
    fs::write(fleet.path("fail-mac-2"), "").unwrap();
    let error = maintain(&fleet, "--all --settle 0s").await.unwrap_err();
    assert!(error.contains("mac-2 failed, as its command ended with exit status: 1"), "{error}");
    assert_eq!(admissions(&fleet).await, ["Open", "Draining", "Open"]);
    fleet.has_problem("mac-2: left drained by `maintain`").await;

    fs::remove_file(fleet.path("fail-mac-2")).unwrap();
    maintain(&fleet, "--all --settle 0s").await.unwrap();
    assert_eq!(ran(&fleet), "mac-1 mac-2 mac-2 mac-3 ");
    assert_eq!(admissions(&fleet).await, ["Open"; 3]);

    fs::remove_file(fleet.path("ran")).unwrap();
    maintain(&fleet, "--all --settle 0s").await.unwrap();
    assert_eq!(ran(&fleet), "mac-1 mac-2 mac-3 ");
}

#[tokio::test]
async fn a_cordoned_mac_counts_against_the_limit_and_stays_cordoned() {
    let fleet = fleet_of(3).await;
    fleet.tartfleet(&["cordon", "mac-3", "--reason", "bad fan"]).await.unwrap();
    let run = start_maintain(&fleet, "--all --settle 0s");
    eventually("it waits", async || run.logs().contains("these are out: mac-3 (cordoned)")).await;
    assert_eq!(ran(&fleet), "mac-3 ");
    drop(run);

    maintain(&fleet, "--all --settle 0s --max-unavailable 2").await.unwrap();
    assert_eq!((&*ran(&fleet), most_out(&fleet).await), ("mac-3 mac-1 mac-2 ", 1));
    assert_eq!(admissions(&fleet).await, ["Open", "Open", "Cordoned"]);
    assert_eq!(fleet.get("nodes").await[2]["cordon"]["reason"], "bad fan");
}

#[tokio::test]
async fn a_mac_that_goes_down_after_its_command_is_opened_only_once_it_is_back() {
    let mut fleet = fleet_of(2).await;
    let run = start_maintain(&fleet, "mac-1 --settle 1h");
    eventually("it checks", async || run.logs().contains("to restart or to settle")).await;
    fleet.nodes[0].tarter.stop(Signal::SIGKILL).await.unwrap();
    eventually("it waits", async || run.logs().contains("to come back")).await;

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    eventually("it notices", async || run.logs().contains("Waiting for a controller")).await;
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    assert_eq!(admissions(&fleet).await, ["Draining", "Open"]);
    fleet.nodes[0].restart();
    eventually("it ends", async || run.logs().contains("1 of 1 nodes are done")).await;
    assert_eq!(ran(&fleet), "mac-1 ");
    assert_eq!(admissions(&fleet).await, ["Open"; 2]);
}

#[tokio::test]
async fn ctrl_c_opens_a_draining_mac_and_lets_a_running_command_finish() {
    let fleet = fleet_of(2).await;
    fleet.tartfleet(&["cordon", "mac-2"]).await.unwrap();
    let job = fleet.start_endless_job().await;
    fleet.tartfleet(&["uncordon", "mac-2"]).await.unwrap();
    fs::write(fleet.path("hold-mac-2"), "").unwrap();
    let run = start_maintain(&fleet, "--all --settle 0s --max-unavailable 2");
    eventually("the command runs", async || ran(&fleet) == "mac-2 ").await;
    assert!(fleet.tartfleet(&["uncordon", "mac-2"]).await.unwrap_err().contains("is running"));

    run.signal(Signal::SIGINT).unwrap();
    eventually("mac-1 opens", async || admissions(&fleet).await == ["Open", "Draining"]).await;
    fs::remove_file(fleet.path("hold-mac-2")).unwrap();
    eventually("it ends", async || run.logs().contains("interrupted; run the same")).await;
    eventually("mac-2 opens", async || admissions(&fleet).await == ["Open"; 2]).await;

    fleet.github.release(job).unwrap();
    maintain(&fleet, "--all --settle 0s").await.unwrap();
    assert_eq!(ran(&fleet), "mac-2 mac-1 ");
    fleet.assert_all_ran().await;
}

/// Runs `maintain` for mac-1 on a terminal, with `script` as its command.
fn maintain_on_terminal(fleet: &Deployment, script: &str) -> (Pty, Child) {
    let (terminal, theirs) = pty_process::open().unwrap();
    let mut process = program("tartfleet");
    process.env("TARTFLEET_DATA_DIR", fleet.path("data")).current_dir(fleet.path(""));
    process.args(["maintain", "mac-1", "--settle", "0s", "--", "sh", "-c", script]);
    (terminal, pty_process::Command::from(process).kill_on_drop(true).spawn(theirs).unwrap())
}

#[tokio::test]
async fn on_a_terminal_a_command_may_prompt_and_outlives_one_ctrl_c_but_not_two() {
    let fleet = fleet_of(1).await;
    let script = "echo asking; read word </dev/tty; [ $word = sesame ]";
    let (mut terminal, mut run) = maintain_on_terminal(&fleet, script);
    answers(&mut terminal, "", "asking").await;
    answers(&mut terminal, "sesame\n", "1 of 1 nodes are done").await;
    assert!(in_time(run.wait()).await.unwrap().success());

    // The inner shell stands for an update that the command has started.
    let script = "sh -c 'echo $$ >pid; echo begun; until [ -e go ]; do sleep 0.05; done; \
        echo survived; while :; do sleep 0.05; done' && true";
    let (mut terminal, mut run) = maintain_on_terminal(&fleet, script);
    answers(&mut terminal, "", "begun").await;
    answers(&mut terminal, "\x03", "waiting for running commands").await;
    fs::write(fleet.path("go"), "").unwrap();
    answers(&mut terminal, "", "survived").await;
    answers(&mut terminal, "\x03", "killed on an interrupt").await;
    assert!(!in_time(run.wait()).await.unwrap().success());
    let pid = fs::read_to_string(fleet.path("pid")).unwrap();
    eventually("the update has been killed", async || {
        let ps = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().await.unwrap();
        ps.stdout.trim_ascii().first().is_none_or(|state| *state == b'Z')
    })
    .await;
    fleet.has_problem("killed on an interrupt").await;
}

#[tokio::test]
async fn a_running_command_is_cut_short_by_its_timeout_and_by_nobody_elses_reboot() {
    let fleet = fleet_of(2).await;
    fs::write(fleet.path("hold-mac-1"), "").unwrap();
    let error = maintain(&fleet, "mac-1 --timeout 2s").await.unwrap_err();
    assert!(error.contains("its command was killed after"), "{error}");

    let before = ran(&fleet);
    let mut run = start_maintain(&fleet, "mac-1 --settle 0s");
    eventually("the command runs", async || ran(&fleet) != before).await;
    let refusal = fleet.tartfleet(&["reboot", "--all"]).await.unwrap_err();
    assert!(refusal.contains("mac-1 is refused: a `tartfleet maintain` of admin"), "{refusal}");
    run.signal(Signal::SIGHUP).unwrap();
    fs::remove_file(fleet.path("hold-mac-1")).unwrap();
    run.wait().await.unwrap();
    eventually("mac-1 opens", async || admissions(&fleet).await == ["Open"; 2]).await;
}

#[tokio::test]
async fn two_runs_at_once_keep_to_one_limit() {
    let fleet = fleet_of(3).await;
    let other = fleet.tartfleet(&["maintain", "--all", "--settle", "0s", "--", "true"]);
    let (one, other) = tokio::join!(maintain(&fleet, "--all --settle 0s"), other);
    assert_eq!([one.unwrap(), other.unwrap()], ["3 of 3 nodes are done.\n"; 2]);
    assert_eq!((ran(&fleet).len(), most_out(&fleet).await), ("mac-1 ".len() * 3, 1));
}

#[tokio::test]
async fn twenty_macs_are_rebooted_under_load_with_no_job_failed_and_at_most_four_out() {
    let mut fleet = fleet_of(0).await;
    for _ in 0..20 {
        fleet.add_installed_node(Behaviour::default()).await;
    }
    fleet.until_nodes_are_tested().await;
    let load = async {
        loop {
            fleet.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_secs(1)));
            let has_room =
                |records: &Records| records.jobs.len() - records.count(JobState::Completed) < 3;
            fleet.github_sees(has_room).await;
        }
    };
    let mut process = program("tartfleet");
    let own = process.as_std().get_program().to_owned();
    process.env("TARTFLEET_DATA_DIR", fleet.path("data"));
    process.args([
        "maintain",
        "--all",
        "--settle=0s",
        "--max-unavailable=4",
        "--timeout=90s",
        "--",
    ]);
    let output = tokio::select! {
        output = process.arg(own).args(["reboot", "{}"]).output() => output.unwrap(),
        never = load => never,
    };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(most_out(&fleet).await, 4);

    // By each Mac's own record, it went down once, with no VM running, and within its turn.
    let events = fleet.admin.events().await.unwrap();
    for node in &fleet.nodes {
        let time_of = |kind| {
            let found =
                events.iter().find(|event| event.kind == kind && event.subject == node.name);
            found.unwrap().at.unix_millis()
        };
        let turn = time_of(EventKind::Draining)..=time_of(EventKind::Maintenance);
        let mut downs = node.mac.record().unwrap().entries;
        downs.retain(|entry| matches!(entry.event, Event::ShutDown { .. }));
        let [down] = downs.as_slice() else { panic!("{}: {downs:?}", node.name) };
        assert_eq!(down.event, Event::ShutDown { running: 0 });
        assert!(turn.contains(&down.at.as_millisecond()), "{down:?} is outside {turn:?}");
    }
    assert_eq!(admissions(&fleet).await, ["Open"; 20]);
    fleet.assert_all_ran().await;
}
