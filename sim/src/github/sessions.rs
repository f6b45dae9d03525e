//! The connections of stand-in runners.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::sleep;

use super::{RunnerId, Shared};
use crate::runner::protocol::{self, FromRunner, ToRunner};

pub async fn accept(shared: Shared, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(shared.spawn(serve(shared.clone(), stream))),
            // Most likely out of descriptors, which passes.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(shared: Shared, stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut peer = Peer(BufReader::new(stream).lines());
    let FromRunner::Hello { id, secret, version } = peer.receive().await? else {
        bail!("a session must open with a hello")
    };
    let (outbox, messages) = mpsc::unbounded_channel();
    if let Err(refusal) = shared.change(|world| world.connect(id, &secret, &version, outbox)) {
        return peer.send(&ToRunner::Refused(refusal)).await;
    }

    // However the conversation ends, the runner is gone.
    let _ = converse(&shared, id, peer, messages).await;
    if shared.change(|world| world.disconnect(id)) {
        let timeout = shared.world.borrow().faults.lost_runner_timeout;
        sleep(timeout).await;
        shared.change(|world| world.killed(id));
    }
    Ok(())
}

async fn converse(
    shared: &Shared,
    id: RunnerId,
    mut peer: Peer,
    mut messages: UnboundedReceiver<ToRunner>,
) -> Result<()> {
    loop {
        tokio::select! {
            Some(message) = messages.recv() => peer.send(&message).await?,
            message = peer.receive() => match message? {
                FromRunner::Started => shared.change(|world| world.started(id)),
                FromRunner::Finished(result) => shared.change(|world| world.finished(id, result)),
                FromRunner::Interrupted => shared.change(|world| world.killed(id)),
                FromRunner::Hello { .. } => bail!("the session is already open"),
            },
        }
    }
}

struct Peer(Lines<BufReader<TcpStream>>);

impl Peer {
    async fn receive(&mut self) -> Result<FromRunner> {
        Ok(serde_json::from_str(&self.0.next_line().await?.context("the runner has gone")?)?)
    }

    async fn send(&mut self, message: &ToRunner) -> Result<()> {
        Ok(self.0.get_mut().write_all(&protocol::line(message)?).await?)
    }
}
