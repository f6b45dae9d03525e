//! Connections that count against a limit, and that may have a deadline.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderValue, header::CONNECTION},
    middleware::map_response,
    response::Response,
    serve::Listener,
};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::{Connected, TcpConnectInfo};

const HTTP_LIFETIME: Duration = Duration::from_secs(20);
/// The limit on open files to ask for. It is more than all of a controller's listeners need
/// together.
const OPEN_FILES: rlim_t = 20_000;

/// A listener that accepts only while it is under its limit. Other connections wait in the system's
/// queue, which costs us nothing.
pub struct LimitedListener {
    listener: TcpListener,
    permits: Arc<Semaphore>,
    lifetime: Duration,
}

pub struct Connection {
    stream: TcpStream,
    /// One permit for each limit that it counts against.
    permits: Vec<OwnedSemaphorePermit>,
    /// When it is closed. `None` if it may stay open.
    deadline: Option<Pin<Box<Sleep>>>,
    /// How far any traffic moves the deadline ahead. `None` if the deadline is fixed.
    idle_timeout: Option<Duration>,
}

/// Raises the limit on open files. Each connection takes one, and a process may start with a limit
/// as low as 256.
pub fn allow_many_connections() {
    let raise = |(soft, hard): (_, _)| {
        setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES.clamp(soft, hard), hard)
    };
    if let Err(error) = getrlimit(Resource::RLIMIT_NOFILE).and_then(raise) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Serves one request on each connection, and at most `connections` at once.
pub async fn serve_http(listener: TcpListener, connections: usize, routes: Router) {
    let close = async |mut response: Response| {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    };
    let limited = LimitedListener::new(listener, connections, HTTP_LIFETIME);
    axum::serve(limited, routes.layer(map_response(close))).await.ok();
}

impl LimitedListener {
    pub fn new(listener: TcpListener, connections: usize, lifetime: Duration) -> Self {
        Self { listener, permits: Arc::new(Semaphore::new(connections)), lifetime }
    }
}

impl Listener for LimitedListener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let permits = Vec::from_iter(self.permits.clone().acquire_owned().await);
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        stream.set_nodelay(true).ok();
        let deadline = Some(Box::pin(sleep(self.lifetime)));
        (Connection { stream, permits, deadline, idle_timeout: None }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Connection {
    /// Waits until the peer has sent something.
    pub async fn readable(&self) -> io::Result<()> {
        self.stream.readable().await
    }

    pub fn count_against(&mut self, permit: OwnedSemaphorePermit) {
        self.permits.push(permit);
    }

    /// Moves the connection to another limit, and replaces its fixed deadline with `idle_timeout`.
    pub fn promote(&mut self, permit: OwnedSemaphorePermit, idle_timeout: Option<Duration>) {
        self.deadline = idle_timeout.map(|idle_timeout| Box::pin(sleep(idle_timeout)));
        self.permits = vec![permit];
        self.idle_timeout = idle_timeout;
    }

    fn in_time<T>(
        &mut self,
        context: &mut Context,
        transfer: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let transferred = transfer(Pin::new(&mut self.stream), context);
        let Some(deadline) = &mut self.deadline else { return transferred };
        if let (Some(silence), Poll::Ready(_)) = (self.idle_timeout, &transferred) {
            deadline.as_mut().reset(Instant::now() + silence);
        }
        match deadline.as_mut().poll(context) {
            Poll::Ready(()) => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
            Poll::Pending => transferred,
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.in_time(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.in_time(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.connect_info()
    }
}
