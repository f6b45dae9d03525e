//! A guest gets what its pool gives it, and nothing else of the host's.

use std::{fs, os::unix::fs::symlink};

use nix::sys::signal::Signal::SIGTERM;
use tartfleet_sim::mac::{Host, TART_2_41};

use crate::{github, rig::*};

const GATEWAY: &str = "192.168.64.1";
const LAN: &str = "10.0.0.99 443";

fn new_mac() -> Node {
    let node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.host = Host::unprepared()).unwrap();
    node
}

fn install(node: &Node, flags: &[&str]) {
    let output = node.tarter().args(["install", "-y"]).args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Tries the other guest's SSH directly, and then by way of the host.
fn reaches_neighbour(node: &Node, runner: &RunnerName, neighbour: &RunnerName) -> [Reach; 2] {
    let address = node.job_prints(neighbour, "ifconfig | awk '/inet 192/ { printf $2 }'");
    let direct = node.reaches(runner, &format!("{address} 22"));
    node.job_prints(runner, &format!("sudo route -n add -host {address} {GATEWAY}"));
    [direct, node.reaches(runner, &format!("{address} 22"))]
}

#[track_caller]
fn assert_jobs_are_isolated(node: &Node) {
    let (runner, neighbour) = (node.busy_runner(), node.busy_runner());
    assert_eq!(reaches_neighbour(node, &runner, &neighbour), [Reach::Silence, Reach::Silence]);
    for (target, want) in [
        (&*format!("{GATEWAY} 22"), Reach::Silence),
        (&format!("{} 22", Host::LAN_ADDRESS), Reach::Silence),
        (&format!("-s 192.168.64.254 {LAN}"), Reach::Silence),
        ("169.254.169.254 80", Reach::Silence),
        ("127.0.0.1 22", Reach::Refused),
        ("127.0.0.1 5900", Reach::Refused),
        (LAN, Reach::Open),
        ("192.168.1.5 443", Reach::Open),
        ("203.0.113.7 443", Reach::Open),
    ] {
        assert_eq!(node.reaches(&runner, target), want, "{target}");
    }
    assert!(node.resolves(&runner, "artifacts.corp.internal"));
}

#[test]
fn with_no_setting_a_job_reaches_the_lan_but_neither_the_host_nor_the_other_vm() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    assert_jobs_are_isolated(&node);
}

#[test]
fn an_install_isolates_a_new_mac_across_a_reboot_and_an_upgrade_of_softnet() {
    let mut node = new_mac();
    node.mac.change(|mac| mac.host.ec2 = true).unwrap();
    install(&node, &[]);
    node.mac.reboot().unwrap();
    let upgrade = |copy: &mut String| copy.push_str("# an older build");
    node.mac.change(|mac| mac.host.setuid.values_mut().for_each(upgrade)).unwrap();
    node.run("");
    assert_says(&node.check("isolation", CheckState::Warning), "Softnet has changed");
    assert_jobs_are_isolated(&node);

    install(&node, &[]);
    node.end(SIGTERM);
    node.run("");
    node.check("isolation", CheckState::Passed);
    assert_eq!(node.status().capacity.slots, 2);
}

#[test]
fn an_operator_can_open_one_of_the_hosts_ports() {
    let mut node = new_mac();
    install(&node, &["--allow-host-port=3128"]);
    node.run("--allow-host-port=3128,8080");
    assert_says(&node.check("isolation", CheckState::Warning), "8080, which is still closed");
    let runner = node.busy_runner();
    assert_eq!(node.reaches(&runner, &format!("{GATEWAY} 3128")), Reach::Refused);
    assert_eq!(node.reaches(&runner, &format!("{GATEWAY} 8080")), Reach::Silence);
}

#[test]
fn a_mac_that_is_not_isolated_runs_one_vm_unless_its_operator_says_otherwise() {
    let mut node = new_mac();
    node.run("");
    assert_says(&node.check("isolation", CheckState::Warning), "one VM runs at a time");
    assert_eq!(node.status().capacity.slots, 1);
    let first = node.busy_runner();
    assert_says(&node.ends(&node.assign(), Reason::StartFailed), "one VM at a time");

    node.end(SIGTERM);
    node.run("--allow-unisolated-vms");
    assert_says(&node.check("isolation", CheckState::Passed), "not isolated");
    assert_eq!(node.status().capacity.slots, 2);
    let second = node.busy_runner();
    assert_eq!(reaches_neighbour(&node, &first, &second), [Reach::Silence, Reach::Refused]);
}

#[test]
fn a_job_from_before_the_install_gets_no_neighbour() {
    let mut node = new_mac();
    node.run("");
    let runner = node.busy_runner();
    node.end(SIGTERM);
    install(&node, &[]);
    node.run("");
    assert_says(&node.check("isolation", CheckState::Warning), "from before this Mac was isolated");
    assert_eq!(node.status().capacity.slots, 1);
    node.tell(&runner, "exit 0");
    until("both slots are offered", || node.status().capacity.slots == 2);
    node.check("isolation", CheckState::Passed);
}

#[test]
fn warm_vms_go_when_their_mac_loses_its_isolation_and_jobs_stay() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    let (busy, warm) = (node.busy_runner(), node.warm_runner());
    node.end(SIGTERM);
    node.mac.change(|mac| mac.host.isolated = false).unwrap();
    node.run("");
    node.ends(&warm, Reason::Recycled);
    assert_eq!((node.vms(true), node.status().capacity.slots), (vec![busy.to_string()], 1));
}

#[test]
fn rules_that_nothing_mends_any_more_are_not_believed() {
    let mut node = new_mac();
    install(&node, &[]);
    node.mac.change(|mac| mac.host.jobs.retain(|job| !job.starts_with("system/"))).unwrap();
    node.run("");
    assert_says(&node.check("isolation", CheckState::Warning), "one VM runs at a time");
}

#[test]
fn the_block_of_an_older_install_still_guards_the_metadata_and_is_no_isolation() {
    let mut node = new_mac();
    node.mac.change(|mac| mac.host.ec2 = true).unwrap();
    install(&node, &[]);
    let proof = node.mac.system_path("/var/run/tartfleet-block.proof");
    let boot_id = fs::read_to_string(&proof).unwrap().lines().next().unwrap().to_owned();
    fs::write(proof, boot_id + "\n").unwrap();
    node.run("");
    node.check("metadata", CheckState::Passed);
    assert_says(&node.check("isolation", CheckState::Warning), "packet filter");
}

#[test]
fn a_pool_with_softnet_runs_its_job_with_working_dns_and_no_lan() {
    let mut node = Node::new(TART_2_41);
    (node.spec.softnet, node.spec.must_resolve) =
        (Some(Softnet::default()), Some("github.com".into()));
    node.run("");
    let runner = node.busy_runner();
    assert_eq!(node.reaches(&runner, LAN), Reach::Silence);
    assert_eq!(node.reaches(&runner, &format!("{GATEWAY} 53")), Reach::Silence);
    github::queue_job(&github::start(&node));
    assert_eq!(node.ends(&node.assign(), Reason::JobEnded), "");
}

#[test]
fn a_guest_that_cannot_resolve_its_github_gets_no_config() {
    let mut node = Node::new(TART_2_41);
    node.spec.softnet = Some(Softnet::default());
    node.spec.must_resolve = Some("github.corp.internal".into());
    node.run("--start-timeout 10s");
    assert_says(&node.ends(&node.assign(), Reason::StartFailed), "cannot resolve GitHub's name");
    assert_eq!(node.fetches(), 0);

    let (allow, dns) = (vec!["10.0.0.0/8".parse().unwrap()], vec!["10.0.0.2".parse().unwrap()]);
    node.spec.softnet = Some(Softnet { allow, dns });
    node.end(SIGTERM);
    node.run("");
    node.busy_runner();
}

#[test]
fn a_pool_that_may_reach_everything_still_cannot_reach_the_other_vm() {
    let mut node = Node::new(TART_2_41);
    node.spec.softnet = Some(Softnet { allow: vec!["0.0.0.0/0".parse().unwrap()], dns: vec![] });
    node.run("");
    assert_jobs_are_isolated(&node);
}

with_each_tart!(
    fn a_guest_is_confined_as_its_pool_says(node: &mut Node) {
        let shared = node.path("").canonicalize().unwrap().join("shared");
        fs::create_dir_all(shared.join("cache")).unwrap();
        symlink(node.path("data"), shared.join("escape")).unwrap();
        let folder = |name: &str| Folder {
            name: name.parse().unwrap(),
            path: shared.join(name).to_str().unwrap().parse().unwrap(),
        };
        node.run(&format!("--share-folder {}", shared.display()));
        for (name, why) in [("escape", "outside every --share-folder"), ("gone", "cannot open")] {
            node.spec.folders = vec![folder(name)];
            assert_says(&node.ends(&node.assign(), Reason::StartFailed), why);
        }
        assert_eq!(node.calls("clone"), 0);

        node.spec.folders = vec![folder("cache")];
        node.spec.softnet =
            Some(Softnet { allow: vec!["10.1.0.0/16".parse().unwrap()], dns: vec![] });
        node.idle_runner();
        let record = node.record();
        let run = record.calls().into_iter().find(|call| call[0] == "run").unwrap().join(" ");
        assert_says(&run, "--no-audio --no-clipboard");
        assert_says(&run, &format!("--dir=cache:{}/cache:ro", shared.display()));
        assert_says(&run, "--net-softnet --net-softnet-block=@host,");
        assert_says(&run, "--net-softnet-allow=10.1.0.0/16");
    }

    fn a_job_gets_the_pools_values_and_script_after_the_images_own_hook(node: &mut Node) {
        let value = " it's \"$HOME\" `id` \\n\\c %s\nstart é\t7\n\n";
        let seen = node.path("seen");
        let note = |what: &str| format!("printf '%s|' {what} >>'{}'", seen.display());
        let (images_hook, pools_script) = (note("image"), note(r#"pool "$ODD" "$KEPT" "$EMPTY""#));
        let (github, mac) = (github::start(node), node.mac.clone());
        let mut state = node.controller.state.lock();
        state.pool.env = [("ODD".into(), value.into()), ("EMPTY".into(), "".into())].into();
        state.pool.before_job = Some(pools_script);
        let register = state.on_grant.take().unwrap();
        state.on_grant = Some(Box::new(move |runner| {
            let home = guest_home(&mac, runner);
            write_program(&home.join("hook.sh"), &images_hook);
            let hook = format!("ACTIONS_RUNNER_HOOK_JOB_STARTED={}/hook.sh", home.display());
            fs::write(home.join("actions-runner/.env"), format!("ODD=x\nKEPT=y\n{hook}")).unwrap();
            register(runner)
        }));
        drop(state);
        node.run("");

        github::queue_job(&github);
        assert_eq!(node.ends(&node.assign(), Reason::JobEnded), "");
        assert_eq!(fs::read_to_string(&seen).unwrap(), format!("image|pool|{value}|y||"));
        let arguments = node.record().calls().concat().concat();
        assert!(!arguments.contains("`id`") && !arguments.contains("$ODD"));
    }
);
