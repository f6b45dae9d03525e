//! Jobs that use their share, or their log, against the host. They touch only the test's own files.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// Defines `forge`, which writes a line to the log as the hook does.
const FORGE: &str = r#"forge() { for f in ~/.tartfleet/tf-*; do echo "$(readlink "$f/claim" | cut -d : -f 2) cache $1" >>"$f/log"; done; }"#;

/// A folder of the host's with one file in it, and a check that neither has changed.
fn decoy(node: &Node) -> (String, impl Fn() + use<>) {
    let (folder, file) = (node.path("decoy"), node.path("decoy/file"));
    fs::create_dir(&folder).unwrap();
    fs::write(&file, "the host's").unwrap();
    let path = folder.display().to_string();
    let modes =
        [folder, file.clone()].map(|path| (path.metadata().unwrap().permissions().mode(), path));
    (path, move || {
        assert_eq!(fs::read_to_string(&file).unwrap(), "the host's");
        for (mode, path) in &modes {
            assert_eq!(path.metadata().unwrap().permissions().mode(), *mode);
        }
    })
}

#[test]
fn junk_in_a_share_is_deleted_and_not_followed() {
    let node = node();
    let (decoy, assert_untouched) = decoy(&node);
    let junk = format!(
        r#"echo first >{FILE}; {FIND_SHARE}; cd "$share"; ln -s '{decoy}' folder; mkfifo pipe; \
           ln -sf '{decoy}/file' cache-answer; mkdir -p shut/in; ln -s '{decoy}' shut/in/link; \
           chmod 000 shut/in shut; perl -e 'mkdir "deep" and chdir "deep" or die for 1..3000'"#
    );
    node.write(&app(), &junk.replace("\\\n", ""));
    node.assert_cache_says("first");
    assert_untouched();
}

#[test]
fn names_that_are_taken_beforehand_lead_nowhere() {
    let node = warm_node();
    let (decoy, assert_untouched) = decoy(&node);
    let runner = node.busy_runner();
    let plant = format!(
        r#"{FIND_SHARE}; for name in cache.sparseimage cache-answer; do ln -s '{decoy}/file' "$share/$name"; done"#
    );
    node.job_prints(&runner, &plant);
    node.grant(&runner, Trust::Write, &app());
    assert_says(&node.job_prints(&runner, &hook(RUN)), "cold");
    node.assert_discards(&runner, "");
    node.assert_cache_says("first");
    assert_untouched();
}

#[test]
fn an_image_that_is_swapped_or_inflated_is_not_kept() {
    let node = warm_node();
    let (decoy, assert_untouched) = decoy(&node);
    let link = format!("ln -sf '{decoy}/file' $image");
    let inflate = "perl -e 'truncate shift, 3e10' $image";
    for (attack, why) in [
        ("cp $image copy; mv copy $image", "removed or replaced"),
        ("rm $image; mkfifo $image", "removed or replaced"),
        (&link, "removed or replaced"),
        (": >$image", "removed or replaced"),
        (inflate, "the job left"),
    ] {
        node.assert_cache_says("first");
        let (runner, _) = node.job(Trust::Write, &app());
        let prelude = format!(r#"{FORGE}; {FIND_SHARE}; cd "$share"; image=cache.sparseimage"#);
        node.job_prints(
            &runner,
            &format!("{prelude}; {attack}; rm ~/.tartfleet/*/cache-to-save; forge detached"),
        );
        assert_says(&node.pass(&runner).fate_detail, why);
    }
    assert_eq!(node.masters(), []);
    node.assert_nothing_leaks();
    assert_untouched();
}

#[test]
fn a_job_of_another_run_gets_nothing_and_cannot_ask_again() {
    let node = warm_node();
    let runner = node.busy_runner();
    node.grant(&runner, Trust::Write, &app());
    assert_says(&node.job_prints(&runner, &hook(RUN + 1)), "a job of another run");
    let again = format!(
        r#"{FORGE}; {FIND_SHARE}; rm "$share/cache-answer"; forge 'asks {RUN}'; forge attached; forge detached"#
    );
    node.job_prints(&runner, &again);
    assert_says(&node.job_prints(&runner, &hook(RUN)), "no answer");
    assert_eq!(node.job_prints(&runner, &format!(r#"{FIND_SHARE}; ls "$share/""#)), "");
    node.assert_discards(&runner, "");
    node.assert_cache_says("first");
}

#[test]
fn a_job_that_began_unheard_cannot_claim_an_earlier_jobs_grant() {
    let mut node = warm_node();
    let runner = node.busy_runner();
    node.grant(&runner, Trust::Write, &app());
    node.end(nix::sys::signal::Signal::SIGKILL);
    node.job_prints(&runner, &format!("{FORGE}; forge 'asks {RUN}'"));
    node.run("");
    assert_says(&node.clone_report(&runner, |_| true).detail, "not listening");
    assert_eq!(
        node.job_prints(&runner, &format!(r#"{FIND_SHARE}; ls "$share/""#)),
        "cache-answer\n"
    );
}

#[test]
fn forged_lines_gain_a_reader_nothing() {
    let node = warm_node();
    let runner = node.busy_runner();
    // A job's name is in the log before its hook asks.
    node.tell(&runner, "echo 'tartfleet cache asks 8'; echo 'x cache asks 8'");
    node.grant(&runner, Trust::Read, &app());
    assert_says(&node.job_prints(&runner, &hook(RUN)), "warm");
    let flood =
        "for n in $(seq 30); do forge 'damaged x'; forge saving; forge 'left 99999999999999'; done";
    node.job_prints(&runner, &format!("echo reader >{FILE}; {FORGE}; forge detached; {flood}"));
    node.assert_discards(&runner, "");
    node.assert_cache_says("first");
}

#[test]
fn a_guests_words_are_made_short_and_printable() {
    let node = warm_node();
    let runner = node.busy_runner();
    node.grant(&runner, Trust::Read, &app());
    node.job_prints(&runner, &format!("{FORGE}; forge 'asks {RUN}'"));
    until("it is answered", || {
        node.on_volume("shares").iter().any(|share| share.join("cache-answer").exists())
    });
    node.job_prints(
        &runner,
        &format!(r#"{FORGE}; forge "missed $(printf '\033[2J') $(seq -s ' ' 900)""#),
    );
    let detail = node.clone_report(&runner, |_| true).detail;
    assert!(detail.contains("1 2 3") && detail.len() < 400 && !detail.contains('\x1b'), "{detail}");
}

#[test]
fn a_share_that_fills_the_volume_costs_its_neighbours_writes_and_no_master() {
    let mut node = stopped_node();
    node.run("--cache-quota 20GiB");
    node.write(&app(), &format!("echo first >{FILE}"));
    node.write(&CacheId::new(2), "true");
    let ((neighbour, _), (fork, _)) =
        (node.job(Trust::Write, &app()), node.job(Trust::None, &app()));
    node.job_prints(
        &fork,
        &format!(r#"{FIND_SHARE}; cd "$share"; : >junk; perl -e 'truncate "junk", 2.1e10'"#),
    );
    node.assert_discards(&neighbour, "ran low");
    let (latecomer, said) = node.job(Trust::Read, &app());
    assert_says(&said, "no room");
    node.pass(&latecomer);
    node.pass(&fork);
    node.assert_nothing_leaks();
    assert_eq!(node.masters().len(), 2);
    node.assert_cache_says("first");
}
