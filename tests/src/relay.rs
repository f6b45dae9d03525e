//! A network on loopback that can be cut or slowed.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::free_port;

/// One machine's connection to the network.
#[derive(Clone, Default)]
pub struct Cable(watch::Sender<Condition>);

#[derive(Clone, Copy, Default)]
struct Condition {
    cut: bool,
    delay: Duration,
}

impl Cable {
    /// As in a real partition, nothing fails: what is sent is held up, and arrives after `mend`.
    pub fn cut(&self) {
        self.0.send_modify(|condition| condition.cut = true);
    }

    /// Delays everything, in each direction.
    pub fn slow(&self, delay: Duration) {
        self.0.send_modify(|condition| condition.delay = delay);
    }

    pub fn mend(&self) {
        self.0.send_replace(Condition::default());
    }
}

/// Passes connections on to one address, for as long as it is kept.
pub struct Relay {
    pub address: String,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn new(target: &str, cable: &Cable) -> Self {
        let cable = cable.clone();
        Self::choosing(target, move |_| vec![cable.clone()]).await
    }

    /// `cables` is given what a caller says first, and chooses those that its connection crosses.
    pub async fn choosing(
        target: &str,
        cables: impl Fn(&str) -> Vec<Cable> + Send + Sync + 'static,
    ) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let listener = TcpListener::bind(&address).await.unwrap();
        let (target, cables, mut task) = (target.to_owned(), Arc::new(cables), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut caller, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (target, cables) = (target.clone(), cables.clone());
                connections.spawn(async move {
                    let mut opening = [0; 2048];
                    let length = caller.peek(&mut opening).await?;
                    let cables = cables(&String::from_utf8_lossy(&opening[..length]));
                    let mut callee = TcpStream::connect(target).await?;
                    caller.set_nodelay(true).and(callee.set_nodelay(true))?;
                    let (caller, callee) = (caller.split(), callee.split());
                    tokio::join!(
                        carry(caller.0, callee.1, &cables),
                        carry(callee.0, caller.1, &cables)
                    );
                    std::io::Result::Ok(())
                });
            }
        });
        Self { address, _task: task }
    }
}

async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, way: &[Cable]) {
    let (sent, mut in_flight) = mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let delay: Duration = way.iter().map(|cable| cable.0.borrow().delay).sum();
            let due = (!delay.is_zero()).then(|| Instant::now() + delay);
            if sent.send((due, buffer[..length].to_vec())).await.is_err() || length == 0 {
                return;
            }
        }
    };
    let write = async move {
        while let Some((due, bytes)) = in_flight.recv().await {
            if let Some(due) = due {
                sleep_until(due).await;
            }
            for cable in way {
                cable.0.subscribe().wait_for(|condition| !condition.cut).await.ok();
            }
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
        to.shutdown().await.ok();
    };
    tokio::join!(read, write);
}
