//! A real etcd of one member.

use std::{path::PathBuf, process::Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{eventually, free_port, http_client};

pub struct Etcd {
    pub url: String,
    peer_url: String,
    process: Option<Child>,
    folder: TempDir,
}

impl Etcd {
    pub async fn new() -> Self {
        let url = || format!("http://127.0.0.1:{}", free_port());
        let mut etcd =
            Self { url: url(), peer_url: url(), process: None, folder: TempDir::new().unwrap() };
        etcd.start().await;
        etcd
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub async fn start(&mut self) {
        self.start_with(&[]).await;
    }

    pub async fn start_with(&mut self, flags: &[&str]) {
        let mut command = Command::new("etcd");
        command.arg("--data-dir").arg(self.data_dir()).args(flags);
        command.args(["--listen-client-urls", &self.url, "--advertise-client-urls", &self.url]);
        command.args(["--listen-peer-urls", &self.peer_url]);
        command.args(["--heartbeat-interval", "20", "--election-timeout", "100"]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        self.process = Some(command.spawn().expect("etcd is missing; use scripts/test"));
        eventually("etcd answers", async || {
            self.call("kv/range", json!({"key": "AA=="})).await.is_some()
        })
        .await;
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    /// Every key and value, as text.
    pub async fn dump(&self) -> Vec<(String, String)> {
        use base64::prelude::*;
        let all = self.call("kv/range", json!({"key": "AA==", "range_end": "AA=="})).await.unwrap();
        let text = |field: &Value| {
            String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or("")).unwrap())
                .unwrap()
        };
        let rows = all["kvs"].as_array().into_iter().flatten();
        rows.map(|row| (text(&row["key"]), text(&row["value"]))).collect()
    }

    /// A call to etcd's JSON gateway.
    pub async fn call(&self, method: &str, body: Value) -> Option<Value> {
        let answer =
            http_client().post(format!("{}/v3/{method}", self.url)).json(&body).send().await;
        answer.ok()?.error_for_status().ok()?.json().await.ok()
    }
}
