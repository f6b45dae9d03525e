//! Pools that one `runs-on` can reach.

use serde_json::Value;
use tartfleet_tests::{Deployment, Source, eventually, metrics_of, program};

#[tokio::test]
async fn check_apply_doctor_status_and_the_metrics_tell_of_a_name_that_is_another_pools_label() {
    let mut fleet = Deployment::start(Source::GITHUB_COM, Default::default(), &[]).await;
    let pools = "[{name: macos, image: new}, {name: xcode-16, image: old, labels: [macos]}]";
    fleet.apply(&format!("github: {{{}}}\npools: {pools}", fleet.github_keys())).await.unwrap();
    let warning = "the name of pool macos is also a label of pool xcode-16";

    let file = fleet.path("fleet.yaml");
    let checked = program("tartfleet").args(["check", "-f"]).arg(&file).output().await.unwrap();
    let said = String::from_utf8(checked.stderr).unwrap();
    assert!(checked.status.success() && said.contains(warning), "{said}");
    let applied = fleet.tartfleet(&["apply", "-f", file.to_str().unwrap(), "-o", "json"]).await;
    let applied: Value = serde_json::from_str(&applied.unwrap()).unwrap();
    assert!(applied["warnings"].to_string().contains(warning), "{applied}");
    assert!(fleet.tartfleet(&["doctor"]).await.unwrap().contains(warning));
    fleet.has_problem(warning).await;
    eventually("it is counted", async || {
        metrics_of(&mut fleet.controller)
            .await
            .contains(r#"tartfleet_label_overlaps{kind="name"} 1"#)
    })
    .await;
}
