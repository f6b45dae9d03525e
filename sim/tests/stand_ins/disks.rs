//! Volumes, clones, shares and disk images.

use std::process::Command;

use crate::host::{Host, IMAGE, Ran, finish, spawn};

const ATTACH: &str = r#"share=$(mount | sed -n 's/.* on \(.*\) (AppleVirtIOFS.*/\1/p')/cache
hdiutil attach "$share/a.sparseimage" -owners off -nobrowse -noverify -mountpoint ~/disk"#;

/// Runs a host's tool in a volume of 1 MiB. `@` in an argument stands for that volume's path.
fn tool(host: &Host, line: &str) -> Ran {
    let volume = host.mac.system_path("/Volumes/small").display().to_string();
    let mut words = line.split(' ').map(|word| word.replace('@', &volume));
    finish(spawn(
        Command::new(host.mac.system_path("/usr/bin").join(words.next().unwrap())).args(words),
    ))
}

fn host_with_an_image() -> Host {
    let host = Host::new();
    tool(&host, "diskutil apfs addVolume disk3 APFS small -quota 1048576B").ok();
    tool(&host, "hdiutil create -size 8m -fs APFS -volname a -type SPARSE @/a").ok();
    host
}

#[test]
fn a_clone_needs_a_new_name_on_the_same_volume_and_room() {
    let host = host_with_an_image();
    tool(&host, "cp -c @/a.sparseimage @/b").ok();
    tool(&host, "cp -c @/a.sparseimage @/b").fails(1, "File exists");
    let elsewhere = Command::new(host.mac.system_path("/usr/bin/cp"))
        .arg("-c")
        .args(["/Volumes/small/b", "/var/b"].map(|path| host.mac.system_path(path)))
        .output();
    assert!(String::from_utf8(elsewhere.unwrap().stderr).unwrap().contains("Cross-device link"));
    std::fs::write(host.mac.system_path("/Volumes/small/junk"), vec![0; 1 << 20]).unwrap();
    tool(&host, "cp -c @/b @/c").fails(1, "No space left");
}

#[test]
fn an_image_keeps_its_files_and_has_the_faults_of_the_original() {
    let host = host_with_an_image();
    host.tart(&format!("clone {IMAGE} vm")).ok();
    let volume = host.mac.system_path("/Volumes/small");
    let _run =
        spawn(host.mac.command().args(["run", "vm", &format!("--dir=cache:{}", volume.display())]));
    host.tart("ip vm --wait 30").ok();
    let (image, sh) = (volume.join("a.sparseimage"), |script: &str| {
        host.sh("vm", &format!("{ATTACH} && {script}"))
    });

    // The guest's user may not write to the file at first.
    sh(r#"! touch disk/file && hdiutil detach ~/disk && chmod 666 "$share"/a.*"#).ok();
    sh("echo kept >disk/file; head -c 500000 /dev/zero >disk/big; hdiutil detach ~/disk").ok();
    assert_eq!(sh("cat disk/file; rm disk/big; hdiutil detach ~/disk").ok(), "kept");
    assert!(image.metadata().unwrap().len() > 500_000);
    sh(r#"hdiutil detach ~/disk; hdiutil compact "$share"/a.* -batteryallowed"#).ok();
    assert!(image.metadata().unwrap().len() < 10_000);

    std::fs::rename(&image, volume.join("first")).unwrap();
    std::fs::copy(volume.join("first"), &image).unwrap();
    sh("true").fails(1, "not recognized");
    std::fs::rename(volume.join("first"), &image).unwrap();

    // At the quota, writes are lost without an error.
    sh("head -c 2000000 /dev/zero >disk/big; hdiutil detach ~/disk").ok();
    sh("true").fails(1, "not recognized");
}
