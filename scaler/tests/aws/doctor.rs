//! `tartfleet-scaler doctor`, as a user runs it, on the stacks of `deploy/aws` in moto.

use std::{collections::BTreeSet, fs};

use regex_lite::Regex;
use serde_json::json;
use tartfleet_proto::Authority;
use tartfleet_tests::{Deployment, eventually, in_time, run};
use tokio::process::Command;

use crate::{
    account::{Account, FLEET, GROUPS, deploy_folder, element},
    front::Script,
    iam,
};

const CHECKS: [&str; 9] =
    ["permissions", "template", "quota", "zone", "ami", "key", "join", "route", "internet"];
const TEMPLATES: &str = "ec2:DescribeLaunchTemplateVersions";
const SIMULATE: &str = "iam:SimulatePrincipalPolicy";

/// What it prints, with each cure on its check's line.
pub async fn report(command: &mut Command) -> String {
    let output = in_time(command.output()).await.unwrap();
    let report = String::from_utf8(output.stdout.clone()).unwrap().replace("\n      Cure", " Cure");
    assert_eq!(output.status.success(), !report.contains("FAIL"), "{output:?}");
    assert!(
        report.lines().all(|line| line.starts_with("ok") != line.contains("Cure:")),
        "{report}"
    );
    report
}

#[track_caller]
pub fn assert_all_pass(report: &str) {
    let names = Vec::from_iter(report.lines().map(|line| line.split(':').next().unwrap()));
    assert_eq!(names, CHECKS.map(|name| format!("ok    m2pro {name}")), "{report}");
}

impl Account {
    /// Runs the doctor with some answers changed, and looks for a line that matches `pattern`.
    async fn finds(&self, change: impl FnOnce(&mut Script), pattern: &str) -> String {
        let before = self.front.script.lock().clone();
        change(&mut self.front.script.lock());
        let report = report(self.doctor().args(["-f", "fleet.yaml"])).await;
        assert!(Regex::new(pattern).unwrap().is_match(&report), "no {pattern} in\n{report}");
        *self.front.script.lock() = before;
        report
    }

    async fn finds_in_user_data(&self, from: &str, to: &str, pattern: &str) {
        let script = self.user_data().await.replace(from, to);
        self.finds(|edits| edits.set_user_data(&script), pattern).await;
    }
}

#[tokio::test]
async fn the_stacks_pass_on_reads_alone_and_their_policy_allows_every_call() {
    let mut account = Account::with_a_group(&[]).await;
    let key = account.key_from_the_template().await;
    account.front.script.lock().set_default_key(&key);
    account.front.script.lock().calls.clear();
    assert_all_pass(&report(account.doctor().args(["-f", "fleet.yaml"])).await);

    let Script { calls, policy, .. } = account.front.script.lock().clone();
    let made = BTreeSet::from_iter(calls.iter().map(|(action, _)| action.as_str()));
    let reads = Regex::new(":(Describe|Get|List|Simulate)").unwrap();
    assert!(made.len() > 20 && made.iter().all(|action| reads.is_match(action)), "{made:?}");
    let own = account.inline_policy(&account.values["ScalerRole"], "macs-us-east-1-doctor").await;
    let allowed = [iam::actions(&policy), iam::actions(&own)].concat();
    let mut needed = made;
    tartfleet_scaler::doctor::actions().for_each(|action| _ = needed.insert(action));
    // Anyone may make this call.
    needed.retain(|action| !allowed.contains(action) && *action != "sts:GetCallerIdentity");
    assert!(needed.is_empty(), "the stack's policy lacks {needed:?}");
    assert!(policy.to_string().len() < 6144 - 1000, "IAM's limit leaves too little for long names");

    let fleet = fs::File::open(account.folder.path().join("fleet.yaml")).unwrap();
    let json = run(account.doctor().args(["-f", "-", "-o", "json"]).stdin(fleet)).await.unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()[2]["name"], "m2pro quota");
}

#[test]
fn its_list_has_every_action_that_the_adapter_names() {
    let folder = fs::read_dir(deploy_folder().join("../../scaler/src/aws")).unwrap();
    let source =
        String::from_iter(folder.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()));
    let action = Regex::new(r#""([a-z2-]+:[A-Z][a-z]\w+)""#).unwrap();
    let named = Vec::from_iter(action.captures_iter(&source).map(|found| found[1].to_owned()));
    let is_listed =
        |name: &&String| tartfleet_scaler::doctor::actions().any(|action| action == *name);
    let (listed, missing): (Vec<_>, Vec<_>) = named.iter().partition(is_listed);
    assert!(missing.is_empty() && listed.len() > 15, "{missing:?}");
}

#[tokio::test]
async fn it_names_the_calls_that_are_denied() {
    let account = Account::with_a_group(&[]).await;
    let rewrite = |from: &'static str, to: &'static str| {
        move |script: &mut Script| {
            script.policy = script.policy.to_string().replace(from, to).parse().unwrap()
        }
    };
    let fails = |actions| format!("FAIL  m2pro permissions: .* may not call {actions} Cure");
    let (standby, tags) =
        (rewrite(":ExitStandby", ":Other"), rewrite("Tag/tartfleet", "Tag/other"));
    account.finds(standby, &fails("autoscaling:ExitStandby")).await;
    account.finds(tags, &fails("ec2:AllocateHosts, ec2:ReleaseHosts")).await;

    let objects = "<EvalDecision>explicitDeny</EvalDecision><OrganizationsDecisionDetail>\
        <AllowedByOrganizations>false</AllowedByOrganizations></OrganizationsDecisionDetail>";
    let organisation = |script: &mut Script| {
        script.edit(SIMULATE, "<EvalDecision>allowed</EvalDecision>", objects)
    };
    account.finds(organisation, "warn  m2pro permissions: unknown: IAM cannot tell").await;
    let nobody = |script: &mut Script| script.deny("sts:GetCallerIdentity");
    account.finds(nobody, r"^FAIL  m2pro credentials: .*aws sso login`\n$").await;
}

#[tokio::test]
async fn what_cannot_be_read_is_unknown_and_never_passes() {
    let account = Account::with_a_group(&[]).await;
    let deny = |script: &mut Script| {
        script.deny(SIMULATE);
        script.deny("servicequotas:GetServiceQuota");
        script.deny("ec2:DescribeInstanceTypeOfferings");
        script.deny("ec2:GetEbsDefaultKmsKeyId");
        script.deny("ec2:DescribeRouteTables");
    };
    let report = account.finds(deny, "ok    m2pro template").await;
    for check in ["permissions", "quota", "zone", "key", "route", "internet"] {
        assert!(report.contains(&format!("warn  m2pro {check}: unknown: ")), "{report}");
    }

    let blind = |script: &mut Script| script.deny("autoscaling:DescribeAutoScalingGroups");
    let report = account.finds(blind, "FAIL  m2pro template: .*allow autoscaling:Describe").await;
    assert_eq!(report.matches("unknown: ").count(), CHECKS.len() - 1, "{report}");
    let fleet = [FLEET, &GROUPS.replace("group: macs", "group: other")].concat();
    fs::write(account.folder.path().join("fleet.yaml"), fleet).unwrap();
    account.finds(|_| (), "FAIL  m2pro template: the Auto Scaling group does not exist").await;
}

#[tokio::test]
async fn it_finds_faults_in_the_template_the_zone_and_the_ami() {
    let account = Account::with_a_group(&[]).await;
    let (groups, images) = ("autoscaling:DescribeAutoScalingGroups", "ec2:DescribeImages");
    for (action, from, to, pattern) in [
        (TEMPLATES, "<tenancy>host", "<tenancy>default", "FAIL  m2pro template: .*no host tenancy"),
        (TEMPLATES, "HopLimit>1<", "HopLimit>2<", "warn  m2pro template: only the packet filter"),
        (
            groups,
            "<MaxSize>10",
            "<MaxSize>1",
            "warn  m2pro template: .*raise the stack's MaxInstances",
        ),
        (
            groups,
            "us-east-1b",
            "us-east-1a",
            "FAIL  m2pro zone: .*Subnet in us-east-1b or us-east-1c",
        ),
        (TEMPLATES, "<imageId>ami-", "<imageId>ami-0", "FAIL  m2pro ami: .* does not exist"),
        (images, "arm64_mac", "x86_64_mac", "FAIL  m2pro ami: .* not for Apple silicon"),
        (images, ">available<", ">pending<", "FAIL  m2pro ami: .* is pending"),
        (
            images,
            r"<volumeSize>\d+",
            "<volumeSize>600",
            "FAIL  m2pro ami: .*VolumeGiB of at least 600",
        ),
        (images, "<isPublic>false", "<isPublic>true", "warn  m2pro ami: .* is public"),
        (images, "tartfleet:verified", "other", "warn  m2pro ami: unknown: "),
    ] {
        account.finds(|script| script.edit(action, from, to), pattern).await;
    }
    let other = Authority::create(&account.folder.path().join("other")).unwrap().pin().to_string();
    let pin = &account.values["CaPin"];
    account.finds_in_user_data(pin, &other, "FAIL  m2pro join: .*another cluster's").await;
    account.finds_in_user_data("tarter join", "true", "warn  m2pro join: unknown: ").await;
}

#[tokio::test]
async fn the_quota_must_hold_every_group_and_the_build_host() {
    let mut account = Account::with_a_group(&[]).await;
    let cure = "--quota-code L-14F120D1 --desired-value";
    account
        .finds(|script| script.set_quota(0.0), &format!("FAIL  m2pro quota: .* is 0, .*{cure} 2`"))
        .await;

    let host = [
        ("InstanceType", "mac2-m2pro.metal"),
        ("AvailabilityZone", "us-east-1b"),
        ("Quantity", "1"),
    ];
    let host = element(&account.front.ask("ec2:AllocateHosts", &host).await, "item");
    account.finds(|_| (), &format!("warn  m2pro quota: .*other hosts take 1 .*{cure} 3`")).await;
    let tag = [("ResourceId.1", &*host), ("Tag.1.Key", "tartfleet:group"), ("Tag.1.Value", "macs")];
    account.front.ask("ec2:CreateTags", &tag).await;
    account.finds(|_| (), "ok    m2pro quota").await;

    let values = account.values.clone();
    let same = ["Controllers", "CaPin", "Ami", "Vpc", "Subnet"].map(|key| (key, &*values[key]));
    account.deploy("more", "stack.yaml", &same).await;
    let second =
        GROUPS.replace("node_groups:\n", "").replace("m2pro", "second").replace("macs", "more");
    fs::write(account.folder.path().join("fleet.yaml"), [FLEET, GROUPS, &second].concat()).unwrap();
    account.finds(|_| (), "FAIL  second quota: .*max_hosts is 4 over 2 node groups").await;
}

#[tokio::test]
async fn a_key_that_auto_scaling_may_not_use_fails_until_its_cure_is_followed() {
    let account = Account::with_a_group(&[]).await;
    let key = account.new_key(json!({})).await;
    let encrypted = format!("<encrypted>true</encrypted><kmsKeyId>{key}</kmsKeyId>");
    let in_the_ami = |script: &mut Script| {
        script.edit("ec2:DescribeSnapshots", "<encrypted>false</encrypted>", &encrypted)
    };
    account.finds(in_the_ami, "FAIL  m2pro key: Auto Scaling may not use the AMI's key").await;
    let named = |key: &str| {
        let named = format!("<ebs><kmsKeyId>{key}</kmsKeyId>");
        move |script: &mut Script| script.edit(TEMPLATES, "<ebs>", &named)
    };
    account.finds(named(&key), "FAIL  m2pro key: .*may not use the launch template's key").await;
    account.finds(named("alias/other"), "FAIL  m2pro key: .*alias/other does not exist").await;

    account.front.script.lock().set_default_key(&key);
    account.finds(named("alias/aws/ebs"), "ok    m2pro key").await;
    account.finds(|script| script.deny("kms:GetKeyPolicy"), "warn  m2pro key: unknown: ").await;
    let report =
        account.finds(|_| (), "FAIL  m2pro key: .*may not use the account's default key").await;
    let cure = Regex::new("--key-id (.+) --grantee-principal (.+) --operations (.+)`").unwrap();
    let cure = cure.captures(&report).unwrap();
    let operations = Vec::from_iter(cure[3].split(' '));
    let grant = json!({"KeyId": cure[1], "GranteePrincipal": cure[2], "Operations": operations});
    account.front.ask_kms("CreateGrant", grant).await;
    account.finds(|_| (), "ok    m2pro key").await;
    account.front.ask_kms("DisableKey", json!({"KeyId": key})).await;
    account.finds(|_| (), "FAIL  m2pro key: .*Disabled").await;
}

#[tokio::test]
async fn it_follows_the_route_to_each_controller_and_to_the_internet() {
    let account = Account::with_a_group(&[]).await;
    let own = &account.values["Controllers"];
    for (controllers, pattern) in [
        (format!("{own}:7000"), "FAIL  m2pro route: no rule of sg-.* 7000 as ControllerPort"),
        (format!("{own},172.31.99.9"), "FAIL  m2pro route: nothing .* has the address 172.31.99.9"),
        ("10.9.9.9".into(), "FAIL  m2pro route: subnet-.* has no route to 10.9.9.9"),
        ("127.0.0.1".into(), "FAIL  m2pro route: .*would reach only itself"),
        ("192.0.2.1".into(), "warn  m2pro route: unknown: .* leads to igw-"),
        ("localhost".into(), "warn  m2pro route: unknown: this machine finds no"),
    ] {
        account.finds_in_user_data(own, &controllers, pattern).await;
    }
    let (tables, groups) = ("ec2:DescribeRouteTables", "ec2:DescribeSecurityGroups");
    for (action, from, to, pattern) in [
        (groups, "<ipProtocol>-1", "<ipProtocol>udp", "FAIL  m2pro route: .*let nothing out"),
        (
            groups,
            "0.0.0.0/0",
            "172.31.0.0/16",
            "ok    m2pro route.*\nwarn  m2pro internet: .*HTTPS",
        ),
        (
            "ec2:DescribeSubnets",
            "OnLaunch>true",
            "OnLaunch>false",
            "FAIL  m2pro internet: .*no public",
        ),
        (tables, "0.0.0.0/0", "192.0.2.0/24", "warn  m2pro internet: .*no route to the internet"),
        (tables, ">active<", ">blackhole<", "FAIL  m2pro internet: .*igw-.*is gone"),
        (
            tables,
            "gatewayId>(igw-[^<]*)</gateway",
            "natGatewayId>nat-1</natGateway",
            "ok .*through nat-1",
        ),
        (
            "ec2:DescribeNetworkAcls",
            "<protocol>-1",
            "<protocol>6",
            "warn  m2pro internet: unknown: ",
        ),
    ] {
        account.finds(|script| script.edit(action, from, to), pattern).await;
    }
}

#[tokio::test]
async fn a_stack_that_opens_no_port_fails_until_a_rule_admits_its_whole_subnet() {
    let account = Account::with_a_group(&[("ControllerSecurityGroup", "")]).await;
    let report = account.finds(|_| (), "FAIL  m2pro route: no rule of sg-").await;
    let group = Regex::new(r"sg-\w+").unwrap().find(&report).unwrap().as_str();
    for (range, pattern) in
        [("172.31.16.0/28", "warn  m2pro route: unknown"), ("172.31.0.0/16", "ok    m2pro route")]
    {
        let port = [("IpProtocol", "tcp"), ("FromPort", "7000"), ("ToPort", "8000")];
        let rule = [&port[..], &[("GroupId", group), ("CidrIp", range)]].concat();
        account.front.ask("ec2:AuthorizeSecurityGroupIngress", &rule).await;
        account.finds(|_| (), pattern).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_joining_it_takes_the_fleet_from_the_controller() {
    let cluster = Deployment::new().await;
    let pin = cluster.tartfleet(&["token", "ca"]).await.unwrap();
    let account = Account::with_a_group(&[("CaPin", pin.trim())]).await;
    let doctor = || {
        let mut command = account.doctor();
        command.env("TARTFLEET_DATA_DIR", cluster.path("data"));
        command
    };
    assert!(run(&mut doctor()).await.unwrap_err().contains("give -f fleet.yaml"));
    let mut stranger = account.doctor();
    let alone = report(stranger.env("TARTFLEET_DATA_DIR", "none").args(["-f", "fleet.yaml"])).await;
    assert!(alone.contains("warn  m2pro join: unknown: "), "{alone}");

    cluster.join_scaler().await;
    assert!(run(&mut doctor()).await.unwrap_err().contains("no node_groups"));
    let (github, pool) = (cluster.github_keys(), cluster.pool_keys());
    let fleet = format!("github: {{{github}}}\npools: [{{name: macos, {pool}}}]\n{GROUPS}");
    cluster.apply(&format!("{fleet}scaling: {{dry_run: true}}")).await.unwrap();
    assert_all_pass(&report(&mut doctor()).await);

    let _scaler = cluster.start_scaler(&account.front.url);
    eventually("it is active", async || cluster.admin.plan().await.is_ok()).await;
    assert_all_pass(&report(&mut doctor()).await);
}
