//! `tartfleet-sim aws`, as someone who rehearses uses it.

use std::process::Stdio;

use tartfleet_capacity::{Call, Membership, Reply};
use tartfleet_tests::{eventually, program};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::rig::*;

#[tokio::test]
async fn it_sells_hosts_tells_of_them_and_obeys_its_commands() {
    let mut command = program("tartfleet-sim");
    command.args(["aws", "--speed", "10000"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.kill_on_drop(true).spawn().unwrap();
    let mut said = BufReader::new(server.stdout.take().unwrap()).lines();
    let (aws, ec2) = (adapter(&said.next_line().await.unwrap().unwrap()), ec2(REGION, GROUP));
    let survey = async || aws.survey(&ec2).await.unwrap();
    assert_eq!(survey().await.faults, [""; 0]);

    let Reply::Allocated(host) = aws.call(&ec2, &Call::Allocate(name(1))).await else { panic!() };
    while said.next_line().await.unwrap().unwrap() != format!("{host} is available") {}
    let commands = b"nonsense\nage 24h\nfail launches\nami ami-2\n";
    server.stdin.take().unwrap().write_all(commands).await.unwrap();
    eventually("it has obeyed", async || survey().await.template.contains("ami-2")).await;
    assert_eq!(aws.call(&ec2, &Call::SetDesired(1)).await, Reply::Done);
    let seen = survey().await;
    assert_eq!(seen.launch_failure.unwrap().reason, "The image id does not exist.");
    assert_eq!(seen.hosts[0].membership, Membership::Outside);
    assert_eq!(aws.call(&ec2, &Call::Release(host)).await, Reply::Done);
}
