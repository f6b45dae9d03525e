//! Releases of the runner, from their listing to a job run in a guest.

use std::io::Write;

use aws_lc_rs::digest::{SHA256, digest};
use semver::Version;
use serde_json::Value;
use tartfleet_sim::github::{Effect, JobSpec, RestFault, Settings, TOKEN};
use tartfleet_sim::runner_archive;

use crate::api::{Api, RUNNERS, acme, send};
use crate::host::{Host, ended, finish};
use crate::listener::text;

async fn release(api: &Api, architecture: &str) -> Value {
    let listing = api.get(&format!("{RUNNERS}/downloads")).await.body;
    let mut all = listing.as_array().unwrap().iter();
    all.find(|release| release["os"] == "osx" && release["architecture"] == architecture)
        .unwrap()
        .clone()
}

#[tokio::test]
async fn a_download_matches_its_checksum_unless_it_is_corrupted() {
    let api = Api::new().await;
    let version = Version::new(2, 337, 0);
    api.github.release_runner(version.clone());
    let arm = release(&api, "arm64").await;
    assert_eq!(arm["filename"], "actions-runner-osx-arm64-2.337.0.tar.gz");
    assert_ne!(release(&api, "x64").await["sha256_checksum"], arm["sha256_checksum"]);

    api.github.inject(RestFault::new(Effect::Corrupt).times(1));
    assert_eq!(release(&api, "arm64").await, arm);
    for is_intact in [false, true] {
        let bytes = send(api.client.get(text(&arm["download_url"]))).await.bytes;
        assert_eq!(arm["sha256_checksum"] == hex::encode(digest(&SHA256, &bytes)), is_intact);
        assert_eq!(bytes == runner_archive(&version).unwrap(), is_intact);
    }
}

#[tokio::test]
async fn a_server_may_want_the_listings_own_token() {
    let api = Api::with(Settings { downloads_need_token: true, ..Settings::default() }).await;
    let arm = release(&api, "arm64").await;
    for (token, status) in [(TOKEN, 401), (text(&arm["temp_download_token"]), 200)] {
        let request = api.client.get(text(&arm["download_url"])).bearer_auth(token);
        assert_eq!(send(request).await.status, status);
    }
}

#[tokio::test]
async fn an_archive_runs_a_job_from_any_folder_of_a_guest() {
    let (host, api) = (Host::new(), Api::new().await);
    host.boot("vm");
    let mut unpack = host.start_sh("vm", "mkdir 'new one' && cd 'new one' && tar xzf -");
    let archive = runner_archive(&Version::new(2, 340, 1)).unwrap();
    unpack.stdin.take().unwrap().write_all(&archive).unwrap();
    assert_eq!(finish(unpack).err, "");
    assert_eq!(host.sh("vm", "'new one'/bin/Runner.Listener --version").ok(), "2.340.1");

    api.github.queue(JobSpec::new(["macos"]));
    let config = api.github.register(acme(), "r", &["macos"]).unwrap().encoded;
    let runner = host.start_sh("vm", &format!("cd 'new one' && ./run.sh --jitconfig {config}"));
    let output = ended(runner).await.ok();
    assert!(output.contains("version: '2.340.1'") && output.contains("Succeeded"), "{output}");
}
