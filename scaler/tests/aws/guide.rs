//! The guide's commands for the user's own machine, with the real AWS CLI, against moto.

use std::{env, fs, os::unix::fs::symlink};

use tartfleet_tests::{program_at, run};
use tokio::process::Command;

use crate::{
    account::{Account, FLEET, deploy_folder},
    doctor::{assert_all_pass, report},
};

/// For what needs a Mac or a real instance. A session does what the guide's next step needs of it.
const STAND_INS: &str = r#"
cargo() { :; }
packer() {
    [ "$1" = build ] || return 0
    image=$(aws ec2 create-image --instance-id "$(output tartfleet Instance)" --name node --output text --query ImageId)
    aws ec2 create-tags --resources "$image" --tags Key=tartfleet:verified,Value=base
}
aws() {
    case $2 in
    start-session) command aws s3 cp ca-pin "$bucket/ca-pin" ;;
    # moto loses the outputs of a stack that is made by a change set.
    deploy)
        local word words=()
        for word in "${@:3}"; do
            case $word in
            --template-file) word=--template-body ;;
            --parameter-overrides) word=--parameters ;;
            *.yaml) word=file://$word ;;
            *=*) word=ParameterKey=${word/=/,ParameterValue=} ;;
            esac
            words+=("$word")
        done
        command aws cloudformation create-stack "${words[@]}"
        ;;
    *) command aws "$@" ;;
    esac
}
"#;

/// Bash in the account's folder, with an `aws` that reaches only that account.
pub fn shell(account: &Account, script: &str) -> Command {
    let mut shell = program_at("/bin/bash".as_ref());
    shell.env("PATH", env::var_os("PATH").unwrap()).env("HOME", account.folder.path());
    shell.env("AWS_ENDPOINT_URL", &account.front.url).env("AWS_DEFAULT_REGION", "us-east-1");
    // An old CLI ignores that URL, and must then reach nothing.
    shell.env("HTTPS_PROXY", "http://127.0.0.1:1");
    shell.current_dir(account.folder.path()).args(["-euo", "pipefail", "-c", script]);
    shell
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

#[tokio::test]
#[ignore = "needs aws; .ci/run runs it"]
async fn the_guide_leads_from_an_empty_account_to_a_group_that_the_doctor_passes() {
    let mut account = Account::empty().await;
    let (folder, guide) =
        (account.folder.path().to_owned(), include_str!("../../../deploy/aws/README.md"));
    symlink(deploy_folder().parent().unwrap(), folder.join("deploy")).unwrap();
    for (name, text) in [
        ("tartfleet_0.1.0_arm64.deb", "package"),
        ("app.pem", "key"),
        ("ca-pin", &account.values["CaPin"]),
        ("fleet.yaml", &[FLEET, blocks(guide, "yaml").next().unwrap()].concat()),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    let commands =
        blocks(guide, "sh\n").filter(|block| !block.starts_with("# On the control host"));
    let script = String::from_iter([STAND_INS].into_iter().chain(commands));
    // Each of some 25 commands starts Python, which on a busy machine is more than `run` waits for.
    let output = shell(&account, &script).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let line = guide.lines().find(|line| line.contains("ec2: {")).unwrap().trim();
    assert!(String::from_utf8_lossy(&output.stdout).contains(line), "{output:?}");

    account.read_outputs("tartfleet").await;
    account.read_outputs("macs").await;
    let address = account.finish_the_control_host().await;
    account.finish_the_group().await;
    let records = "aws route53 list-resource-record-sets --output text --hosted-zone-id \
        $(aws route53 list-hosted-zones --query 'HostedZones[0].Id' --output text)";
    let records = run(&mut shell(&account, records)).await.unwrap();
    assert!(
        records.contains("controller.tartfleet.internal") && records.contains(&address),
        "{records}"
    );
    // No test may ask a name server.
    let script = account.user_data().await.replace("'controller.tartfleet.internal'", &address);
    account.front.script.lock().set_user_data(&script);
    assert_all_pass(&report(account.doctor().args(["-f", "fleet.yaml"])).await);
}
