//! Which releases of Tart and of macOS a node accepts, and what it advises for the others.

use semver::Version;
use tartfleet_sim::mac::{DiskFormat, TART_2_34, TART_2_35, TART_2_37, TART_2_41};

use crate::rig::{CheckState::*, *};

const UPGRADE: &str = "brew upgrade openai/tools/softnet openai/tools/tart";

#[test]
fn each_release_gets_its_verdict_and_a_remedy_that_suits_the_hosts_macos() {
    let node = Node::new(TART_2_41);
    for (tart, macos, state, words) in [
        (TART_2_35, "26.1", Warning, ["can end a job", UPGRADE]),
        (TART_2_37, "26.1", Failed, ["2.39.0", UPGRADE]),
        (Version::new(2, 39, 0), "26.1", Passed, ["Tart", "2.39.0"]),
        (TART_2_35, "15.7", Failed, ["upgrade to macOS 26", "Tart 2.34.0"]),
        (Version::new(2, 32, 1), "15.7", Failed, ["upgrade to macOS 26", "Tart 2.34.0"]),
        (TART_2_34, "15.7", Warning, ["can end a job", "upgrade to macOS 26"]),
    ] {
        node.mac.change(|mac| (mac.version, mac.host.macos) = (tart, macos.into())).unwrap();
        let checks = node.doctor("").0;
        let find = |name| checks.iter().find(|check| check.name == name).unwrap();
        assert_eq!(find("tart").state, state, "{}", find("tart"));
        words.iter().for_each(|words| assert_says(&find("tart").to_string(), words));
        assert_eq!(find("macos").state, if macos == "26.1" { Passed } else { Warning });
    }
}

#[test]
fn an_image_that_needs_a_newer_macos_is_not_blamed_on_the_node() {
    let mut node = Node::new(TART_2_34);
    let [asif, newer] = ["registry.example.com/ci/asif:1", "registry.example.com/ci/newer:1"];
    node.mac
        .change(|mac| {
            mac.host.macos = "15.7".into();
            mac.images.entry(asif.into()).or_default().disk_format = DiskFormat::Asif;
            mac.images.entry(newer.into()).or_default().oldest_host = 26;
        })
        .unwrap();
    node.run("");
    for image in [asif, newer] {
        node.mac.cache_image(image).unwrap();
        node.spec.image = image.parse().unwrap();
        let runner = node.assign();
        let detail = node.ends(&runner, Reason::StartFailed);
        let outcome = node.reports(&runner).pop().unwrap().outcome.unwrap();
        assert_eq!(outcome.blame, Some(FailureCause::HostTooOld), "{detail}");
    }
}
