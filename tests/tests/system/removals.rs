//! Nothing is removed or undone without being named: by a restart of `up`, an apply or a restore.

use std::fs;

use nix::sys::signal::Signal;
use tartfleet_model::view::EventKind;
use tartfleet_sim::github::{Endpoint, GroupId, Scope, Settings};
use tartfleet_tests::{Deployment, Source, eventually, program, run};

use crate::up::{Up, github};

async fn pools(up: &Up) -> Vec<String> {
    up.admin().pools().await.unwrap().iter().map(|pool| pool.name.to_string()).collect()
}

#[tokio::test]
async fn up_applies_its_file_only_if_that_alone_has_changed() {
    let github = github().await;
    let up = Up::new(&github);
    let write = |names: &[&str]| {
        let pools = names.iter().map(|name| format!("{{name: {name}, image: xcode}}"));
        up.write_pools(&github, &Vec::from_iter(pools).join(", "))
    };
    for edit in [&["a"][..], &["a", "b"]] {
        write(edit);
        let mut daemon = up.start().await;
        assert_eq!(pools(&up).await, edit);
        daemon.stop(Signal::SIGTERM).await.unwrap();
    }
    let mut daemon = up.start().await;
    let later = write(&["a", "b", "c"]);
    write(&["a", "b"]);
    up.admin().apply(&later, false).await.unwrap();
    daemon.stop(Signal::SIGTERM).await.unwrap();
    daemon = up.start().await;
    assert_eq!(pools(&up).await, ["a", "b", "c"]);
    assert!(daemon.logs().contains("would undo these changes: add pool c"), "{}", daemon.logs());
    daemon.stop(Signal::SIGTERM).await.unwrap();

    write(&["a", "d"]);
    let refusal = run(&mut up.up(program("tartfleet"))).await.unwrap_err();
    assert!(refusal.contains("add pool d; remove pool b; remove pool c"), "{refusal}");
    daemon = up.spawn(up.up(program("tartfleet")).arg("--overwrite")).await;
    assert_eq!(pools(&up).await, ["a", "d"]);
    let audit = up.tartfleet(&["get", "audit"]).await.unwrap();
    assert!(audit.contains("apply --config: add pool d; remove pool b; remove pool c"), "{audit}");
    daemon.stop(Signal::SIGTERM).await.unwrap();

    fs::copy(up.path("data/stored-fleet.yaml"), up.path("fleet.yaml")).unwrap();
    let _running = up.start().await;
    assert_eq!(pools(&up).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn an_adopted_scale_set_is_announced_and_left_as_it_was() {
    let settings = Settings { updates_labels: true, ..Settings::default() };
    let fleet = Deployment::start(Source::GITHUB_COM, settings, &[]).await;
    let (acme, labels) = (Scope::Organisation("acme".into()), ["legacy", "macos"]);
    fleet.github.create_scale_set(acme, GroupId::DEFAULT, "macos", &labels).unwrap();
    let fleet = fleet.and("", 1).await;
    fleet.apply_pools(&[("macos", ""), ("own", "")]).await;
    fleet.run_job().await;
    fleet
        .github_sees(|records| records.scale_set_named("own").is_some_and(|set| set.capacity() > 0))
        .await;
    let events = fleet.admin.events().await.unwrap();
    let adopted = Vec::from_iter(events.iter().filter(|event| event.kind == EventKind::Adopted));
    assert!(matches!(&adopted[..], [event] if event.subject == "macos"), "{adopted:?}");

    let said =
        fleet.apply(&format!("github: {{{}}}\npools: []", fleet.github_keys())).await.unwrap();
    assert!(said.contains("leave the adopted scale set macos"), "{said}");
    assert!(said.contains("delete the scale set own"), "{said}");
    eventually("both are forgotten", async || {
        fleet.etcd.dump().await.iter().all(|(key, _)| !key.contains("scale-sets/"))
    })
    .await;
    let records = fleet.github.records();
    assert!(matches!(&records.scale_sets[..], [set] if set.labels == labels));
    assert_eq!(records.calls_to(Endpoint::UpdateScaleSet).count(), 0);
}

#[tokio::test]
async fn an_apply_and_a_restore_name_what_they_do_to_a_rollout() {
    let fleet = Deployment::with_pool("", 1).await;
    fleet.run_job().await;
    fleet.assert_all_ran().await;
    let yaml =
        fs::read_to_string(fleet.path("fleet.yaml")).unwrap().replace("xcode:26", "xcode:27");
    let said = fleet.apply(&yaml).await.unwrap();
    assert!(said.contains("xcode:27 rolling out"), "{said}");
    fleet.apply(&yaml).await.unwrap();

    let backup = fleet.path("backup").display().to_string();
    fleet.tartfleet(&["backup", &backup]).await.unwrap();
    fleet.tartfleet(&["rollout", "undo", "macos"]).await.unwrap();
    let said = fleet.tartfleet(&["restore", &backup, "--dry-run"]).await.unwrap();
    assert!(said.contains("xcode:27 undone to ") && !said.contains("No changes"), "{said}");
    fleet.tartfleet(&["restore", &backup]).await.unwrap();
    let audit = fleet.tartfleet(&["get", "audit"]).await.unwrap();
    assert!(
        audit.contains("restore: move pool macos") && audit.contains("apply, with no change"),
        "{audit}"
    );
}
