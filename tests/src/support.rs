//! Ports, programs and waiting.

use std::{
    net::TcpListener,
    path::Path,
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use aws_lc_rs::hmac;
use tartfleet_service::Daemon;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A dummy, unlike any other text so that it can be searched for.
pub const AWS_SECRET_KEY: &str = "dummy-aws-secret-key";

/// A port that a restarted server can have again. It is below those that the system hands out.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    // Tests that run together are separate processes, and each gets a range of its own.
    let slot = std::env::var("NEXTEST_TEST_GLOBAL_SLOT").ok().and_then(|slot| slot.parse().ok());
    let range = slot.unwrap_or_else(std::process::id) % 40 * 500;
    loop {
        let offset = range + TAKEN.fetch_add(1, Ordering::Relaxed);
        let port = 10_000 + (offset % 20_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// One of the workspace's binaries, with dummy AWS credentials and nothing of the user's.
pub fn program(name: &str) -> Command {
    // Tests and examples are built one folder below the programs.
    let own = std::env::current_exe().unwrap();
    let path =
        own.ancestors().take(2).map(|path| path.with_file_name(name)).find(|path| path.is_file());
    let missing = || panic!("{name} is not built; run the tests with scripts/test");
    program_at(&path.unwrap_or_else(missing))
}

/// The same for a program in any other place.
pub fn program_at(path: &Path) -> Command {
    let mut command = Command::new(path);
    command.env_clear().env("PATH", "/usr/bin:/bin").stdin(Stdio::null()).kill_on_drop(true);
    command.envs([
        ("AWS_ACCESS_KEY_ID", "testing"),
        ("AWS_SECRET_ACCESS_KEY", AWS_SECRET_KEY),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]);
    command
}

/// Standard output if the command succeeds, and standard error if it fails.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let output = in_time(command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("gave up waiting")
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(25)).await;
    }
}

/// For plain HTTP on loopback, so it takes no proxy and loads no certificates.
pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub async fn metrics_of(service: &mut Daemon) -> String {
    let url = format!("http://{}/metrics", service.address("http").await.unwrap());
    http_client().get(url).send().await.unwrap().text().await.unwrap()
}

/// The value of `X-Hub-Signature-256`.
pub fn sign(secret: &str, body: &[u8]) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body)))
}
