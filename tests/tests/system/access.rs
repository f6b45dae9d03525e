//! Who may join, and who may call what.

use std::time::Duration;

use tartfleet_model::{Period, Role};
use tartfleet_proto::{Authority, Client, Credentials, Error, JoinArgs, Mirror, pb};
use tartfleet_sim::JobSpec;
use tartfleet_tests::{Deployment, eventually};
use tonic::{
    Code,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

async fn join(
    fleet: &Deployment,
    token: &str,
    role: Role,
    name: &str,
    folder: &str,
) -> Result<Client, String> {
    let controllers = vec![fleet.address.clone()];
    let args = JoinArgs { controllers, token: token.into(), name: Some(name.parse().unwrap()) };
    args.join(&fleet.path(folder), role).await.map_err(|error| format!("{error:#}"))?;
    Ok(Client::new(&args.controllers, &Credentials::load(&fleet.path(folder), role).unwrap())
        .unwrap())
}

async fn member(fleet: &Deployment, role: Role, name: &str) -> Client {
    let token = fleet.admin.create_token(role, Duration::from_mins(5), 1).await.unwrap();
    join(fleet, &token, role, name, name).await.unwrap()
}

fn denied<T>(result: Result<T, Error>) -> bool {
    result.is_err_and(|error| error.code() == Some(Code::PermissionDenied))
}

#[tokio::test]
async fn each_role_may_make_only_its_own_calls() {
    let fleet = Deployment::new().await;
    let runner = "tf-00000000-000000000000".parse().unwrap();
    for role in [Role::Admin, Role::Node, Role::Scheduler, Role::Scaler] {
        let client = member(&fleet, role, &format!("some-{role}")).await;
        let deliver = client.call(async |channel| {
            pb::peers_client::PeersClient::new(channel).deliver(pb::DeliverRequest::default()).await
        });
        let propose = client.call(async |channel| {
            pb::planning_client::PlanningClient::new(channel)
                .propose(pb::ProposeRequest::default())
                .await
        });
        assert!(denied(deliver.await), "{role}");
        assert_eq!(denied(propose.await), role != Role::Scheduler, "{role}");
        assert_eq!(denied(client.nodes().await), role != Role::Admin, "{role}");
        assert_eq!(denied(client.fetch_jit_config(&runner).await), role != Role::Node, "{role}");
        assert_eq!(denied(client.past_jobs(0).await), role != Role::Scaler, "{role}");
        assert_eq!(denied(client.ledger(0).await), role != Role::Admin, "{role}");
        assert_eq!(denied(client.seed(&[]).await), role != Role::Admin, "{role}");
        assert_eq!(denied(client.cost(Period::default()).await), role != Role::Admin, "{role}");
        let watches = matches!(role, Role::Scheduler | Role::Scaler);
        assert_eq!(denied(Mirror::list(&client).await), !watches, "{role}");
    }
}

#[tokio::test]
async fn a_node_cannot_get_the_jit_config_of_another_nodes_runner() {
    let fleet = Deployment::with_pool("", 1).await;
    fleet.nodes[0].mac.inject(tartfleet_sim::mac::FaultKind::BootHangs).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    eventually("a VM is booting", async || !fleet.nodes[0].mac.vms().unwrap().is_empty()).await;
    let runner = &fleet.admin.runners(false).await.unwrap()[0].runner.name;
    let refusal = member(&fleet, Role::Node, "other").await.fetch_jit_config(runner).await;
    assert_eq!(refusal.unwrap_err().code(), Some(Code::FailedPrecondition));
    assert!(fleet.github.records().jit_configs.is_empty());
}

#[tokio::test]
async fn a_token_is_good_only_as_it_was_made() {
    let fleet = Deployment::new().await;
    let token = async |ttl, uses| fleet.admin.create_token(Role::Node, ttl, uses).await.unwrap();
    let hour = Duration::from_hours(1);
    let (once, twice, expired) =
        (token(hour, 1).await, token(hour, 2).await, token(Duration::ZERO, 1).await);
    join(&fleet, &once, Role::Node, "a", "a").await.unwrap();
    join(&fleet, &once, Role::Node, "a", "a").await.expect("a repeat is harmless");

    let stranger =
        Authority::create(&fleet.path("other-ca")).unwrap().new_token().unwrap().to_string();
    for (token, role, name, cause) in [
        (once.as_str(), Role::Node, "b", "used up"),
        (&expired, Role::Node, "b", "expired"),
        (&twice, Role::Admin, "b", "--role admin"),
        (&twice, Role::Node, "a", "another node is called a"),
        (twice.split_at(60).0, Role::Node, "b", "not a join token"),
        (&stranger, Role::Node, "b", "certificate"),
    ] {
        let refusal = join(&fleet, token, role, name, "b").await.err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(fleet.get("nodes").await.len(), 1);
}

#[tokio::test]
async fn health_and_reflection_answer_members_only() {
    let fleet = Deployment::new().await;
    let health =
        async |channel| HealthClient::new(channel).check(HealthCheckRequest::default()).await;
    eventually("it is serving", async || fleet.admin.call(health).await.unwrap().status == 1).await;
    let list = async |channel| {
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let request = ServerReflectionRequest { host: String::new(), message_request };
        ServerReflectionClient::new(channel)
            .server_reflection_info(futures::stream::iter([request]))
            .await
    };
    let services = fleet.admin.call(list).await.unwrap().message().await.unwrap();
    assert!(format!("{services:?}").contains("tartfleet.v1.Admin"));

    let ca = Certificate::from_pem(std::fs::read(fleet.path("data/admin/ca.pem")).unwrap());
    let tls = ClientTlsConfig::new().domain_name("controller.tartfleet").ca_certificate(ca);
    let endpoint = |scheme| Endpoint::from_shared(format!("{scheme}://{}", fleet.address)).unwrap();
    let anonymous = endpoint("https").tls_config(tls).unwrap().connect_lazy();
    assert_eq!(health(anonymous.clone()).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(list(anonymous.clone()).await.unwrap_err().code(), Code::Unauthenticated);
    let mut admin = pb::admin_client::AdminClient::new(anonymous);
    let refusal = admin.list_nodes(pb::ListNodesRequest {}).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
    assert!(health(endpoint("http").connect_lazy()).await.is_err(), "there is no plain text");
}
