//! A stand-in for a company's HTTP proxy. It has only `CONNECT`, and reaches only loopback.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use axum::serve::Listener;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

const LONGEST_HEAD: u64 = 16 * 1024;

/// A running proxy. Dropping it cuts its tunnels.
pub struct Proxy {
    address: SocketAddr,
    tunnels: watch::Receiver<Vec<SocketAddr>>,
    _running: DropGuard,
}

impl Proxy {
    pub async fn start() -> Result<Self> {
        let mut listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (record, tunnels) = watch::channel(Vec::new());
        let stopping = CancellationToken::new();
        let running = stopping.clone().drop_guard();
        tokio::spawn(async move {
            while let Some((client, _)) =
                stopping.run_until_cancelled(Listener::accept(&mut listener)).await
            {
                tokio::spawn(
                    stopping.clone().run_until_cancelled_owned(serve(client, record.clone())),
                );
            }
        });
        Ok(Self { address, tunnels, _running: running })
    }

    /// Such as `http://127.0.0.1:4321`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Where each tunnel so far has led, oldest first.
    pub fn tunnels(&self) -> Vec<SocketAddr> {
        self.tunnels.borrow().clone()
    }
}

async fn serve(client: TcpStream, record: watch::Sender<Vec<SocketAddr>>) -> Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    let mut head = (&mut client).take(LONGEST_HEAD).lines();
    let request = head.next_line().await?.context("no request came")?;
    while !head.next_line().await?.context("the request broke off")?.is_empty() {}

    let (target, mut server) = match connect(&request).await {
        Ok(tunnel) => tunnel,
        Err(status) => {
            let refusal =
                format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            return Ok(client.write_all(refusal.as_bytes()).await?);
        }
    };
    server.set_nodelay(true)?;
    record.send_modify(|tunnels| tunnels.push(target));
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

/// The error is the status to refuse with.
async fn connect(request: &str) -> Result<(SocketAddr, TcpStream), &'static str> {
    let rest = request.strip_prefix("CONNECT ").ok_or("405 Method Not Allowed")?;
    let target = rest.split(' ').next().and_then(on_loopback).ok_or("403 Forbidden")?;
    Ok((target, TcpStream::connect(target).await.map_err(|_| "502 Bad Gateway")?))
}

/// No name is ever looked up.
fn on_loopback(authority: &str) -> Option<SocketAddr> {
    match authority.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        None => authority.parse().ok().filter(|target: &SocketAddr| target.ip().is_loopback()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_is_a_target() {
        for (authority, is_target) in [
            ("127.0.0.1:443", true),
            ("[::1]:443", true),
            ("localhost:443", true),
            ("192.0.2.1:443", false),
            ("localhost.invalid:443", false),
            ("127.0.0.1", false),
        ] {
            assert_eq!(super::on_loopback(authority).is_some(), is_target, "{authority}");
        }
    }
}
