//! Callers that are slow, many or oversized, and the work that goes on regardless.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use tartfleet_model::{access::Role, node::NodeStatus};
use tartfleet_proto::{Credentials, backoff, pb};
use tartfleet_sim::JobSpec;
use tartfleet_tests::{Deployment, eventually, in_time, sign};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};
use tonic::Code;

use crate::members::{channel, endpoint, member};

async fn with_a_beating_node() -> Deployment {
    let flags = ["--heartbeat-interval=2s"];
    let fleet = Deployment::start(tartfleet_tests::Source::Webhooks, Default::default(), &flags);
    let fleet = fleet.await.and("", 1).await;
    fleet.until_nodes_are_tested().await;
    fleet
}

async fn assert_work_goes_on(fleet: &Deployment) {
    let heard = async || fleet.admin.nodes().await.unwrap()[0].last_heartbeat;
    let before = heard().await;
    eventually("a heartbeat is heard", async || heard().await > before).await;
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    assert_undisturbed(fleet);
}

/// The first leader still leads, and the node is on its first stream.
fn assert_undisturbed(fleet: &Deployment) {
    let log = fleet.controller.logs();
    assert_eq!(log.matches(r#""message":"leading""#).count(), 1);
    assert!(!log.contains("node disconnected"));
}

/// Makes `calls` calls, `callers` at a time. The work starts once the flood has.
async fn during_flood(fleet: &Deployment, callers: usize, calls: usize, call: impl AsyncFn()) {
    let made = AtomicUsize::new(0);
    let flood = join_all((0..callers).map(|_| async {
        while made.fetch_add(1, Ordering::Relaxed) < calls {
            call().await;
        }
    }));
    let work = async {
        eventually("the flood is on", async || made.load(Ordering::Relaxed) > callers).await;
        assert_work_goes_on(fleet).await;
    };
    tokio::join!(flood, work);
    assert_undisturbed(fleet);
}

#[tokio::test]
async fn a_flood_of_forged_webhooks_stalls_nothing() {
    let fleet = with_a_beating_node().await;
    let body = vec![b' '; 64 << 10];
    let forged = fleet.webhook().header("X-Hub-Signature-256", sign("a guess", &body)).body(body);
    let post = async || assert_eq!(forged.try_clone().unwrap().send().await.unwrap().status(), 401);
    during_flood(&fleet, 300, 2000, post).await;
}

#[tokio::test]
async fn a_storm_of_reconnections_does_not_cost_the_lead() {
    let fleet = with_a_beating_node().await;
    let credentials = Credentials::load(&fleet.path("data"), Role::Admin).unwrap();
    let endpoint = endpoint(&fleet, Some(&credentials));
    let reconnect = async || {
        let mut admin = pb::admin_client::AdminClient::new(endpoint.connect_lazy());
        let mut waits = backoff();
        while admin.list_pools(pb::ListPoolsRequest {}).await.is_err() {
            sleep(waits.next().unwrap()).await;
        }
    };
    during_flood(&fleet, 100, 1000, reconnect).await;
}

#[tokio::test]
async fn a_watcher_that_does_not_read_is_cut_off_and_stalls_nothing() {
    let fleet = with_a_beating_node().await;
    member(&fleet, Role::Scaler, "slow").await;
    let credentials = Credentials::load(&fleet.path("slow"), Role::Scaler).unwrap();
    // With a small window, few events can wait in the network.
    let narrow = endpoint(&fleet, Some(&credentials)).initial_stream_window_size(1024);
    let mut planning = pb::planning_client::PlanningClient::new(narrow.connect_lazy());
    let mut events = planning.watch(pb::WatchRequest {}).await.unwrap().into_inner();

    let status = tokio::sync::watch::Sender::new(NodeStatus::default());
    let spare = member(&fleet, Role::Node, "spare").await;
    let mut answers = spare.attend(&status.subscribe()).await.unwrap();
    for turn in 0..5000 {
        status.send_modify(|status| status.foreign_vms = turn);
        answers.next().await.unwrap();
    }
    assert_work_goes_on(&fleet).await;
    eventually("it is told to list again", async || {
        for _ in 0..100 {
            if let Err(status) = in_time(events.message()).await {
                return status.code() == Code::Aborted;
            }
        }
        false
    })
    .await;
}

#[tokio::test]
async fn strangers_at_one_address_get_only_its_share_and_members_who_are_in_stay() {
    let fleet = Deployment::new().await;
    let stranger = async || {
        let mut client = pb::admin_client::AdminClient::new(channel(&fleet, None));
        let refusal = client.list_pools(pb::ListPoolsRequest {}).await.unwrap_err();
        (refusal.code() == Code::Unauthenticated).then_some(client)
    };
    let mut staying = Vec::new();
    for _ in 0..80 {
        staying.extend(stranger().await);
    }
    assert!((60..=64).contains(&staying.len()), "{}", staying.len());
    fleet.admin.pools().await.unwrap();
    staying.clear();
    eventually("there is room again", async || stranger().await.is_some()).await;
}

#[tokio::test]
async fn connections_that_stall_are_closed_and_large_messages_refused() {
    let fleet = Deployment::new().await;
    let webhook = fleet.webhook_url.trim_start_matches("http://").trim_end_matches("/webhook");
    let stall = async |(address, start): (&str, &[u8])| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(start).await.unwrap();
        in_time(stream.read_to_end(&mut Vec::new())).await.ok();
    };
    let starts: [(&str, &[u8]); 3] =
        [(&fleet.address, b""), (&fleet.address, b"\x16\x03"), (webhook, b"POST /webh")];
    join_all(starts.map(stall)).await;

    let mut stranger = pb::enrolment_client::EnrolmentClient::new(channel(&fleet, None));
    let request = pb::JoinRequest { secret: vec![0; 17 << 10], ..Default::default() };
    assert_eq!(stranger.join(request).await.unwrap_err().code(), Code::OutOfRange);
}
