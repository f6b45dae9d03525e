//! Watches the partial disk of a running pull, and keeps a link to it for the next try.

use std::{fs::File, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::partial::Partial;

/// How long we hold the lock on Tart's folder at a time, and how long we then let go of it.
const HOLD: Duration = Duration::from_millis(250);
const RELEASE: Duration = Duration::from_millis(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const TIME_TO_EXIT: Duration = Duration::from_secs(5);

pub enum DiskUpdate {
    /// Tart has written to the disk.
    Grew,
    /// Tart is resuming on a part of another image, and must be stopped.
    WrongImage,
}

/// Runs one of the blocking calls of a [`Partial`].
pub async fn with<T: Default + Send + 'static>(
    partial: &Partial,
    call: impl FnOnce(&Partial) -> T + Send + 'static,
) -> T {
    let partial = partial.clone();
    spawn_blocking(move || call(&partial)).await.unwrap_or_default()
}

/// Runs until it is dropped. `lock` is from [`Partial::restore`], and `downloading` fires once the
/// pull says that it has begun to download the disk.
pub async fn monitor(
    partial: Partial,
    mut lock: Option<File>,
    mut downloading: oneshot::Receiver<()>,
    updates: mpsc::Sender<DiskUpdate>,
) {
    // The pull needs the folder's lock, but does not say when. Other Tart commands only try the
    // lock, and delete the folder if they get it. So we release it often but briefly, and put back
    // whatever was deleted meanwhile.
    while timeout(HOLD, &mut downloading).await.is_err() {
        drop(lock);
        sleep(RELEASE).await;
        lock = with(&partial, Partial::restore).await;
    }
    drop(lock);

    let digest = with(&partial, Partial::digest).await;
    let expected = digest.clone();
    if with(&partial, move |partial| partial.is_of_another_image(expected.as_deref())).await {
        // A pull that had little left to do may have finished, and removed its manifest, before the
        // disk was last put back. It then exits meanwhile, which ends this task.
        if digest.is_none() {
            sleep(TIME_TO_EXIT).await;
        }
        updates.send(DiskUpdate::WrongImage).await.ok();
        return;
    }
    let (mut digest, mut last_stamp) = (digest, None);
    loop {
        if let Some(known) = digest.clone()
            && let Some(error) = with(&partial, move |partial| partial.keep(&known).err()).await
        {
            tracing::warn!(%error, "cannot keep the partial download for another try");
            digest = None;
        }
        let stamp = with(&partial, Partial::stamp).await;
        if std::mem::replace(&mut last_stamp, stamp) != stamp {
            updates.try_send(DiskUpdate::Grew).ok();
        }
        sleep(LOOK_INTERVAL).await;
    }
}
