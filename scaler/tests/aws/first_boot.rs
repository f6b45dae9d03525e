//! A node's user data, as moto renders it, with stand-ins for the Mac's programs and the real AWS CLI.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::{Value, json};
use tartfleet_tests::{in_time, run};
use tokio::process::Command;

use crate::{account::Account, guide::shell, iam};

const INSTANCE: &str = "i-0123456789abcdef0";
const REPOSITORY: &str = "arn:aws:ecr:eu-west-1:111122223333:repository/ci/xcode";
/// A file named `PROGRAM-fails` makes that stand-in fail.
const PROGRAMS: [(&str, &str); 8] = [
    ("sudo", r#"shift 3; exec "$@""#),
    ("tarter", r#"printf 'tarter %s\n\n' "$*"; [ ! -e "$HOME/$1-fails" ]"#),
    ("launchctl", r#"[ ! -e "$HOME/launchctl-fails" ]"#),
    ("mount", r#"[ ! -e "$HOME/mount-fails" ] && echo "/dev/disk5s1 on $HOME/store (apfs)""#),
    ("diskutil", ""),
    ("chown", ""),
    ("docker-credential-ecr-login", ""),
    ("sleep", ""),
];

struct Mac {
    account: Account,
    home: PathBuf,
}

impl Mac {
    async fn new(parameters: &[(&str, &str)]) -> Self {
        let account = Account::with_a_group(parameters).await;
        let home = account.folder.path().to_owned();
        let mut script = account.user_data().await;
        assert!(script.len() < 16 * 1024, "EC2 takes no more");
        for (path, here) in [
            ("/var/log/tartfleet-first-boot.log", "log"),
            ("/Volumes/ephemeral0", "store"),
            ("/usr/local/bin/tarter", "bin/tarter"),
            ("/Users/ec2-user", "."),
        ] {
            assert!(script.contains(path), "{path}");
            script = script.replace(path, home.join(here).to_str().unwrap());
        }
        let programs =
            PROGRAMS.map(|(name, body)| (format!("bin/{name}"), format!("#!/bin/sh\n{body}")));
        for (name, text) in programs.into_iter().chain([(format!("{INSTANCE}/userdata"), script)]) {
            let path = home.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self { account, home }
    }

    fn shell(&self, script: &str) -> Command {
        shell(&self.account, &format!("PATH=$HOME/bin:$PATH; {script}"))
    }

    /// With a new log. Returns whether it succeeded, and that log.
    async fn boot(&self) -> (bool, String) {
        let mut boot = self.shell(&format!("rm -f log; $HOME/{INSTANCE}/userdata"));
        let status = in_time(boot.output()).await.unwrap().status;
        (status.success(), fs::read_to_string(self.home.join("log")).unwrap())
    }

    fn touch(&self, name: &str) {
        fs::write(self.home.join(name), "").unwrap();
    }

    async fn node_actions(&self) -> Vec<String> {
        let policy = self.account.inline_policy("macs-us-east-1-node", "node").await;
        iam::actions(&policy).into_iter().map(Into::into).collect()
    }
}

#[tokio::test]
#[ignore = "needs aws and jq; .ci/run runs it"]
async fn a_boot_that_fails_names_its_step_in_a_log_that_outlives_it() {
    let mac = Mac::new(&[]).await;
    assert_eq!(mac.node_actions().await, ["logs:CreateLogStream", "logs:PutLogEvents"]);
    mac.touch("launchctl-fails");
    let (worked, log) = mac.boot().await;
    assert!(!worked && log.contains("After 15 minutes, ec2-user has not logged in"), "{log}");
    assert!(log.ends_with("failed at the step: wait for the automatic login\n"), "{log}");
    let read = format!(
        "aws logs get-log-events --log-group-name {} --log-stream-name {INSTANCE} --query 'events[].message'",
        mac.account.values["FirstBootLogs"]
    );
    let sent: Vec<String> =
        serde_json::from_str(&run(&mut mac.shell(&read)).await.unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(sent.iter().map(|line| line.trim())),
        Vec::from_iter(log.lines().map(str::trim))
    );

    mac.touch("join-fails");
    let (worked, log) = mac.boot().await;
    assert!(!worked && log.ends_with("failed at the step: join the cluster\n"), "{log}");
}

#[tokio::test]
#[ignore = "needs aws and jq; .ci/run runs it"]
async fn a_boot_with_every_option_is_safe_to_repeat_and_needs_no_log_service() {
    let mac = Mac::new(&[
        ("EcrRepositories", REPOSITORY),
        ("InstanceStore", "true"),
        ("InstanceType", "mac-m4.metal"),
        ("SessionManager", "true"),
        ("TarterFlags", "--label team=ios"),
    ])
    .await;
    let actions = mac.node_actions().await;
    let is_harmless = |action: &String| {
        [
            "logs:",
            "ecr:Get",
            "ecr:BatchGet",
            "ecr:BatchCheck",
            "ssmmessages:",
            "ssm:UpdateInstanceInf",
        ]
        .iter()
        .any(|start| action.starts_with(start))
    };
    assert!(actions.len() == 11 && actions.iter().all(is_harmless), "{actions:?}");
    fs::write(mac.home.join("bin/aws"), "#!/bin/sh\nexit 1").unwrap();
    fs::set_permissions(mac.home.join("bin/aws"), fs::Permissions::from_mode(0o755)).unwrap();

    let (worked, log) = mac.boot().await;
    let install =
        format!("install --yes --tart-home {}/store/tart --label team=ios", mac.home.display());
    assert!(worked && log.contains(&install) && log.ends_with("is done.\n"), "{log}");
    mac.touch("store/tart/image");
    assert!(mac.boot().await.0 && mac.home.join("store/tart/image").exists());
    let config = fs::read_to_string(mac.home.join(".docker/config.json")).unwrap();
    let helpers =
        json!({"credHelpers": {"111122223333.dkr.ecr.eu-west-1.amazonaws.com": "ecr-login"}});
    assert_eq!(config.parse::<Value>().unwrap(), helpers);

    // A swap of the root volume leaves only the store.
    fs::remove_file(mac.home.join(".tart-home-is-prepared")).unwrap();
    assert!(mac.boot().await.0 && !mac.home.join("store/tart/image").exists());
    mac.touch("mount-fails");
    let (worked, log) = mac.boot().await;
    assert!(!worked && log.ends_with("failed at the step: prepare the instance store\n"), "{log}");
}
