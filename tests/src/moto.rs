//! moto, which is someone else's model of AWS.

use std::process::Stdio;

use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::{eventually, free_port};

/// A running server. Dropping it stops the server.
pub struct Moto {
    pub url: String,
    _process: Child,
}

impl Moto {
    pub async fn start() -> Self {
        let port = free_port();
        let mut moto = Command::new("moto_server");
        moto.args(["-H", "127.0.0.1", "-p", &port.to_string()]);
        moto.env("AWS_EC2_METADATA_DISABLED", "true");
        // S3 may end a page of a listing at any length, and short pages make a client turn them.
        moto.env("MOTO_S3_DEFAULT_MAX_KEYS", "5");
        moto.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        let process = moto.spawn().expect("moto is missing; use scripts/test");
        eventually("moto listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok())
            .await;
        Self { url: format!("http://127.0.0.1:{port}"), _process: process }
    }
}
