//! Choosing nodes by their labels, in `fleet.yaml` and in a command.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use tartfleet_model::{
    fleet::Fleet,
    node::{NodeLabels, Selector},
};

fn labels(written: &str) -> NodeLabels {
    let pairs = written.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.parse().unwrap(), value.parse().unwrap())).collect()
}

fn fleet(selector: &str) -> String {
    let github = "github: {url: 'https://github.com/acme', token_file: t} # café";
    format!("{github}\npools:\n  - name: macos\n    image: xcode\n    selector: {selector}")
}

#[test]
fn values_stay_as_they_were_written_however_the_file_was_saved() {
    for (written, read) in [
        ("{chip: [m4, M2-Pro]}", "chip=m2-pro,chip=m4"),
        ("{chip: 'm4, m2'}", "chip=m2,chip=m4"),
        ("{macos: 15.10, gpu: yes, rack: 007}", "gpu=yes,macos=15.10,rack=007"),
        ("{macos: [15.10, 26]}", "macos=15.10,macos=26"),
        ("{a: &version 15.10, b: *version}", "a=15.10,b=15.10"),
        ("\n      macos: 26.0", "macos=26.0"),
        ("{team: ['!payments', '! ios']}", "team!=ios,team!=payments"),
    ] {
        let plain = fleet(written);
        for file in [format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n")), plain] {
            let fleet = Fleet::parse(&file).unwrap();
            let selector = &fleet.pools[0].selector;
            assert_eq!(selector.to_string(), read, "{file}");
            assert_eq!(read.parse().as_ref(), Ok(selector));
            assert_eq!(Fleet::parse(&fleet.to_yaml().unwrap()).as_ref(), Ok(&fleet));
        }
    }
}

#[test]
fn a_pool_runs_on_a_dedicated_node_only_if_it_names_it_and_a_command_matches_it_anyway() {
    for (selector, node, matches, selects) in [
        ("chip=m2,m4", "chip=m4", true, true),
        ("chip==m2", "chip=m4", false, false),
        ("chip=m4", "", false, false),
        ("team!=ios", "", true, true),
        ("team!=ios,web", "team=web", false, false),
        ("chip=m4", "chip=m4 dedicated=ios", true, false),
        ("chip=m4", "chip=m4 dedicated=none", true, true),
        ("dedicated!=web", "dedicated=ios", true, false),
        ("dedicated=ios", "dedicated=ios", true, true),
        ("dedicated=ios", "", false, false),
        ("dedicated=ios,none", "", false, true),
    ] {
        let parsed: Selector = selector.parse().unwrap();
        assert_eq!(parsed.matches(&labels(node)), matches, "{selector} on {node}");
        assert_eq!(parsed.selects(&labels(node)), selects, "{selector} on {node}");
    }
    for text in ["", "chip", "chip=", "=m4", "chip=m4,"] {
        assert!(text.parse::<Selector>().is_err(), "{text}");
    }
}

#[test]
fn only_an_admin_admits_a_pool_to_dedicated_nodes_or_lets_it_leave_them() {
    let [open, on_m4, dedicated, either] =
        ["{}", "{chip: m4}", "{dedicated: ios}", "{dedicated: [ios, none]}"]
            .map(|selector| Fleet::parse(&fleet(selector)).unwrap());
    assert_eq!(on_m4.admins_change(&open, &[]), None);
    for (before, after) in [(&open, &dedicated), (&dedicated, &open), (&dedicated, &either)] {
        assert!(after.admins_change(before, &[]).is_some());
    }
}
