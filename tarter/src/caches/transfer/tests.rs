//! Transfers of a few small parts, against a server that gives the answers that a test has written.

use std::io::{Read, Write};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::*;

const SIGNATURE: &str = "X-Amz-Signature=not-for-logs";
const OBJECT: &str = "ETag: \"1\"\r\nContent-Type: application/octet-stream\r\n";
const PAGE: &str = "ETag: \"1\"\r\nContent-Type: text/html\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";
const UNLIMITED: ByteSize = ByteSize::gib(100);

struct Request {
    path: String,
    body: Vec<u8>,
}

/// Gives one answer to each connection, in order. It leaves later connections unanswered.
async fn serve(answers: Vec<Vec<u8>>) -> (Urls, mpsc::UnboundedReceiver<Request>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (record, requests)) = (listener.local_addr().unwrap(), mpsc::unbounded_channel());
    tokio::spawn(async move {
        for answer in answers {
            let mut connection = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while connection.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            connection.read_exact(&mut body).await.unwrap();
            record.send(Request { path: head.split([' ', '?']).nth(1).unwrap().into(), body }).ok();
            connection.write_all(&answer).await.ok();
        }
        std::future::pending::<()>().await;
    });
    let urls =
        move |part| async move { Ok(format!("http://{address}/{part}?{SIGNATURE}")) }.boxed();
    (Box::new(urls), requests)
}

fn answer(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    raw_answer(status, &format!("{headers}Content-Length: {}\r\n", body.len()), body)
}

fn raw_answer(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status} \r\nConnection: close\r\n{headers}\r\n").as_bytes(), body].concat()
}

fn s3_error(status: u16, code: &str) -> Vec<u8> {
    let body = format!("<Error><Code>{code}</Code><Message>{SIGNATURE}</Message></Error>");
    answer(status, "", body.as_bytes())
}

/// Random bytes in two parts. The first is more than one block.
fn contents() -> (Vec<u8>, Vec<Range<u64>>) {
    let mut bytes = vec![0; 2 * BLOCK];
    fastrand::fill(&mut bytes);
    let (middle, end) = (BLOCK as u64 + 7, bytes.len() as u64);
    (bytes, vec![0..middle, middle..end])
}

fn checksum(bytes: &[u8]) -> Checksum {
    hex::encode(digest::digest(&SHA256, bytes)).parse().unwrap()
}

async fn copier(file: &File, bandwidth: ByteSize, urls: Urls) -> Copier {
    let mut copier = Copier::new(file.try_clone().unwrap(), bandwidth, urls).await.unwrap();
    copier.http = client_builder().no_proxy().build().unwrap();
    copier
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

#[tokio::test]
async fn an_upload_sends_a_refused_part_again_and_gives_the_checksum_of_the_whole() {
    let (bytes, parts) = contents();
    let stored = answer(200, OBJECT, b"");
    let (urls, mut requests) = serve(vec![stored.clone(), s3_error(503, "SlowDown"), stored]).await;
    let sha256 = copier(&file_of(&bytes), UNLIMITED, urls).await.upload(parts).await.unwrap();
    assert_eq!(sha256, checksum(&bytes));
    let (first, second) = bytes.split_at(BLOCK + 7);
    for (path, body) in [("/0", first), ("/1", second), ("/1", second)] {
        let request = requests.try_recv().unwrap();
        assert!(request.path == path && request.body == body, "{path}");
    }
}

#[tokio::test]
async fn an_upload_is_not_done_unless_the_bucket_took_the_whole_master() {
    let (bytes, parts) = contents();
    let (urls, _) = serve(vec![answer(200, "", b"Please log in")]).await;
    let mut copier = copier(&file_of(&bytes[1..]), UNLIMITED, urls).await;
    let fault = copier.try_part(Direction::Up, 0, 0..4).await.unwrap_err();
    assert!(matches!(&fault, Fault::Temporary(why) if why.contains("proxy")), "{fault:?}");
    let fault = copier.upload(parts).await.unwrap_err();
    assert!(matches!(&fault, Fault::Lasting(why) if why.contains("bytes, not")), "{fault:?}");
}

#[tokio::test]
async fn a_download_fetches_a_part_again_if_it_breaks_off() {
    let (bytes, parts) = contents();
    let (first, second) = bytes.split_at(BLOCK + 7);
    let (first, second) = (answer(200, OBJECT, first), answer(200, OBJECT, second));
    let (urls, _) = serve(vec![first[..first.len() - 3].to_vec(), first, second]).await;
    let (mut file, mut written) = (file_of(b""), Vec::new());
    copier(&file, UNLIMITED, urls).await.download(parts, &checksum(&bytes)).await.unwrap();
    file.read_to_end(&mut written).unwrap();
    assert!(written == bytes);
}

#[tokio::test]
async fn only_the_buckets_own_word_marks_a_part_as_damaged() {
    use TransferOutcome::{Damaged, Failed};
    let too_long = b"5\r\n12345\r\n0\r\n\r\n";
    for (answer, outcome, words) in [
        (s3_error(404, "NoSuchKey"), Damaged, "NoSuchKey"),
        (answer(200, OBJECT, b"123"), Damaged, "not 4 bytes"),
        (answer(200, OBJECT, b"12345"), Damaged, "not 4 bytes"),
        (raw_answer(200, &[OBJECT, CHUNKED].concat(), too_long), Damaged, "not 4 bytes"),
        (raw_answer(200, OBJECT, b"123"), Failed, "broke off"),
        (s3_error(404, "NoSuchBucket"), Failed, "NoSuchBucket"),
        (s3_error(400, "ExpiredToken"), Failed, "ExpiredToken"),
        (s3_error(403, SIGNATURE), Failed, "403"),
        (answer(404, PAGE, b"Not found"), Failed, "404"),
        (answer(200, PAGE, b"Please log in"), Failed, "proxy"),
        (answer(307, "Location: /elsewhere\r\n", b""), Failed, "307"),
        (Vec::new(), Failed, "cannot reach"),
    ] {
        let (file, (urls, _)) = (file_of(b""), serve(vec![answer]).await);
        let tried = copier(&file, UNLIMITED, urls).await.try_part(Direction::Down, 0, 0..4).await;
        let error = TransferError::from(tried.unwrap_err());
        assert!(error.outcome == outcome && error.message.contains(words), "{words}: {error:?}");
        assert!(!error.message.contains("Signature"), "{error}");
        assert!(file.metadata().unwrap().len() <= 4);
    }
}

#[tokio::test]
async fn a_download_with_another_checksum_is_damaged() {
    let (urls, _) = serve(vec![answer(200, OBJECT, b"ab"), answer(200, OBJECT, b"cX")]).await;
    let copier = copier(&file_of(b""), UNLIMITED, urls).await;
    let fault = copier.download(vec![0..2, 2..4], &checksum(b"abcd")).await.unwrap_err();
    assert!(matches!(&fault, Fault::Damaged(why) if why.contains("SHA-256")), "{fault:?}");
}

#[tokio::test]
async fn a_transfer_keeps_to_its_bandwidth() {
    let (bytes, parts) = contents();
    let (urls, _) = serve(vec![answer(200, OBJECT, b""); 2]).await;
    let began = Instant::now();
    copier(&file_of(&bytes), ByteSize::mib(2), urls).await.upload(parts).await.unwrap();
    // The last block may go once the first MiB has had its time.
    assert!(began.elapsed() >= Duration::from_millis(500), "{:?}", began.elapsed());
}

#[tokio::test]
async fn a_try_ends_if_the_bucket_never_answers() {
    let (bytes, parts) = contents();
    let mut copier = copier(&file_of(&bytes), UNLIMITED, serve(Vec::new()).await.0).await;
    copier.patience = Patience(Duration::from_millis(50));
    for direction in [Direction::Up, Direction::Down] {
        let fault = copier.try_part(direction, 0, parts[0].clone()).await.unwrap_err();
        assert!(matches!(&fault, Fault::Temporary(why) if why.contains("stalled")), "{fault:?}");
    }
}
