//! Connections that count against a limit, and that may have a time to be over by.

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
/// More than all of a controller's listeners take together.
const OPEN_FILES: rlim_t = 20_000;

/// Accepts only while it has room. The rest wait in the system's queue, which costs us nothing.
pub struct Doorway {
    listener: TcpListener,
    room: Arc<Semaphore>,
    lifetime: Duration,
}

pub struct Connection {
    stream: TcpStream,
    /// What it counts against.
    places: Vec<OwnedSemaphorePermit>,
    /// `None` if it may stay.
    deadline: Option<Pin<Box<Sleep>>>,
    /// How far any traffic puts the deadline off. `None` if it is fixed.
    longest_silence: Option<Duration>,
}

/// Each takes a file descriptor, and a process starts with as few as 256 of those that it may have.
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
    let doorway = Doorway::new(listener, connections, HTTP_LIFETIME);
    axum::serve(doorway, routes.layer(map_response(close))).await.ok();
}

impl Doorway {
    pub fn new(listener: TcpListener, connections: usize, lifetime: Duration) -> Self {
        Self { listener, room: Arc::new(Semaphore::new(connections)), lifetime }
    }
}

impl Listener for Doorway {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let places = Vec::from_iter(self.room.clone().acquire_owned().await);
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        stream.set_nodelay(true).ok();
        let deadline = Some(Box::pin(sleep(self.lifetime)));
        (Connection { stream, places, deadline, longest_silence: None }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Connection {
    /// Waits until the peer has sent something.
    pub async fn spoken(&self) -> io::Result<()> {
        self.stream.readable().await
    }

    pub fn count_against(&mut self, place: OwnedSemaphorePermit) {
        self.places.push(place);
    }

    /// Gives up the places that it has for `place`, and has no deadline but `longest_silence`.
    pub fn let_stay(&mut self, place: OwnedSemaphorePermit, longest_silence: Option<Duration>) {
        self.deadline = longest_silence.map(|it| Box::pin(sleep(it)));
        (self.places, self.longest_silence) = (vec![place], longest_silence);
    }

    fn in_time<T>(
        &mut self,
        context: &mut Context,
        transfer: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let transferred = transfer(Pin::new(&mut self.stream), context);
        let Some(deadline) = &mut self.deadline else { return transferred };
        if let (Some(silence), Poll::Ready(_)) = (self.longest_silence, &transferred) {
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
