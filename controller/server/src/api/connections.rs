//! Taking in gRPC connections. Until it has shown a certificate a connection is a stranger's, and
//! strangers have a small share and a short time, so they cannot crowd out members who are in.

use std::{collections::HashMap, convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use axum::serve::Listener;
use tartfleet_service::{Connection, Doorway};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};

use crate::controller::Shared;

/// Three for each of 5,000 nodes, as an old one may linger through a renewal or a network fault.
const MAX_MEMBERS: usize = 15_000;
const MAX_STRANGERS: usize = 512;
/// A job can reach the controller, and must not be able to keep every other Mac out.
const MAX_STRANGERS_PER_ADDRESS: usize = 64;
/// Enough to join.
const STRANGERS_STAY: Duration = Duration::from_mins(1);
/// Bounds the cryptography that can be queued ahead of a heartbeat or of the store's lease.
const MAX_HANDSHAKES: usize = 128;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);

struct Reception {
    shared: Arc<Shared>,
    handshakes: Semaphore,
    members: Arc<Semaphore>,
}

/// The listener closes when the stream is dropped.
pub fn accept(
    shared: Arc<Shared>,
    listener: TcpListener,
) -> impl Stream<Item = Result<TlsStream<Connection>, Infallible>> {
    let mut doorway = Doorway::new(listener, MAX_STRANGERS, STRANGERS_STAY);
    let (handshakes, members) = (Semaphore::new(MAX_HANDSHAKES), Semaphore::new(MAX_MEMBERS));
    let reception = Arc::new(Reception { shared, handshakes, members: members.into() });
    let (greeted, connections) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut shares = HashMap::<IpAddr, Arc<Semaphore>>::new();
        loop {
            let (mut connection, peer) = tokio::select! {
                accepted = doorway.accept() => accepted,
                () = greeted.closed() => return,
            };
            shares.retain(|_, share| share.available_permits() < MAX_STRANGERS_PER_ADDRESS);
            let new = || Semaphore::new(MAX_STRANGERS_PER_ADDRESS).into();
            let share = shares.entry(peer.ip()).or_insert_with(new).clone();
            let Ok(place) = share.try_acquire_owned() else { continue };
            connection.count_against(place);
            let (reception, greeted) = (reception.clone(), greeted.clone());
            tokio::spawn(async move {
                if let Ok(Some(stream)) = timeout(HANDSHAKE_TIME, reception.greet(connection)).await
                {
                    greeted.send(stream).await.ok();
                }
            });
        }
    });
    ReceiverStream::new(connections).map(Ok)
}

impl Reception {
    async fn greet(&self, connection: Connection) -> Option<TlsStream<Connection>> {
        // One that says nothing takes no turn.
        connection.spoken().await.ok()?;
        let _turn = self.handshakes.acquire().await.ok()?;
        let acceptor = self.shared.own.lock().acceptor.clone();
        let mut stream = acceptor.accept(connection).await.ok()?;
        let (connection, session) = stream.get_mut();
        if session.peer_certificates().is_some() {
            connection.let_stay(self.members.clone().try_acquire_owned().ok()?);
        }
        Some(stream)
    }
}
