//! What an operator can and cannot bring about by a series of applies.

use tartfleet_harness::{TestCluster, script::fleet};

const RELEASE: &str = "{name: release, image: xcode, labels: [macos, arm64]}";
const FORKS: &str = "{name: forks, image: xcode, labels: [macos, pr], softnet: {}}";

/// Applies each list of pools as an operator would, and returns the first refusal.
fn refusal(world: &mut TestCluster, steps: &[String]) -> Option<String> {
    steps.iter().find_map(|pools| {
        world.cluster.admins_change(&fleet(pools)).or_else(|| {
            world.cluster.apply(fleet(pools), world.now);
            world.settle();
            world.fail_over(1);
            None
        })
    })
}

#[test]
fn no_series_of_applies_sheds_a_confinement_or_gains_a_reach() {
    let both = format!("{RELEASE}, {FORKS}");
    let open =
        |name: &str, labels: &str| format!("{{name: {name}, image: xcode, labels: [{labels}]}}");
    for (why, steps, is_refused) in [
        ("softnet is dropped", vec![format!("{RELEASE}, {}", open("forks", ""))], true),
        ("in two steps", vec![RELEASE.into(), format!("{RELEASE}, {}", open("forks", ""))], true),
        ("the name becomes a label", vec![format!("{}, {FORKS}", open("release", "forks"))], true),
        (
            "a label moves",
            vec![both.replace(", pr", ""), both.replace(", pr", "").replace("arm64", "pr")],
            true,
        ),
        (
            "and comes back on a new pool",
            vec![RELEASE.into(), format!("{RELEASE}, {}", open("new", "pr"))],
            true,
        ),
        ("a confined pool takes the releases", vec![both.replace("pr]", "release]")], true),
        ("a pool like another", vec![format!("{both}, {}", open("nightly", "macos, new"))], false),
        ("a confined pool is renamed", vec![both.replace("forks", "forks-26")], false),
        ("a label goes", vec![both.replace(", arm64", "")], false),
    ] {
        let refusal = refusal(&mut TestCluster::new(fleet(&both), 0), &steps);
        assert_eq!(refusal.is_some(), is_refused, "{why}: {refusal:?}");
    }
}

#[test]
fn only_an_admin_chooses_which_jobs_get_secrets() {
    let signing = RELEASE.replace("labels", "secrets: {env: {A: a}}, labels");
    let copy = format!("{signing}, {}", signing.replace("release", "copy"));
    for (pools, is_refused) in [
        (copy, true),
        (signing.replace("arm64", "any"), true),
        (signing.replace("xcode", "newer"), false),
    ] {
        assert_eq!(
            refusal(&mut TestCluster::new(fleet(&signing), 0), &[pools]).is_some(),
            is_refused
        );
    }
}
