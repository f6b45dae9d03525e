//! The volume, its quota, and the host's disk around it.

use std::process::Command;

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};

use super::*;
use crate::doctor::names;

impl Node {
    fn diskutil(&self, args: &str) {
        let mut diskutil = Command::new(self.mac.system_path("/usr/bin/diskutil"));
        assert!(diskutil.args(args.split(' ')).status().unwrap().success());
    }

    /// Stops the node, and makes each of its masters this large.
    fn grow_masters(&mut self, size: ByteSize, edit: impl Fn(&mut Value)) {
        self.assert_nothing_leaks();
        self.end(SIGTERM);
        for file in self
            .on_volume("images")
            .iter()
            .filter(|path| !path.to_str().unwrap().contains("/empty-"))
        {
            fs::File::options().write(true).open(file).unwrap().set_len(size.0).unwrap();
        }
        let file = self.path("data/node/caches.json");
        let mut ledger: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        for master in ledger["masters"].as_object_mut().unwrap().values_mut() {
            master["size"] = size.0.into();
            edit(master);
        }
        fs::write(file, ledger.to_string()).unwrap();
    }
}

/// A node with three masters of this size, of which the first was used longest ago.
fn node_with_three(size: ByteSize, flags: &str) -> (Node, [CacheId; 3]) {
    let (mut node, caches) = (stopped_node(), [1, 2, 3].map(CacheId::new));
    node.run(flags);
    caches.iter().for_each(|cache| node.write(cache, &format!("echo {cache} >{FILE}")));
    node.grow_masters(size, |_| {});
    node.run(flags);
    (node, caches)
}

#[test]
fn the_volume_is_made_as_soon_as_it_is_wanted() {
    let node = node();
    node.assign_caches(|caches| caches.is_wanted = true);
    until("there is room", || node.caches().room == ByteSize::gib(512 - 16));
    let checks = node.doctor("").0;
    assert_says(
        &checks.iter().find(|check| check.name == "caches").unwrap().detail,
        "of 512.0 GiB free",
    );
}

#[test]
fn without_a_volume_no_guest_gets_a_share_until_an_install_has_made_one() {
    let node = node();
    node.mac.change(|mac| mac.host.user_adds_volumes = false).unwrap();
    let (runner, said) = node.job(Trust::Write, &app());
    assert_says(&said, "cold, because its node had no cache volume");
    assert!(!node.record().calls().concat().iter().any(|word| word.starts_with("--dir")));
    let cause = eventually("the cause is given", || node.caches().unavailable);
    assert!(cause.contains("cannot be made") && cause.contains("tarter install"), "{cause}");
    until("doctor warns", || names(&node.doctor("").0, CheckState::Warning) == ["caches"]);
    node.assert_discards(&runner, "");

    let install = node.tarter().args(["install", "-y", "--cache-quota", "40GiB"]).output().unwrap();
    assert!(install.status.success(), "{install:?}");
    node.assign_caches(|caches| caches.is_wanted = true);
    node.quicken_heartbeat();
    until("there is room", || node.caches().room == ByteSize::gib(30));
    node.write(&app(), "true");
}

#[test]
fn a_volume_without_a_quota_is_not_used() {
    let node = node();
    node.diskutil("apfs addVolume disk3 APFS tartfleet-caches -quota 0B");
    node.assign_caches(|caches| caches.is_wanted = true);
    until("it is refused", || {
        node.caches().unavailable.is_some_and(|why| why.contains("no quota"))
    });
}

#[test]
fn a_folder_in_the_volumes_place_is_not_used_and_the_volume_is_mounted_again() {
    let node = warm_node();
    node.assert_nothing_leaks();
    let shares = node.master_file().parent().unwrap().with_file_name("shares");
    node.diskutil("unmount disk3s7");
    fs::create_dir_all(shares).unwrap();
    let (runner, said) = node.job(Trust::Read, &app());
    assert_says(&said, "no cache volume");
    assert_eq!((node.on_volume("shares"), node.masters()), (vec![], vec![]));
    node.pass(&runner);

    fs::remove_dir_all(node.volume()).unwrap();
    node.quicken_heartbeat();
    until("its master is back", || node.masters() == [app()]);
    node.assert_cache_says("first");
}

#[test]
fn masters_go_when_ordered_and_when_idle() {
    let mut node = warm_node();
    node.write(&CacheId::new(2), "true");
    node.assign_caches(|caches| caches.evict = vec![CacheId::new(2)]);
    until("one is left", || node.masters() == [app()]);
    node.grow_masters(ByteSize::mib(1), |master| master["used"] = json!(Time::default()));
    node.run("");
    until("none is left", || node.masters().is_empty());
    node.assert_nothing_leaks();
}

#[test]
fn room_is_made_when_a_job_starts_and_as_it_writes_and_not_for_an_idle_vm() {
    let (node, [oldest, middle, newest]) = node_with_three(ByteSize::gib(5), "--cache-quota 20GiB");
    node.warm_runner();
    let (first, said) = node.job(Trust::Read, &oldest);
    assert_says(&said, "warm");
    assert_eq!(node.masters().len(), 3);
    node.controller.assignment.send_modify(|all| all.runners.retain(|runner| runner.name == first));
    until("a slot is free", || node.status().vms.len() == 1);

    let (second, said) = node.job(Trust::Read, &oldest);
    assert_says(&said, "warm");
    until("the least recently used has gone", || !node.masters().contains(&middle));
    assert!(node.masters().contains(&newest));
    let grow = r#"perl -e 'truncate shift, 9e9' "$share/cache.sparseimage""#;
    node.job_prints(&second, &format!("{FIND_SHARE}; {grow}"));
    until("the other has gone too", || node.masters() == [oldest.clone()]);
}

#[test]
fn masters_give_way_to_vms_and_to_pulls() {
    // The image takes 30 GB, and two VMs need 60.
    let (node, [_, middle, newest]) = node_with_three(ByteSize(15_000_000_000), "");
    node.mac.change(|mac| mac.disk_gb = 125).unwrap();
    node.quicken_heartbeat();
    until("one master has gone", || node.masters() == [middle.clone(), newest.clone()]);
    until("both slots are offered", || node.status().capacity.slots == 2);

    let large = "registry.example.com/ci/large:1";
    let image = tartfleet_sim::mac::Image { disk_gb: 80, ..Default::default() };
    node.mac.change(|mac| drop(mac.images.insert(large.into(), image))).unwrap();
    crate::images::want(&node, &[IMAGE, large]);
    crate::images::becomes(&node, large, ImageState::Ready);
    until("another has gone", || node.masters().len() < 2);
}
