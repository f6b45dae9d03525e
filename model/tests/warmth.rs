//! Ladders, linear rules and schedules.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use tartfleet_model::base::Time;
use tartfleet_model::fleet::{ConfigError, Fleet, FleetSize, Pool};

fn parse(keys: &str) -> Result<Pool, ConfigError> {
    let github = "github: {url: 'https://github.com/acme', token_file: t}";
    let fleet = Fleet::parse(&format!("{github}\npools:\n  - name: a\n    image: b\n    {keys}"))?;
    assert_eq!(Fleet::parse(&fleet.to_yaml().unwrap()).as_ref(), Ok(&fleet), "it reads back");
    assert_eq!(
        serde_json::from_str::<Fleet>(&serde_json::to_string(&fleet).unwrap()).unwrap(),
        fleet
    );
    Ok(fleet.pools[0].clone())
}

#[test]
fn rules_give_what_the_cluster_proportional_autoscaler_gives() {
    let ladder = "{ladder: {nodesToReplicas: [[12, 0], [0, 7], [8, 4]]}}";
    let both =
        "{ladder: {nodesToReplicas: [[2, 1], [5, 3]], coresToReplicas: [[64, 2], [128, 9]]}}";
    let pasted = "\n      ladder: |-\n        {\"nodesToReplicas\": [[1, 1], [2, 2]]}";
    let linear = "{linear: {nodesPerReplica: 2.5, coresPerReplica: 32, min: 2, max: 10}}";
    let spare = "{linear: {nodesPerReplica: 16, preventSinglePointFailure: true}}";
    let all = "{linear: {nodesPerReplica: 10, includeUnschedulableNodes: true}}";
    for (why, warm, nodes, cores, want) in [
        ("no target", "auto", 9, 9, None),
        ("a number", "3", 9, 9, Some(3)),
        ("none", "none", 9, 9, Some(0)),
        ("the first step", ladder, 0, 0, Some(7)),
        ("below the second", ladder, 7, 0, Some(7)),
        ("at the second", ladder, 8, 0, Some(4)),
        ("below the third", ladder, 11, 0, Some(4)),
        ("the last", ladder, 500, 0, Some(0)),
        ("below every threshold", both, 1, 8, Some(2)),
        ("nodes give more", both, 5, 100, Some(3)),
        ("cores give more", both, 5, 128, Some(9)),
        ("from a ConfigMap", pasted, 2, 0, Some(2)),
        ("rounded up", linear, 11, 0, Some(5)),
        ("the larger", linear, 11, 193, Some(7)),
        ("min", linear, 0, 0, Some(2)),
        ("max", linear, 1000, 0, Some(10)),
        ("one node", spare, 1, 0, Some(1)),
        ("two nodes", spare, 2, 0, Some(2)),
        ("unschedulable too", all, 1, 0, Some(4)),
    ] {
        let (schedulable, all) =
            (FleetSize { nodes, cores }, FleetSize { nodes: nodes + 30, cores });
        assert_eq!(
            parse(&format!("warm: {warm}")).unwrap().warm.target(schedulable, all),
            want,
            "{why}"
        );
    }
}

const OFFICE: &str = "schedule:
      time_zone: America/New_York
      rules:
        - {cron: 0 7 * * 1-5, set: {warm: 5}}
        - {cron: 0 18 * * MON-FRI, set: {warm: 0}}
      exceptions:
        - {from: 2026-12-24, to: 2026-12-25, set: {warm: 1}}
        - {from: 2026-09-12, set: {warm: 9}}";

const NIGHT: &str = "schedule:
      time_zone: America/New_York
      rules:
        - {cron: 0 0 * * *, set: {warm: 0}}
        - {cron: 30 1 * * *, set: {warm: 1}}
        - {cron: 30 2 * * *, set: {warm: 2}}";

const WINDOWS: &str = "schedule: {time_zone: Europe/London, rules: [\
    {cron: '* * * * 1-5', set: {warm: 2}}, {cron: '* * * * 6-7', set: {warm: 0}}]}";

/// The first rule fires all the time, and counts only while the second does not.
const OVERLAID: &str = "schedule: {time_zone: America/New_York, rules: [\
    {cron: '* * * * *', set: {warm: 0}}, {cron: '* * * 12 *', set: {warm: 2}}]}";

const LEAP_DAY: &str = "schedule: {time_zone: UTC, rules: [\
    {cron: '0 0 29 2 *', set: {warm: 2}}, {cron: '0 0 1 3 *', set: {warm: 0}}]}";

#[test]
fn the_rule_that_fired_last_is_in_force() {
    for (why, schedule, time, want) in [
        ("Friday, before closing", OFFICE, "2026-08-21T17:59:59-04:00", "5"),
        ("at closing", OFFICE, "2026-08-21T18:00:00-04:00", "0"),
        ("just after", OFFICE, "2026-08-21T18:00:00.5-04:00", "0"),
        ("Sunday noon", OFFICE, "2026-08-23T12:00:00-04:00", "0"),
        ("Monday", OFFICE, "2026-08-24T07:00:00-04:00", "5"),
        ("after the clocks go forward", OFFICE, "2026-03-09T11:00:00Z", "5"),
        ("after they go back, too early", OFFICE, "2026-11-02T11:00:00Z", "0"),
        ("and on time", OFFICE, "2026-11-02T12:00:00Z", "5"),
        ("a holiday's first minute", OFFICE, "2026-12-24T00:00:00-05:00", "1"),
        ("and its last", OFFICE, "2026-12-25T23:59:59-05:00", "1"),
        ("after it", OFFICE, "2026-12-26T00:00:00-05:00", "0"),
        ("a release on a Saturday", OFFICE, "2026-09-12T15:00:00-04:00", "9"),
        ("before the hour that is skipped", NIGHT, "2026-03-08T01:59:00-05:00", "1"),
        ("a rule within it is not missed", NIGHT, "2026-03-08T03:31:00-04:00", "2"),
        ("nor for the rest of the day", NIGHT, "2026-03-08T23:00:00-04:00", "2"),
        ("in the hour that repeats", NIGHT, "2026-11-01T01:45:00-04:00", "1"),
        ("nothing is undone the second time", NIGHT, "2026-11-01T01:10:00-05:00", "1"),
        ("after it", NIGHT, "2026-11-01T02:30:00-05:00", "2"),
    ] {
        let schedule = parse(schedule).unwrap().schedule.unwrap();
        assert_eq!(
            schedule.at(time.parse().unwrap()).unwrap().set.warm.as_ref().unwrap().to_string(),
            want,
            "{why}"
        );
    }
}

#[test]
fn the_next_changes_skip_the_weekend_and_what_changes_nothing() {
    for (schedule, from, want) in [
        (OFFICE, "2026-10-30T12:00:00Z", ["Fri 2026-10-30 18:00 EDT", "Mon 2026-11-02 07:00 EST"]),
        (OFFICE, "2026-12-23T23:30:00Z", ["Thu 2026-12-24 00:00 EST", "Sat 2026-12-26 00:00 EST"]),
        (NIGHT, "2026-03-08T05:30:00Z", ["Sun 2026-03-08 01:30 EST", "Sun 2026-03-08 03:00 EDT"]),
        (
            LEAP_DAY,
            "2028-04-01T00:00:00Z",
            ["Sun 2032-02-29 00:00 UTC", "Mon 2032-03-01 00:00 UTC"],
        ),
        (WINDOWS, "2027-01-01T06:16:00Z", ["Sat 2027-01-02 00:00 GMT", "Mon 2027-01-04 00:00 GMT"]),
        (
            OVERLAID,
            "2026-04-01T00:00:00Z",
            ["Tue 2026-12-01 00:00 EST", "Fri 2027-01-01 00:00 EST"],
        ),
    ] {
        let (schedule, from) =
            (parse(schedule).unwrap().schedule.unwrap(), from.parse::<Time>().unwrap());
        let changes: Vec<_> =
            schedule.changes(from).take(2).map(|(at, _)| schedule.time_zone.show(at)).collect();
        assert_eq!(changes, want);
    }
}

#[test]
fn the_next_changes_are_those_that_a_look_at_every_event_finds() {
    let starts = ["2026-03-06T17:20:30Z", "2026-10-30T17:20:30Z", "2026-12-23T17:20:30Z"];
    for keys in [OFFICE, NIGHT, WINDOWS] {
        let schedule = parse(keys).unwrap().schedule.unwrap();
        for from in starts.map(|start| start.parse::<Time>().unwrap()) {
            let is_soon = |at: &Time| at.since(from).as_secs() < 4 * 86_400;
            let events = std::iter::successors(Some(from), |&at| schedule.next_event(at));
            let mut want = Vec::from_iter(events.take_while(is_soon));
            want.dedup_by_key(|at| schedule.at(*at).map(|in_force| in_force.set));
            let found =
                Vec::from_iter(schedule.changes(from).map(|change| change.0).take_while(is_soon));
            assert!(!found.is_empty() && found == want[1..], "{keys}: {found:?}, not {want:?}");
        }
    }
}

#[test]
fn a_mistake_gets_its_line_and_cure() {
    for (keys, line, cure) in [
        ("warm: lots".into(), 5, "auto, a number"),
        ("warm: -1".into(), 5, "auto, a number"),
        ("warm: {ladder: {}}".into(), 5, "no steps"),
        ("warm: {ladder: {nodesToReplica: []}}".into(), 5, "`nodesToReplicas`"),
        ("warm: {linear: {min: 1}}".into(), 5, "nodesPerReplica"),
        ("warm: {linear: {nodesPerReplica: 1, min: 3, max: 2}}".into(), 5, "below min"),
        ("warm_max_age: 1s".into(), 5, "1m or more"),
        ("minRunners: 2".into(), 5, "did you mean `warm`"),
        (
            "schedule: {time_zone: UTC, rules: [{cron: '0 7 1 6 *', set: {warm: 1}}]}".into(),
            5,
            "ends it",
        ),
        (OFFICE.replace("2026-09-12", "26-09-12"), 12, "2026-12-25"),
        ("weight: 0".into(), 5, "1 or more"),
        ("selector: {chip: []}".into(), 5, "no value"),
        ("selector: {team: !payments }".into(), 5, "in quotes"),
        ("selector: {team: [ios, !payments ]}".into(), 5, "in quotes"),
        ("reserve: 5000".into(), 5, "fewer than"),
        (OFFICE.replace("{warm: 0}", "{}"), 9, "sets nothing"),
        (OFFICE.replace("America/New_York", "Eastern"), 6, "IANA"),
        (OFFICE.replace("0 7 * * 1-5", "0 7 30 2 *"), 8, "that fires"),
        (OFFICE.replace("0 7 * * 1-5", "0 0 7 * * 1-5"), 8, "minute, hour"),
        (OFFICE.replace("2026-12-25", "2026-12-23"), 11, "swap"),
        (OFFICE.replace("2026-09-12", "12/09/2026"), 12, "2026-12-25"),
    ] {
        let mistake = parse(&keys).unwrap_err();
        assert!(mistake.line == Some(line) && mistake.message.contains(cure), "{mistake}");
    }
}
