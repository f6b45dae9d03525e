//! Images are fetched ahead of use, and never by a clone.

use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
    time::Duration,
};

use nix::{
    sys::signal::{
        Signal::{SIGKILL, SIGTERM},
        kill,
    },
    unistd::Pid,
};
use tartfleet_sim::mac::TART_2_41;

use crate::rig::*;

const NEW: &str = "registry.example.com/ci/xcode:27";

pub fn want(node: &Node, images: &[&str]) {
    let images = images
        .iter()
        .map(|image| WantedImage { image: image.parse().unwrap(), fetch: true, is_spare: false })
        .collect();
    node.controller.assignment.send_modify(|assignment| assignment.images = images);
}

/// Waits until the image is in `state`, and returns the detail.
#[track_caller]
pub fn becomes(node: &Node, image: &str, state: ImageState) -> String {
    let fits = |report: &ImageReport| report.image.as_str() == image && report.state == state;
    eventually("the image is so reported", || node.status().images.into_iter().find(fits)).detail
}

with_each_tart!(
    fn only_an_image_that_is_not_here_is_pulled(node: &mut Node) {
        let untagged = "registry.example.com/ci/base";
        node.before_tart(r#"[ "$TART_NO_AUTO_PRUNE" ] && [ "$CI" ] || exit 1"#);
        node.mac.create_vm("baked").unwrap();
        want(node, &[IMAGE, NEW, untagged, "baked", "unbaked"]);
        node.run("");
        for image in [IMAGE, NEW, untagged] {
            assert_says(&becomes(node, image, ImageState::Ready), "@sha256:");
        }
        becomes(node, "baked", ImageState::Ready);
        assert_says(&becomes(node, "unbaked", ImageState::Failed), "no local VM named unbaked");
        assert_eq!(node.record().pulled(), [NEW, &format!("{untagged}:latest")]);
    }

    fn a_long_pull_holds_up_only_other_pulls(node: &mut Node) {
        let next = "registry.example.com/ci/xcode:28";
        let hour = Duration::from_hours(1);
        node.mac.change(|mac| mac.images.entry(NEW.into()).or_default().pull_time = hour).unwrap();
        want(node, &[NEW]);
        node.run("");
        until("progress shows", || becomes(node, NEW, ImageState::Fetching) != "starting");
        want(node, &[NEW, next, IMAGE]);
        becomes(node, IMAGE, ImageState::Ready);
        node.busy_runner();
        assert_eq!(node.calls("pull"), 1);

        want(node, &[next]);
        becomes(node, next, ImageState::Ready);
        assert_eq!(node.status().images.len(), 1);
    }

    fn a_failed_pull_is_explained_and_tried_again(node: &mut Node) {
        node.mac.inject(Fault::new(FaultKind::ImageMissing).times(1)).unwrap();
        want(node, &[NEW]);
        node.run("");
        becomes(node, NEW, ImageState::Ready);
        let reports = node.statuses().into_iter().flat_map(|status| status.images);
        let failed: Vec<_> = reports.filter(|report| report.state == ImageState::Failed).collect();
        assert_says(&failed[0].detail, "404");
    }

    fn a_pull_waits_for_its_turn_keeps_to_the_order_and_then_goes_on(node: &mut Node) {
        let [later, first] = ["registry.example.com/ci/a:1", "registry.example.com/ci/z:1"];
        let turns = |fetch| {
            let images = [first, later].map(|text| WantedImage {
                image: text.parse().unwrap(),
                fetch,
                is_spare: false,
            });
            move |assignment: &mut Assignment| assignment.images = images.into()
        };
        node.mac.change(|mac| mac.delays.pull = Duration::from_secs(3)).unwrap();
        node.controller.assignment.send_modify(turns(false));
        node.run("");
        becomes(node, first, ImageState::Absent);
        node.controller.assignment.send_modify(turns(true));
        until("progress shows", || {
            becomes(node, first, ImageState::Fetching).contains("% of 24.0 GB")
        });
        node.controller.assignment.send_modify(turns(false));
        becomes(node, first, ImageState::Ready);
        becomes(node, later, ImageState::Absent);
        assert!(!node.record().calls().iter().any(|call| call[0] == "pull" && call[1] == later));
        assert_eq!(node.record().pulled(), [first]);
        let reports = node.statuses().into_iter().flat_map(|status| status.images);
        let mut figures: Vec<_> =
            reports.map(|report| report.detail).filter(|detail| detail.contains('%')).collect();
        figures.dedup();
        assert!(figures.len() < 6, "Tart gave 11, and {figures:?} were passed on");
    }

    fn an_image_held_under_its_tag_is_ready_under_its_digest_with_no_gap(node: &mut Node) {
        node.mac.inject(FaultKind::PullDenied).unwrap();
        want(node, &[IMAGE]);
        node.run("");
        let digest = becomes(node, IMAGE, ImageState::Ready);
        node.spec.image = digest.parse().unwrap();
        let since = node.statuses().len() - 1;
        want(node, &[&digest]);
        becomes(node, &digest, ImageState::Ready);
        node.busy_runner();
        let pinned = Some(node.spec.image.clone());
        assert!(node.statuses()[since..].iter().all(|status| status.images[0].pinned == pinned));
        assert_eq!(node.calls("pull"), 0);
    }

    fn a_login_goes_only_to_its_registry_and_a_refusal_gives_the_cure(node: &mut Node) {
        let (public, plain) = ("public.example.com/ci/base:1", "plain.example.com:5000/base:1");
        node.env = vec![
            ("TART_REGISTRY_HOSTNAME", "registry.example.com"),
            ("TART_REGISTRY_USERNAME", "ci"),
            ("TART_REGISTRY_PASSWORD", "hunter2"),
        ];
        node.before_tart(
            r#"[ -z "$TART_REGISTRY_PASSWORD" ] || { echo "AuthFailed($TART_REGISTRY_PASSWORD)" >&2; exit 1; }"#,
        );
        want(node, &[NEW, public, plain]);
        node.run("--insecure-registry plain.example.com:5000");
        let refusal = becomes(node, NEW, ImageState::Failed);
        assert_says(&refusal, "`tart login registry.example.com`");
        assert_says(&refusal, "AuthFailed(***)");
        becomes(node, plain, ImageState::Ready);
        let record = node.record();
        let pulls = record.calls().into_iter().filter(|call| call[0] == "pull");
        let by_tag = pulls.filter(|call| !call[1].contains('@'));
        let pulls: Vec<_> =
            by_tag.map(|call| (&*call[1], call.contains(&"--insecure".into()))).collect();
        assert_eq!(pulls, [(public, false), (plain, true)]);
        assert!(!node.log().contains("hunter2"));
    }

    fn a_disk_that_its_images_have_filled_asks_to_hold_one_fewer(node: &mut Node) {
        let images = [NEW, "registry.example.com/ci/xcode:28"];
        want(node, &images);
        node.run("");
        images.iter().for_each(|image| _ = becomes(node, image, ImageState::Ready));
        node.mac.change(|mac| mac.disk_gb = 90).unwrap();
        want(node, &[images[1], images[0]]);
        until("it says so", || {
            node.status().images.iter().any(|report| report.room_for == Some(1))
        });
    }

    fn the_controllers_login_goes_to_a_pull_and_into_no_report(node: &mut Node) {
        node.controller.state.lock().login.username = "ci".into();
        node.controller.state.lock().login.password = "hunter2".into();
        node.before_tart(
            r#"[ -z "$TART_REGISTRY_PASSWORD" ] || { echo "AuthFailed($1 $TART_REGISTRY_HOSTNAME $TART_REGISTRY_PASSWORD)" >&2; exit 1; }"#,
        );
        want(node, &[NEW, IMAGE]);
        node.run("");
        let refusal = becomes(node, NEW, ImageState::Failed);
        assert_says(&refusal, "AuthFailed(pull registry.example.com ***)");
        node.busy_runner();
        assert!(!node.log().contains("hunter2"));
    }

    fn an_image_outlives_the_move_of_the_tag_that_it_came_by(node: &mut Node) {
        want(node, &[NEW]);
        node.run("--keep-unused-images 0");
        let digest = becomes(node, NEW, ImageState::Ready);
        want(node, &[&digest]);
        let (repository, hash) = digest.split_once('@').unwrap();
        let folder = node.path("tart home/cache/OCIs").join(repository).join(hash);
        until("Tart marks it", || folder.join(".explicitly-pulled").exists());

        node.mac.change(|mac| mac.images.entry(NEW.into()).or_default().revision = 1).unwrap();
        assert!(node.mac.command().args(["pull", NEW]).output().unwrap().status.success());
        assert!(folder.exists());

        // Once it is unused it goes, and the tag stays with whoever moved it.
        want(node, &[IMAGE]);
        until("it is deleted", || node.record().deleted().contains(&digest.as_str()));
        assert!(!node.record().deleted().contains(&NEW));
    }

    fn a_name_with_both_a_tag_and_a_digest_is_pulled_by_its_digest(node: &mut Node) {
        let digest = format!("@sha256:{}", "5".repeat(64));
        let both = format!("{NEW}{digest}");
        want(node, &[&both]);
        node.run("");
        let pinned = format!("registry.example.com/ci/xcode{digest}");
        assert_eq!(becomes(node, &pinned, ImageState::Ready), pinned);
        node.spec.image = both.parse().unwrap();
        node.busy_runner();
    }

    fn a_vanished_image_is_fetched_again_but_not_by_a_clone(node: &mut Node) {
        want(node, &[IMAGE]);
        node.run("");
        let digest = becomes(node, IMAGE, ImageState::Ready);
        node.mac.inject(FaultKind::PullDenied).unwrap();
        assert!(node.mac.command().args(["delete", &digest]).status().unwrap().success());

        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "is not on this node");
        becomes(node, IMAGE, ImageState::Failed);
        node.mac.change(|mac| mac.faults.clear()).unwrap();
        becomes(node, IMAGE, ImageState::Ready);
        assert_eq!(node.calls("clone"), 0);
    }
);

#[test]
fn a_pull_left_by_a_killed_daemon_is_ended_on_restart() {
    let mut node = Node::new(TART_2_41);
    let pull_takes = |node: &Node, time| {
        node.mac.change(|mac| mac.images.entry(NEW.into()).or_default().pull_time = time).unwrap();
    };
    pull_takes(&node, Duration::from_mins(2));
    // So that it cannot die of a broken pipe.
    let output = node.path("output");
    node.before_tart(&format!("if [ $1 = pull ]; then exec >'{}'; fi", output.display()));
    want(&node, &[NEW]);
    node.run("");
    becomes(&node, NEW, ImageState::Fetching);
    until("it downloads", || {
        fs::read_to_string(&output).is_ok_and(|text| text.contains("pulling disk"))
    });
    node.end(SIGKILL);

    pull_takes(&node, Duration::ZERO);
    node.run("");
    becomes(&node, NEW, ImageState::Ready);
    assert_says(&node.log(), "ending a pull");
}

#[test]
fn a_process_that_has_only_the_id_of_an_old_pull_is_left_alone() {
    let mut node = Node::new(TART_2_41);
    let mut other = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
    let note = format!(r#"{{"pid": {}, "started": 1}}"#, other.id());
    tartfleet_service::files::write_private(&node.path("data/node/pull.json"), note).unwrap();
    node.run("");
    kill(Pid::from_raw(other.id().cast_signed()), SIGTERM).unwrap();
    assert_eq!(other.wait().unwrap().signal(), Some(SIGTERM as i32));
}
