//! Owned Macs in `advise`, `simulate` and `cost`.

use std::{fs, path::Path};

use serde_json::Value;
use tartfleet_tests::{Deployment, eventually, program, run};

const POOL: &str = "github: {url: 'https://github.com/acme', token_file: t}\n\
                    pools: [{name: macos, image: xcode, labels: [macos-15]}]\n";

/// Six jobs of an hour come together on each of seven days, so three Macs run them at once.
fn write_trace(path: &Path, label: &str) {
    let rows =
        (0..42).map(|nth| format!("2026-03-{:02}T09:00:00Z,3600,{label},a/b\n", 2 + nth / 6));
    let rows: String = rows.collect();
    fs::write(path, format!("queued_at,duration_s,labels,repository\n{rows}")).unwrap();
}

fn option<'a>(json: &'a Value, answer: usize, name: &str) -> &'a Value {
    let options = json["answers"][answer]["options"].as_array().unwrap();
    options.iter().find(|option| option["option"] == name).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn a_trace_and_prices_are_enough_and_simulate_agrees_with_the_advice() {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("<b>.csv"), "macos-15");
    let tartfleet = async |command: &str| {
        run(program("tartfleet").current_dir(folder.path()).args(command.split(' '))).await
    };
    let advise = "advise --trace <b>.csv --mac-price 1548 --mac-running-cost 30 \
                  --host-price 1.56 --savings-plan-price 0.9 --hosted-price 0.08";
    let text = tartfleet(&format!("{advise} --out new/out")).await.unwrap();
    for words in [
        "At today's demand, own 3 Macs, and rent none.\nThat costs 219 a month",
        "Buying 3 Macs costs 4,644, which is paid back in 5.9 months, against hosted runners.",
        "At half the demand",
        "At twice the demand, own 6 Macs",
    ] {
        assert!(text.contains(words), "{words} is not in {text}");
    }
    let page = fs::read_to_string(folder.path().join("new/out/advice.html")).unwrap();
    assert!(page.contains("own 3 Macs") && page.contains("&lt;b&gt;.csv"));
    assert!(["<script", "src=", "href="].iter().all(|tag| !page.contains(tag)));

    let json = tartfleet(&format!("{advise} --monthly-bill 1638 -o json")).await.unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["answers"][0]["payback"]["months"], 3.0);
    assert_eq!(option(&json, 0, "one_mac_fewer")["replay"]["meets_target"], false);
    for demand in 0..3 {
        assert_eq!(option(&json, demand, "one_mac_more")["replay"]["meets_target"], true);
    }
    assert_eq!(option(&json, 2, "advice_unchanged")["replay"]["meets_target"], false);
    assert!(option(&json, 0, "all_rented")["cost_per_month"].as_f64().unwrap() > 1000.0);

    let lines = json["fleet_yaml"].as_str().unwrap();
    fs::write(folder.path().join("fleet.yaml"), format!("{POOL}{lines}")).unwrap();
    let replay = tartfleet("simulate --trace <b>.csv -f fleet.yaml -o json").await.unwrap();
    let replay = &serde_json::from_str::<Value>(&replay).unwrap()["policies"][0];
    assert_eq!(replay["wait_s"], option(&json, 0, "cheapest")["replay"]["wait_s"]);
    assert_eq!((&replay["hosts"], &replay["host_hours"]), (&"3 owned".into(), &504.0.into()));
    let again = tartfleet("advise --trace <b>.csv -f fleet.yaml").await.unwrap();
    assert!(again.contains("keep your 3 Macs") && again.contains("the same as today's"), "{again}");

    // Dearer Macs are a kind of their own, and a fleet that misses the target is no yardstick.
    fs::write(
        folder.path().join("two.yaml"),
        format!("{POOL}{}", lines.replace("count: 3", "count: 2")),
    )
    .unwrap();
    let more = tartfleet("advise --trace <b>.csv -f two.yaml --mac-price 6000").await.unwrap();
    for words in [
        "own 3 Macs (1 of the kind minis-2) where you have 2",
        "Buying 1 Mac costs 6,000.",
        "price: 1548",
    ] {
        assert!(more.contains(words), "{words} is not in {more}");
    }
    let none = tartfleet("advise --trace <b>.csv --mac-price 1 --max-macs 2").await.unwrap();
    assert!(none.contains("You could raise --max-macs") && none.contains("Nearest"), "{none}");
    let strict = "advise --trace <b>.csv --mac-price 1 --max-macs 50 --p90 1s --p99 1s";
    let none = tartfleet(strict).await.unwrap();
    assert!(none.contains("You could loosen") && !none.contains("--max-macs"), "{none}");

    for (flags, words) in [
        ("--hosted-price 0.08", "--mac-price 2000"),
        ("--mac-price 1,548", "no currency or thousands separator"),
        ("--mac-price NaN", "a plain number"),
        ("--mac-price 1 --savings-plan-price 1", "--host-price"),
        ("--mac-price 1 --p99 1s", "give --p90"),
        ("--mac-price 1 --mac-cpu 2", "could never run it"),
    ] {
        let refusal = tartfleet(&format!("advise --trace <b>.csv {flags}")).await.unwrap_err();
        assert!(refusal.contains(words), "{flags}: {refusal}");
    }
}

#[tokio::test]
async fn renting_has_no_limit_that_the_user_did_not_set() {
    let folder = tempfile::tempdir().unwrap();
    let rows = (9..12).map(|hour| format!("2026-03-02T{hour:02}:00:00Z,14400,macos\n").repeat(40));
    let trace = format!("queued_at,duration_s,labels\n{}", String::from_iter(rows));
    fs::write(folder.path().join("jobs.csv"), trace).unwrap();
    let arguments =
        "advise --trace jobs.csv --mac-price 1 --max-macs 1 --host-price 1 -o json".split(' ');
    let said = run(program("tartfleet").current_dir(folder.path()).args(arguments)).await.unwrap();
    let json: Value = serde_json::from_str(&said).unwrap();
    assert_eq!(option(&json, 2, "all_rented")["replay"]["meets_target"], true, "{json}");
}

#[tokio::test]
async fn a_running_fleet_is_advised_from_its_ledger_and_billed_for_its_macs() {
    let fleet = Deployment::with_pool("", 1).await;
    let advise = ["advise", "--mac-price", "1548", "-o", "json"];
    assert!(fleet.tartfleet(&advise).await.unwrap_err().contains("the ledger has no job"));
    assert!(fleet.tartfleet(&["plan"]).await.unwrap_err().contains("tartfleet advise"));
    assert!(fleet.tartfleet(&["cost"]).await.unwrap().contains("add owned_macs"));
    fleet.run_job().await;
    eventually("the job is in the ledger", async || fleet.tartfleet(&advise).await.is_ok()).await;
    let json: Value = serde_json::from_str(&fleet.tartfleet(&advise).await.unwrap()).unwrap();
    assert_eq!(option(&json, 0, "today")["cost_per_month"], 43.0);
    assert_eq!(json["answers"][0]["payback"], Value::Null);

    // At this price even a moment shows in a bill that is rounded to cents.
    let lines = json["fleet_yaml"].as_str().unwrap().replace("1548", "1548000000");
    let applied = fleet.tartfleet(&["get", "fleet"]).await.unwrap();
    let said = fleet.apply(&format!("{applied}{lines}")).await.unwrap();
    assert!(said.contains("add Mac kind owned"), "{said}");
    let job = fleet.start_endless_job().await;
    eventually("the repository is charged", async || {
        let bill = fleet.tartfleet(&["cost", "--by", "repository", "-o", "json"]).await.unwrap();
        let row = &serde_json::from_str::<Value>(&bill).unwrap()["rows"][0];
        row["name"] == "acme/app" && row["busy"]["cost"].as_f64().unwrap() > 0.0
    })
    .await;
    fleet.github.release(job).unwrap();
}
