//! The gRPC API. Every call but those for joining starts by checking the role in the caller's certificate.

mod access;
mod admin;
mod attendance;
mod backups;
mod connections;
mod enrolment;
mod gate;
mod nodes;
mod peers;
mod planning;

use std::{sync::Arc, time::Duration};

pub use planning::Seats;
use tartfleet_proto::pb::{
    self, access_server::AccessServer, admin_server::AdminServer, backups_server::BackupsServer,
    enrolment_server::EnrolmentServer, nodes_server::NodesServer, peers_server::PeersServer,
    planning_server::PlanningServer,
};
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status, service::interceptor::InterceptedService, transport::Server,
};
use tonic_health::ServingStatus;

use crate::{controller::Shared, leader::Unstored};

/// Just over half of a heartbeat's interval, so that a node is pinged once between two.
const PING_AFTER: Duration = Duration::from_millis(7600);
/// A peer that does not answer within this loses its streams, and with them any term.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// On one connection. A node needs a few, and one more for each log that is being read.
const MAX_STREAMS: u32 = 128;
/// A stranger can make us read no more than this.
const MAX_JOIN_BYTES: usize = 16 << 10;
const MAX_STATUS_BYTES: usize = 256 << 10;

/// How many jobs go in one answer. At their longest they come to half of gRPC's usual limit.
const LEDGER_PAGE: usize = 8000;

type Answer<T> = Result<Response<T>, Status>;
type Stream<T> = tokio_stream::wrappers::ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
struct Api(Arc<Shared>);

pub async fn serve(shared: Arc<Shared>, listener: TcpListener) -> anyhow::Result<()> {
    let api = Api(shared.clone());
    let members_only = |request: Request<()>| gate::identify(&request).map(|_| request);
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = Server::builder()
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(PING_AFTER))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .add_service(EnrolmentServer::new(api.clone()).max_decoding_message_size(MAX_JOIN_BYTES))
        .add_service(InterceptedService::new(
            NodesServer::new(api.clone()).max_decoding_message_size(MAX_STATUS_BYTES),
            members_only,
        ))
        .add_service(InterceptedService::new(
            AccessServer::new(api.clone()).max_decoding_message_size(MAX_JOIN_BYTES),
            members_only,
        ))
        .add_service(PlanningServer::with_interceptor(api.clone(), members_only))
        .add_service(AdminServer::with_interceptor(api.clone(), members_only))
        .add_service(BackupsServer::with_interceptor(api.clone(), members_only))
        .add_service(PeersServer::with_interceptor(api, members_only))
        .add_service(InterceptedService::new(health, members_only))
        .add_service(InterceptedService::new(reflection().build_v1()?, members_only))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, members_only))
        .serve_with_incoming(connections::accept(shared.clone(), listener));

    let mut leading = shared.leading.subscribe();
    let report_health = async {
        loop {
            let serving = leading.borrow_and_update().is_ok();
            let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status("", status).await;
            leading.changed().await?;
        }
    };
    tokio::select! {
        result = server => Ok(result?),
        result = report_health => result,
    }
}

impl From<Unstored> for Status {
    fn from(error: Unstored) -> Self {
        Self::unavailable(error.to_string())
    }
}
