//! Copies a master to or from the bucket, one part at a time, through URLs that the controller
//! signs. Such a URL is a credential, so no error or log here holds one.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, pin::pin, sync::Arc, time::Duration};

use aws_lc_rs::digest::{self, SHA256};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{FutureExt, future::BoxFuture, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest::{
    Body, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG},
    redirect::Policy,
};
use tartfleet_model::base::{ByteSize, Checksum, brief};
use tartfleet_model::cache::{Transfer, TransferOutcome};
use tartfleet_proto::Client;
use tartfleet_service::chain;
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::bytes::{Bytes, BytesMut};
use tonic::Code;

/// The file is read and written in blocks of this many bytes. Only a few are in memory at once.
const BLOCK: usize = 1 << 20;
/// A try has stalled if one block, or an answer, takes longer than this.
const LONGEST_STALL: Duration = Duration::from_mins(1);
const RETRIES: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// S3 puts an error's code within this many bytes of the start of its answer.
const ERROR_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct TransferError {
    pub outcome: TransferOutcome,
    pub message: String,
}

/// Sends `file` to the bucket, and returns its checksum. Dropping the future cancels that.
pub async fn upload(
    client: &Client,
    transfer: &Transfer,
    file: File,
) -> Result<Checksum, TransferError> {
    let copier = Copier::new(file, transfer.bandwidth, urls(client, transfer)).await?;
    Ok(copier.upload(transfer.parts().collect()).await?)
}

/// Fills `file` from the bucket. Unless this returns `Ok`, what the file holds must not be used.
/// Dropping the future cancels it.
pub async fn download(
    client: &Client,
    transfer: &Transfer,
    file: File,
) -> Result<(), TransferError> {
    let promised = transfer.sha256.as_ref();
    let promised = promised.ok_or(Fault::Lasting("the download has no checksum".into()))?;
    let copier = Copier::new(file, transfer.bandwidth, urls(client, transfer)).await?;
    Ok(copier.download(transfer.parts().collect(), promised).await?)
}

/// Gives a fresh URL for the part with this number.
type Urls = Box<dyn Fn(u32) -> BoxFuture<'static, Result<String, Fault>> + Send + Sync>;

fn urls(client: &Client, transfer: &Transfer) -> Urls {
    let (client, id) = (client.clone(), transfer.id);
    Box::new(move |part| {
        let client = client.clone();
        let fetch = async move {
            client.fetch_cache_url(id, part).await.map_err(|error| {
                let message = format!("the controller gave no URL: {error}");
                match error.code() {
                    Some(Code::NotFound | Code::PermissionDenied) => Fault::Lasting(message),
                    _ => Fault::Temporary(message),
                }
            })
        };
        fetch.boxed()
    })
}

#[derive(Debug)]
enum Fault {
    /// Another try may work.
    Temporary(String),
    Lasting(String),
    /// The bucket itself has shown that it does not hold what was uploaded.
    Damaged(String),
}

impl From<Fault> for TransferError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Temporary(message) | Fault::Lasting(message) => {
                Self { outcome: TransferOutcome::Failed, message }
            }
            Fault::Damaged(message) => Self { outcome: TransferOutcome::Damaged, message },
        }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Temporary(format!("cannot reach the bucket: {}", chain(&error.without_url())))
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

struct Copier {
    file: Arc<File>,
    http: reqwest::Client,
    urls: Urls,
    pace: Pace,
    patience: Patience,
    /// The checksum of the file up to the block that was last copied.
    digest: digest::Context,
}

impl Copier {
    async fn new(file: File, bandwidth: ByteSize, urls: Urls) -> Result<Self, Fault> {
        // In the page cache, a large file would push a running guest's memory into swap.
        #[cfg(target_os = "macos")]
        if let Err(error) = rustix::fs::fcntl_nocache(&file, true) {
            tracing::warn!(%error, "cannot keep a cache's transfer out of the page cache");
        }
        // Making a client reads the system's certificates from the disk.
        let http =
            blocking("make an HTTP client", || client_builder().build().map_err(io::Error::other));
        let pace = Pace { bandwidth, next_block: Instant::now() };
        let digest = digest::Context::new(&SHA256);
        Ok(Self {
            file: file.into(),
            http: http.await?,
            urls,
            pace,
            patience: Patience(LONGEST_STALL),
            digest,
        })
    }

    async fn upload(mut self, parts: Vec<Range<u64>>) -> Result<Checksum, Fault> {
        let (file, size) = (self.file.clone(), size_of_all(&parts));
        let length = blocking("read the master", move || file.metadata()).await?.len();
        if length != size {
            return Err(Fault::Lasting(format!("the master has {length} bytes, not {size}")));
        }
        self.copy(Direction::Up, parts).await
    }

    async fn download(mut self, parts: Vec<Range<u64>>, promised: &Checksum) -> Result<(), Fault> {
        let size = size_of_all(&parts);
        let found = self.copy(Direction::Down, parts).await?;
        if found != *promised {
            return Err(Fault::Damaged(format!("its SHA-256 is {found}, not {promised}")));
        }
        let file = self.file;
        blocking("write the master", move || file.set_len(size).and_then(|()| file.sync_all()))
            .await
    }

    /// Copies each part, with a few tries for each, and returns the checksum of them all.
    async fn copy(
        &mut self,
        direction: Direction,
        parts: Vec<Range<u64>>,
    ) -> Result<Checksum, Fault> {
        for (part, bytes) in (0..).zip(parts) {
            let digest_before = self.digest.clone();
            let waits = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_jitter();
            let mut waits = waits.with_max_times(RETRIES).build();
            while let Err(fault) = self.try_part(direction, part, bytes.clone()).await {
                let (Fault::Temporary(why), Some(wait)) = (&fault, waits.next()) else {
                    return Err(fault);
                };
                tracing::info!(part, "trying a part of a cache again: {why}");
                self.digest = digest_before.clone();
                sleep(wait).await;
            }
        }
        let checksum = hex::encode(self.digest.clone().finish()).parse::<Checksum>();
        checksum.map_err(|error| Fault::Lasting(error.to_string()))
    }

    async fn try_part(
        &mut self,
        direction: Direction,
        part: u32,
        bytes: Range<u64>,
    ) -> Result<(), Fault> {
        let url = (self.urls)(part).await?;
        match direction {
            Direction::Up => self.send_part(&url, bytes).await,
            Direction::Down => self.receive_part(&url, bytes).await,
        }
    }

    async fn send_part(&mut self, url: &str, bytes: Range<u64>) -> Result<(), Fault> {
        let patience = self.patience;
        let (blocks, mut body) = mpsc::channel(1);
        let body = StreamBody::new(stream::poll_fn(move |context| body.poll_recv(context)));
        let request = (self.http.put(url).body(Body::wrap(body)))
            .header(CONTENT_LENGTH, bytes.end - bytes.start)
            .header(CONTENT_TYPE, "application/octet-stream");
        let mut answer = pin!(request.send());
        let feed = async move {
            for start in bytes.clone().step_by(BLOCK) {
                let block = self.read_block(start..bytes.end).await?;
                let frame = Ok::<_, io::Error>(Frame::data(block));
                if patience.limit(blocks.send(frame)).await?.is_err() {
                    return Ok(false);
                }
            }
            Ok::<_, Fault>(true)
        };
        // S3 can refuse a request before it has read the body.
        let (is_all_sent, response) = tokio::select! {
            biased;
            is_all_sent = feed => (is_all_sent?, patience.limit(answer).await??),
            response = &mut answer => (false, response?),
        };
        if response.status() != StatusCode::OK {
            return Err(Refusal::read(response, patience).await.into());
        }
        if !is_all_sent || !response.headers().contains_key(ETAG) {
            return Err(not_from_the_bucket());
        }
        Ok(())
    }

    async fn receive_part(&mut self, url: &str, bytes: Range<u64>) -> Result<(), Fault> {
        let patience = self.patience;
        let mut response = patience.limit(self.http.get(url).send()).await??;
        if response.status() != StatusCode::OK {
            let refusal = Refusal::read(response, patience).await;
            if refusal.code.as_deref() == Some("NoSuchKey") {
                return Err(Fault::Damaged("the bucket lacks a part of it (NoSuchKey)".into()));
            }
            return Err(refusal.into());
        }
        let length = bytes.end - bytes.start;
        let wrong_length = if is_an_object(&response) {
            Fault::Damaged(format!("a part of it in the bucket is not {length} bytes long"))
        } else {
            not_from_the_bucket()
        };
        if response.content_length().is_some_and(|declared| declared != length) {
            return Err(wrong_length);
        }
        let mut received = BytesMut::new();
        for start in bytes.clone().step_by(BLOCK) {
            let wanted = block_length(&(start..bytes.end));
            patience.limit(receive(&mut response, &mut received, wanted)).await??;
            if received.len() < wanted {
                return Err(Fault::Temporary("the bucket's answer broke off".into()));
            }
            self.write_block(start, received.split_to(wanted).freeze()).await?;
        }
        patience.limit(receive(&mut response, &mut received, 1)).await??;
        if received.is_empty() { Ok(()) } else { Err(wrong_length) }
    }

    /// Reads the first block of `rest`.
    async fn read_block(&mut self, rest: Range<u64>) -> Result<Bytes, Fault> {
        self.copy_block("read the master", move |file| {
            let mut block = vec![0; block_length(&rest)];
            file.read_exact_at(&mut block, rest.start).map(|()| block.into())
        })
        .await
    }

    async fn write_block(&mut self, start: u64, block: Bytes) -> Result<(), Fault> {
        let write = move |file: &File| file.write_all_at(&block, start).map(|()| block);
        self.copy_block("write the master", write).await.map(drop)
    }

    /// Reads or writes one block, adds it to the checksum, and keeps to the bandwidth.
    async fn copy_block(
        &mut self,
        purpose: &'static str,
        access: impl FnOnce(&File) -> io::Result<Bytes> + Send + 'static,
    ) -> Result<Bytes, Fault> {
        let (file, mut digest) = (self.file.clone(), self.digest.clone());
        let (block, digest) = blocking(purpose, move || {
            let block = access(&file)?;
            digest.update(&block);
            Ok((block, digest))
        })
        .await?;
        self.digest = digest;
        self.pace.wait_for(block.len()).await;
        Ok(block)
    }
}

fn client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().redirect(Policy::none()).http1_only()
}

/// Spaces blocks out, so that they keep to a bandwidth.
struct Pace {
    bandwidth: ByteSize,
    next_block: Instant,
}

impl Pace {
    /// Time that was lost is made up only to this extent, so that no burst follows a stall.
    const CATCH_UP: Duration = Duration::from_millis(100);

    async fn wait_for(&mut self, bytes: usize) {
        sleep_until(self.next_block).await;
        let lost = self.next_block.elapsed().saturating_sub(Self::CATCH_UP);
        let share = Duration::from_secs_f64(bytes as f64 / self.bandwidth.0.max(1) as f64);
        self.next_block += lost + share;
    }
}

/// How long to wait for one block or one answer.
#[derive(Clone, Copy)]
struct Patience(Duration);

impl Patience {
    async fn limit<T>(self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let stalled = |_| Fault::Temporary(format!("it stalled for {}", brief(self.0)));
        timeout(self.0, work).await.map_err(stalled)
    }
}

/// An answer other than 200. The rest of its body is dropped, as that can quote the signature.
struct Refusal {
    status: StatusCode,
    /// S3's name for the error. A proxy's page has none.
    code: Option<String>,
}

impl Refusal {
    async fn read(mut response: Response, patience: Patience) -> Self {
        let mut body = BytesMut::new();
        patience.limit(receive(&mut response, &mut body, ERROR_BYTES)).await.ok();
        let body = String::from_utf8_lossy(&body);
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        let is_name =
            |code: &&str| code.len() <= 64 && code.chars().all(|c| c.is_ascii_alphanumeric());
        let code = code.map(|(code, _)| code).filter(is_name).map(str::to_owned);
        Self { status: response.status(), code }
    }
}

/// Any refusal may pass, as the next try has a fresh URL, perhaps from fresh credentials.
impl From<Refusal> for Fault {
    fn from(Refusal { status, code }: Refusal) -> Self {
        Self::Temporary(match code {
            Some(code) => format!("the bucket answered {status} ({code})"),
            None => format!("the bucket, or a proxy before it, answered {status}"),
        })
    }
}

/// Tells an object from a page that a proxy has sent in its place. Not every service that is
/// compatible with S3 gives a request's id, but each gives an ETag.
fn is_an_object(response: &Response) -> bool {
    let headers = response.headers();
    let is_text =
        headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/"));
    headers.contains_key("x-amz-request-id") || (headers.contains_key(ETAG) && !is_text)
}

fn not_from_the_bucket() -> Fault {
    Fault::Temporary("something other than the bucket answered, such as a proxy".into())
}

/// Reads the body until `received` holds at least `wanted` bytes, or the body ends.
async fn receive(
    response: &mut Response,
    received: &mut BytesMut,
    wanted: usize,
) -> reqwest::Result<()> {
    while received.len() < wanted
        && let Some(chunk) = response.chunk().await?
    {
        received.extend_from_slice(&chunk);
    }
    Ok(())
}

fn size_of_all(parts: &[Range<u64>]) -> u64 {
    parts.last().map_or(0, |last| last.end)
}

fn block_length(rest: &Range<u64>) -> usize {
    (rest.end - rest.start).min(BLOCK as u64) as usize
}

/// Runs `work` off the async threads. `purpose` follows "cannot" in the error.
async fn blocking<T: Send + 'static>(
    purpose: &'static str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let done = spawn_blocking(work).await.map_err(io::Error::other).flatten();
    done.map_err(|error| Fault::Lasting(format!("cannot {purpose}: {}", chain(&error))))
}

#[cfg(test)]
mod tests;
