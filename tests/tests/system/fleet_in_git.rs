//! `get fleet`, `diff` and the guards of `apply`.

use std::{fs, os::fd::AsFd, process::Stdio, time::Duration};

use serde_json::Value;
use tartfleet_model::{access::Role, fleet::HIDDEN};
use tartfleet_tests::{Deployment, in_time, program};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

const A: &str = "name: a, env: {FLAVOUR: mint}, before_job: echo mint";

fn yaml(fleet: &Deployment, pools: &[&str]) -> String {
    let pools = pools.iter().map(|keys| format!("  - {{image: base, demand: webhook, {keys}}}\n"));
    format!("github: {{{}}}\npools:\n{}", fleet.github_keys(), String::from_iter(pools))
}

/// Someone's `tartfleet`, in a folder of their own.
struct Person<'a>(&'a Deployment, Role);

impl<'a> Person<'a> {
    async fn join(fleet: &'a Deployment, role: Role) -> Self {
        let token = fleet.admin.create_token(role, Duration::from_mins(5), 1).await.unwrap();
        let person = Self(fleet, role);
        let join = format!(
            "join --name {role} --context ci --controller {} --token {token}",
            fleet.address
        );
        assert_eq!(person.run(&join, "").await.0, 0);
        person
    }

    fn command(&self, arguments: &str, file: &str) -> Command {
        let home = self.0.path(&self.1.to_string());
        fs::create_dir_all(&home).unwrap();
        fs::write(home.join("f"), file).unwrap();
        let mut command = program("tartfleet");
        command.env("HOME", &home).current_dir(&home).args(arguments.split(' '));
        command
    }

    /// Runs a command beside a file `f`. Returns its exit code, and its output followed by its errors.
    async fn run(&self, arguments: &str, file: &str) -> (i32, String) {
        let output = in_time(self.command(arguments, file).output()).await.unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    async fn version(&self) -> String {
        let json: Value = serde_json::from_str(&self.run("get fleet -o json", "").await.1).unwrap();
        json["x-version"].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn the_printed_fleet_applies_with_no_change_unless_it_is_a_viewers() {
    let fleet = Deployment::new().await;
    fleet.apply(&yaml(&fleet, &[A, "name: b, softnet: {}"])).await.unwrap();
    let viewer = Person::join(&fleet, Role::Viewer).await;
    let operator = Person::join(&fleet, Role::Operator).await;
    for get in ["get fleet", "get fleet -o json"] {
        let (_, whole) = operator.run(get, "").await;
        assert!(operator.run("apply -f f", &whole).await.1.starts_with("No changes.\n"), "{whole}");
        let (_, hidden) = viewer.run(get, "").await;
        let (code, said) = operator.run("apply -f f", &hidden).await;
        assert!(code == 1 && said.contains("env.FLAVOUR: this file was printed for"), "{said}");
        assert!(fleet.admin.apply(&hidden, false).await.is_err());
        assert_eq!(viewer.run("diff -f f", &hidden).await.0, 0);
    }
    for show in ["get fleet", "get fleet -o json", "describe pool a", "describe pool a -o json"] {
        let (_, said) = viewer.run(show, "").await;
        assert!(said.contains(HIDDEN) && !said.contains("mint"), "{said}");
        assert!(operator.run(show, "").await.1.contains("echo mint"));
    }
    let (_, said) = viewer.run("describe pool b", "").await;
    assert!(said.contains("  softnet:\n") && said.contains("  job_timeout: 5days\n"), "{said}");
}

#[tokio::test]
async fn diff_exits_as_kubectl_does_and_tells_a_viewer_no_more_than_it_must() {
    let fleet = Deployment::new().await;
    let applied = yaml(&fleet, &[A]);
    fleet.apply(&applied).await.unwrap();
    let viewer = Person::join(&fleet, Role::Viewer).await;
    let (version, audited) = (viewer.version().await, fleet.get("audit").await.len());
    let (code, said) = viewer.run("diff -f f", &applied).await;
    assert!(code == 0 && said.contains(&version), "{said}");
    assert_eq!(viewer.run("diff -f f", "pools: 3").await.0, 2);
    assert_eq!(viewer.run("diff -f absent", "").await.0, 2);
    assert_eq!(viewer.run("diff -f f --context absent", &applied).await.0, 2);

    // One wrong guess looks like two, and beside another change it looks like a right one.
    let (one, both) = (applied.replace("echo mint", "true"), applied.replace("mint", "lime"));
    let (code, said) = viewer.run("diff -f f -o json", &one).await;
    assert!(
        code == 1 && said.contains("change a hidden value") && !said.contains("mint"),
        "{said}"
    );
    assert_eq!(viewer.run("diff -f f -o json", &both).await.1, said);
    let more = yaml(&fleet, &[&format!("cpu: 8, {A}"), "name: b, secrets: {env: {A: absent}}"]);
    let (code, said) = viewer.run("diff -f f", &more).await;
    assert_eq!(viewer.run("diff -f f", &more.replace("mint", "lime")).await, (1, said.clone()));
    assert!(
        code == 1 && said.starts_with("Changes:\n  change pool a (cpu)\n  add pool b\n"),
        "{said}"
    );
    for words in
        ["@@ pool a @@\n", "-cpu: 4\n+cpu: 8\n", "@@ pool b @@\n+name: b\n", "needs an admin"]
    {
        assert!(said.contains(words) && !said.contains("+weight"), "{said}");
    }
    assert_eq!((viewer.version().await, fleet.get("audit").await.len()), (version, audited));

    let (code, said) = Person::join(&fleet, Role::Admin).await.run("diff -f f", &more).await;
    assert!(code == 2 && said.contains("no such file"), "{said}");
}

#[tokio::test]
async fn a_stale_file_is_refused_across_a_restart_and_a_restore() {
    let mut fleet = Deployment::new().await;
    let [first, second, third] = [4, 6, 8].map(|cpu| yaml(&fleet, &[&format!("cpu: {cpu}, {A}")]));
    fleet.apply(&first).await.unwrap();
    let admin = Person::join(&fleet, Role::Admin).await;
    let if_first = format!("apply -f f --if-version {}", admin.version().await);
    assert_eq!(admin.run("backup b", "").await.0, 0);
    fleet.restart_controller();
    fleet.until_controller_leads().await;

    let admin = Person(&fleet, Role::Admin);
    assert_eq!(admin.run(&if_first, &second).await.0, 0);
    assert!(admin.run(&if_first, &second).await.1.starts_with("No changes.\n"));
    let (code, said) = admin.run(&if_first, &third).await;
    assert!(code == 1 && said.contains("nothing was applied"), "{said}");

    let if_second = format!("apply -f f --if-version {}", admin.version().await);
    assert_eq!(admin.run("restore b", "").await.0, 0);
    assert_eq!(admin.run(&if_second, &third).await.0, 1);
    assert_eq!(admin.run(&if_first, &third).await.0, 0);
}

#[tokio::test]
async fn a_terminal_is_asked_before_a_removal_and_gets_only_what_it_agreed_to() {
    let fleet = Deployment::new().await;
    let admin = Person::join(&fleet, Role::Admin).await;
    let (one, two) = (yaml(&fleet, &[A]), yaml(&fleet, &[A, "name: b"]));
    let three = yaml(&fleet, &[A, "name: b", "name: c"]);
    for (flags, meanwhile, answer, pools_left) in [
        ("", None, Some("\r"), 2),
        ("", None, Some("\x04"), 2),
        ("", Some(&three), Some("y\r"), 3),
        ("", None, Some("y\r"), 1),
        (" --yes", None, None, 1),
    ] {
        fleet.apply(&two).await.unwrap();
        let (mut terminal, theirs) = pty_process::open().unwrap();
        let mut apply = admin.command(&format!("apply -f f{flags}"), &one);
        apply.stdin(theirs.as_fd().try_clone_to_owned().unwrap());
        apply.stderr(theirs.as_fd().try_clone_to_owned().unwrap());
        let apply = apply.stdout(Stdio::piped()).spawn().unwrap();
        if let Some(answer) = answer {
            let mut seen = Vec::new();
            while !seen.ends_with(b"Remove pool b? [y/N] ") {
                seen.push(in_time(terminal.read_u8()).await.unwrap());
            }
            if let Some(other) = meanwhile {
                fleet.apply(other).await.unwrap();
            }
            terminal.write_all(answer.as_bytes()).await.unwrap();
        }
        let is_applied = in_time(apply.wait_with_output()).await.unwrap().status.success();
        assert_eq!((is_applied, fleet.get("pools").await.len()), (pools_left == 1, pools_left));
    }
    fleet.apply(&two).await.unwrap();
    assert!(fleet.apply(&one).await.unwrap().starts_with("Changes:\n  remove pool b\n"));
}
