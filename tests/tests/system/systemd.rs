//! The services as systemd starts them.

use nix::sys::signal::Signal;
use tartfleet_service::Daemon;
use tartfleet_tests::{Deployment, http_client, in_time, program};
use tokio::net::UnixDatagram;

/// Starts a service on the deployment's data folder, and waits until it tells systemd so.
async fn start(deployment: &Deployment, service: &str, flags: &[&str]) -> Daemon {
    let socket = deployment.path(&format!("{service}.socket"));
    let systemd = UnixDatagram::bind(&socket).unwrap();
    let mut command = program(&format!("tartfleet-{service}"));
    command.args(["run", "--http", "127.0.0.1:0"]).args(flags);
    command.env("TARTFLEET_DATA_DIR", deployment.path("data")).env("NOTIFY_SOCKET", socket);
    let daemon = Daemon::spawn(&mut command, deployment.path(&format!("{service}.log"))).unwrap();

    let mut message = [0; 64];
    let length = in_time(systemd.recv(&mut message)).await.unwrap();
    assert_eq!(&message[..length], b"READY=1\n", "{service}");
    daemon
}

#[tokio::test]
async fn a_service_has_started_once_it_listens_even_if_it_cannot_work_yet() {
    let mut deployment = Deployment::new().await;
    deployment.join_scaler().await;
    deployment.controller.stop(Signal::SIGTERM).await.unwrap();
    deployment.etcd.kill().await;

    let controller = ["--etcd", &deployment.etcd.url, "--listen", "127.0.0.1:0"];
    for (service, flags) in [("controller", &controller[..]), ("scheduler", &[]), ("scaler", &[])] {
        let mut daemon = start(&deployment, service, flags).await;
        let url = format!("http://{}/readyz", daemon.address("http").await.unwrap());
        assert_eq!(http_client().get(url).send().await.unwrap().status(), 503, "{service}");
        assert!(daemon.stop(Signal::SIGTERM).await.unwrap().success(), "{service}");
    }
}
