//! The gRPC API. Every call but those for joining starts by checking the role in the caller's certificate.

mod admin;
mod enrolment;
mod nodes;
mod peers;
mod planning;

use std::{sync::Arc, time::Duration};

pub use planning::Seats;
use tartfleet_model::Role;
use tartfleet_proto::{
    Identity,
    pb::{
        self, admin_server::AdminServer, enrolment_server::EnrolmentServer,
        nodes_server::NodesServer, peers_server::PeersServer, planning_server::PlanningServer,
    },
};
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    service::interceptor::InterceptedService,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use crate::{
    controller::Shared,
    leader::{Leader, Unstored},
};

/// A peer that has gone silent loses its streams, and with them any term, within twice this.
const PING: Duration = Duration::from_secs(5);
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
    let members_only = |request: Request<()>| identify(&request).map(|_| request);
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = Server::builder()
        .tls_config(shared.credentials.server_tls())?
        .http2_keepalive_interval(Some(PING))
        .http2_keepalive_timeout(Some(PING))
        .add_service(EnrolmentServer::new(api.clone()).max_decoding_message_size(MAX_JOIN_BYTES))
        .add_service(InterceptedService::new(
            NodesServer::new(api.clone()).max_decoding_message_size(MAX_STATUS_BYTES),
            members_only,
        ))
        .add_service(PlanningServer::with_interceptor(api.clone(), members_only))
        .add_service(AdminServer::with_interceptor(api.clone(), members_only))
        .add_service(PeersServer::with_interceptor(api, members_only))
        .add_service(InterceptedService::new(health, members_only))
        .add_service(InterceptedService::new(reflection().build_v1()?, members_only))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, members_only))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));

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

fn identify<T>(request: &Request<T>) -> Result<Identity, Status> {
    let identity = request.peer_certs().and_then(|chain| Identity::of(chain.first()?));
    identity.ok_or_else(|| Status::unauthenticated("this call needs a client certificate"))
}

impl Api {
    /// Admits a caller that has one of `roles`, if this controller is leading.
    fn admit<T>(
        &self,
        request: &Request<T>,
        roles: &[Role],
    ) -> Result<(Identity, Arc<Leader>), Status> {
        let caller = identify(request)?;
        if !roles.contains(&caller.role) {
            let message = format!("the {} role may not make this call", caller.role);
            return Err(Status::permission_denied(message));
        }
        Ok((caller, self.leader()?))
    }

    /// `UNAVAILABLE` sends the client on to the next controller.
    fn leader(&self) -> Result<Arc<Leader>, Status> {
        let leader = self.0.leading.borrow().clone().map_err(Status::unavailable)?;
        leader.still_leads()?;
        Ok(leader)
    }
}

impl From<Unstored> for Status {
    fn from(error: Unstored) -> Self {
        Self::unavailable(error.to_string())
    }
}
