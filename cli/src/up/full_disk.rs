//! Starting on a full disk. The controller needs room to write, and only the node can free some, by
//! deleting the VMs of jobs that have ended. So the node goes first.

use std::{
    io::{ErrorKind, Write},
    net::SocketAddr,
    path::Path,
    time::Duration,
};

use tartfleet_model::access::Role;
use tartfleet_proto::{Client, Credentials};
use tartfleet_service::Probes;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

/// Enough for the credentials that a start writes, and for the store to grow.
const NEEDED_BYTES: usize = 2 << 20;

/// Waits until the disk has room, and returns false if `shutdown` came first. `node` has the
/// options of this Mac's node, if it has one.
pub async fn wait_for_room(
    data_dir: &Path,
    node: Option<&tarter::Options>,
    controller: SocketAddr,
    shutdown: &CancellationToken,
) -> anyhow::Result<bool> {
    if !is_full(data_dir) {
        return Ok(true);
    }
    let folder = data_dir.display();
    error!(
        "the disk of {folder} is full; running jobs go on, and the rest starts once there is room"
    );
    let (stop, state_dir) = (shutdown.child_token(), data_dir.join("node"));
    let free_room = async {
        let credentials = Credentials::load(data_dir, Role::Node).ok();
        let node = node.filter(|_| !tarter::is_in_use(&state_dir)).zip(credentials);
        let Some((options, credentials)) = node else { return Ok(()) };
        let (client, cluster) =
            (Client::new(&[controller.to_string()], &credentials)?, credentials.cluster());
        tarter::run(
            options.clone(),
            state_dir.clone(),
            client,
            cluster,
            Probes::default(),
            stop.clone(),
        )
        .await
    };
    let room = async {
        while is_full(data_dir) && !shutdown.is_cancelled() {
            sleep(Duration::from_secs(1)).await;
        }
        stop.cancel();
        anyhow::Ok(())
    };
    tokio::try_join!(free_room, room)?;
    info!("no longer waiting for room");
    Ok(!shutdown.is_cancelled())
}

/// Tries a real write, because the free space alone does not show quotas and reserves.
fn is_full(data_dir: &Path) -> bool {
    let written =
        tempfile::tempfile_in(data_dir).and_then(|mut file| file.write_all(&vec![1; NEEDED_BYTES]));
    written.is_err_and(|error| {
        [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge]
            .contains(&error.kind())
    })
}
