//! What a node tells of its host: in its status and its metrics.

use std::{fs, os::unix::fs::symlink};

use nix::sys::signal::Signal::SIGTERM;
use tartfleet_sim::mac::TART_2_41;

use crate::rig::*;

#[test]
fn a_node_says_what_its_host_offers() {
    let mut node = Node::new(TART_2_41);
    let status = node.run("--share-folder /opt/cache --share-folder /opt/sdks/");
    assert_eq!((status.macos, status.has_softnet), ("26.1.0".parse().ok(), true));
    assert_eq!(
        status.shared_folders,
        ["/opt/cache", "/opt/sdks"].map(|path| path.parse().unwrap())
    );

    node.end(SIGTERM);
    node.mac
        .change(|mac| mac.host.broken_tools = ["softnet".into(), "sw_vers".into()].into())
        .unwrap();
    let status = node.run("");
    assert_eq!((status.macos, status.has_softnet), (None, false));
}

#[test]
fn no_folder_with_credentials_can_be_shared() {
    let node = Node::new(TART_2_41);
    symlink(node.path("data"), node.path("innocent")).unwrap();
    let [home, keys] = ["/Users/ci", "/Users/ci/.ssh/old"].map(|path| node.mac.system_path(path));
    for folder in
        [node.path("data/node"), node.path("tart home"), node.path("innocent"), home, keys]
    {
        let run = node.tarter().args(["run", "--share-folder"]).arg(&folder).output().unwrap();
        assert_says(&String::from_utf8_lossy(&run.stderr), "would let jobs read");
    }
}

#[test]
fn metrics_show_the_host_its_checks_and_each_vm_while_it_runs() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    let runner = node.busy_runner();
    let vm = r#"{pool="macos",slot="1"}"#;
    for line in [
        format!("tarter_vm_cpu_seconds_total{vm} 62.5"),
        format!("tarter_vm_memory_bytes{vm} {}", 3u64 << 30),
        format!("tarter_vm_disk_bytes{vm} 0"),
        format!("tarter_host_memory_bytes {}", node.status().usage.memory_total_bytes),
        r#"tarter_check{check="boot",state="passed"} 1"#.into(),
        r#"tarter_check{check="boot",state="pending"} 0"#.into(),
        r#"tarter_queue_seconds_count{pool="macos"} 1"#.into(),
    ] {
        until(&line, || node.http_get("/metrics").contains(&line));
    }
    let shows = |labels: &str| node.http_get("/metrics").contains(labels);
    let other = r#"{pool="macos",slot="2"}"#;
    node.busy_runner();
    until("the second VM shows", || shows(other));
    node.tell(&runner, "exit 0");
    until("only the second VM is left, in its own slot", || !shows(vm) && shows(other));
    node.ends(&runner, Reason::JobEnded);
    node.busy_runner();
    until("the third VM takes the first one's series", || shows(vm));
    assert!(!shows("runner="));
}

#[test]
fn a_log_that_has_grown_is_trimmed() {
    let mut node = Node::new(TART_2_41);
    fs::write(node.path("log"), vec![b'\n'; 11 << 20]).unwrap();
    node.run(&format!("--trim-log {}", node.path("log").display()));
    assert!(node.log().len() < 1 << 20 && node.log().contains("address="));
    assert_eq!(fs::metadata(node.path("log.1")).unwrap().len(), 11 << 20);
}

#[test]
fn a_node_gives_its_labels_and_tenure() {
    let mut node = Node::new(TART_2_41);
    for (ec2, flags, labels, tenure) in [
        (false, "", "chip=m2-pro macos=26", CapacityType::Owned),
        (
            true,
            "--label team=ios --label chip=m9",
            "chip=m9 macos=26 team=ios",
            CapacityType::Rented,
        ),
        (false, "--rented", "chip=m2-pro macos=26", CapacityType::Rented),
    ] {
        node.mac.change(|mac| mac.host.ec2 = ec2).unwrap();
        node.run(flags);
        let status = eventually("macOS answers", || {
            Some(node.status()).filter(|status| status.macos.is_some())
        });
        let written: Vec<_> =
            status.labels.iter().map(|(key, label)| format!("{key}={label}")).collect();
        assert_eq!((&*written.join(" "), status.tenure), (labels, tenure), "{flags}");
        node.end(SIGTERM);
    }
}

#[test]
fn a_tool_in_homebrews_folder_is_never_run() {
    let mut node = Node::new(TART_2_41);
    let trace = node.path("trace");
    for tool in tartfleet_sim::TOOLS.iter().filter(|&&tool| tool != "softnet") {
        let script = format!("echo {tool} >>'{}'", trace.display());
        write_program(&node.tart().with_file_name(tool), &script);
    }
    let install = node.tarter().args(["install", "--yes"]).output().unwrap();
    assert!(install.status.success(), "{install:?}");
    node.run("");
    node.busy_runner();
    assert_eq!(fs::read_to_string(trace).unwrap_or_default(), "");
}
