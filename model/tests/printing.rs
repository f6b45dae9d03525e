//! Shared settings in `fleet.yaml`, and the fleet as `get fleet`, `diff` and `describe pool` print it.
#![allow(clippy::unwrap_used)]

use serde_json::json;
use tartfleet_model::fleet::{Fleet, HIDDEN, MAX_FILE_BYTES};

const GITHUB: &str = "github:\n  url: https://github.com/acme\n  token_file: github-token\n";

const SHARED: &str = "\
x-base: &base
  image: base
  cpu: 6
  env: &env {LANG: C}
pools:
  - <<: *base
    name: a
  - <<: *base
    name: b
    cpu: 8
    env: {<<: *env, CI: '1'}
";

fn parse(rest: &str) -> Fleet {
    Fleet::parse(&format!("{GITHUB}{rest}")).unwrap()
}

#[test]
fn pools_share_settings_through_anchors() {
    let plain = "pools: [{name: a, image: base, cpu: 6, env: {LANG: C}}, \
                 {name: b, image: base, cpu: 8, env: {LANG: C, CI: '1'}}]";
    assert_eq!(parse(SHARED), parse(plain));
    assert_eq!(parse(&format!("x-unused:\nx-list: [1, {{a: }}]\n{SHARED}")), parse(plain));
}

#[test]
fn a_mistake_in_shared_settings_gets_the_line_where_it_was_written() {
    for (from, to, line, key) in [
        ("cpu: 6", "cpu: many", 6, "pools[0].cpu"),
        ("cpu: 6", "cpu: 1", 6, "pools[0].cpu"),
        ("cpu: 6", "cpus: 6", 6, "pools[0].cpus"),
        ("cpu: 6", "runner_group:", 6, "pools[0].runner_group"),
        ("cpu: 6", "max_runners:", 6, "pools[0].max_runners"),
        ("cpu: 8", "cpu: 1", 13, "pools[1].cpu"),
        ("x-base", "base", 4, "base"),
        ("<<: *base\n    name: b", "<<: *bass\n    name: b", 11, ""),
    ] {
        let mistake = Fleet::parse(&format!("{GITHUB}{}", SHARED.replace(from, to))).unwrap_err();
        assert_eq!((mistake.line, mistake.key.as_str()), (Some(line), key), "{to}: {mistake}");
    }
}

#[test]
fn an_unknown_key_gets_a_guess_only_if_one_is_close() {
    let message = |key: &str| {
        let yaml = format!("{GITHUB}pools: [{{name: a, image: b, {key}: 1}}]");
        Fleet::parse(&yaml).unwrap_err().message
    };
    for (key, guess) in [("disk", "disk_size"), ("maxRunners", "max_runners"), ("lables", "labels")]
    {
        assert!(message(key).contains(&format!("did you mean `{guess}`")), "{}", message(key));
    }
    for key in ["repositories", "writable", "x-small", "ram"] {
        assert!(message(key).starts_with("unknown key. The keys here"), "{}", message(key));
    }
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    let yaml = format!("{GITHUB}pools:\n  - name: a\n    image: b\n");
    for (yaml, line, words) in [
        (format!("```yaml\n{yaml}```\n"), 1, "Markdown fence"),
        (yaml.replace("url: ", "url:\u{a0}"), 2, "non-breaking space"),
        (yaml.replace("    image", "\u{a0}\u{a0}  image"), 6, "non-breaking space"),
        (format!("{yaml}    softnet: true\n"), 7, "write `softnet: {}`"),
        (
            format!("{yaml}    before_job: |\n      ```\n      \u{a0}\n      a\n    cpu: x\n"),
            11,
            "number",
        ),
    ] {
        let mistake = Fleet::parse(&yaml).unwrap_err();
        assert!(mistake.line == Some(line) && mistake.message.contains(words), "{mistake}");
    }
}

#[test]
fn the_brief_form_has_only_what_was_chosen() {
    let pools = "\
pools:
  - name: a
    image: base
    rollout:
      auto_promote: false
    memory: 12GiB
    labels: [arm64]
    softnet: {}
    cache: {}
    before_job: |
      one
      two
";
    assert_eq!(parse(pools).to_brief_yaml().unwrap(), format!("{GITHUB}{pools}"));
}

#[test]
fn any_text_reads_back_as_it_was() {
    let pieces = [
        "",
        " ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "a",
        "no",
        "null",
        "~",
        "1.10",
        "0x1F",
        "010",
        "1e3",
        "#",
        ": ",
        "- ",
        "'",
        "\"",
        "\\",
        "*a",
        "&a",
        "!a",
        "|",
        ">",
        "<<",
        "---",
        "{",
        "[",
        "%",
        "@",
        "```",
        "é😀",
        "\u{a0}",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "\u{1b}[2J",
        "\u{7f}",
    ];
    for first in pieces {
        let pools = pieces.iter().enumerate().map(|(index, second)| {
            let text = format!("{first}{second}");
            json!({"name": format!("p{index}"), "image": "b", "env": {"NO": text}, "before_job": text})
        });
        let github = json!({"url": "https://github.com/acme", "token_file": "t"});
        let json = json!({"github": github, "pools": Vec::from_iter(pools)});
        let mut fleet: Fleet = serde_json::from_value(json).unwrap();
        fleet.pools.iter_mut().for_each(|pool| pool.labels.extend([(&pool.name).into()]));
        let yaml = fleet.to_brief_yaml().unwrap();
        assert!(!yaml.contains('\u{1b}'), "{yaml:?}");
        assert!(Fleet::parse(&yaml).as_ref() == Ok(&fleet), "{first:?}: {yaml}");
    }
}

#[test]
fn a_fleet_that_fits_only_by_its_anchors_is_printed_with_anchors() {
    let script = "      echo a line of the script\n".repeat(300);
    let pools = (0..100).map(|number| format!("  - {{<<: *base, name: p{number}}}\n"));
    let pools = String::from_iter(pools);
    let fleet =
        parse(&format!("x-base: &base\n  image: b\n  before_job: |\n{script}pools:\n{pools}"));
    let yaml = fleet.to_brief_yaml().unwrap();
    assert!(yaml.len() < MAX_FILE_BYTES && Fleet::parse(&yaml) == Ok(fleet), "{}", yaml.len());
}

#[test]
fn a_section_has_a_default_only_if_that_changes() {
    let before =
        parse("pools: [{name: a, image: b}, {name: same, image: b}, {name: old, image: b}]");
    let after = parse(
        "pools: [{name: same, image: b}, {name: a, image: b, cpu: 8}, {name: new, image: b}]",
    );
    let sections = after.sections_changed(&before).unwrap();
    let sections = sections.iter().map(|section| [&section.title, &section.before, &section.after]);
    assert_eq!(
        Vec::from_iter(sections),
        [
            ["pool a", "name: a\nimage: b\ncpu: 4\n", "name: a\nimage: b\ncpu: 8\n"],
            ["pool new", "", "name: new\nimage: b\n"],
            ["pool old", "name: old\nimage: b\n", ""],
            ["the order of the pools", "a\nsame\n", "same\na\n"],
        ]
    );
}

#[test]
fn a_pools_settings_have_every_key_that_the_file_takes() {
    let settings = parse("pools: [{name: a, image: b}]").pools.remove(0).settings().unwrap();
    let yaml = format!("{GITHUB}pools: [{{name: a, image: b, unheard_of: 1}}]");
    let message = Fleet::parse(&yaml).unwrap_err().message;
    for key in message.split_once("The keys here are ").unwrap().1.split(", ") {
        assert!(settings.get(key).is_some(), "{key} is missing from {settings}");
    }
    let shown = ["/softnet", "/remote_login", "/rollout/strategy", "/job_timeout"];
    assert_eq!(
        json!(shown.map(|key| settings.pointer(key).unwrap())),
        json!([null, false, "canary", "5days"])
    );
}

#[test]
fn a_viewers_copy_has_no_text_and_cannot_be_applied() {
    for keys in ["env: {A: hush}", "before_job: hush", "rollout: {smoke_test: hush}"] {
        let yaml = parse(&format!("pools: [{{name: a, image: b, {keys}}}]")).hidden();
        let yaml = yaml.to_brief_yaml().unwrap();
        assert!(!yaml.contains("hush") && yaml.contains(HIDDEN), "{yaml}");
        let mistake = Fleet::parse(&yaml).unwrap_err();
        assert_eq!(mistake.line, Some(yaml.lines().count() as u64), "{mistake}");
    }
}
