//! One `tart pull`, which may take any time as long as it makes progress.

use std::time::Duration;

use tartfleet_model::{base::ImageRef, fleet::RegistryLogin};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    monitor::{DiskUpdate, monitor, with},
    partial::Partial,
};
use crate::{
    host::GB,
    tart::{self, Output, Process, Tart, explain_pull},
};

/// Progress is reported at most this often, as each report sends a whole status to the controller.
const SHOW_INTERVAL: Duration = Duration::from_secs(2);
/// Tart gives only the compressed size. Public images take up to about this much more on disk.
const EXPANSION: f64 = 1.25;

pub enum Progress {
    Shown(String),
    /// About how many bytes the image will take.
    Needs(u64),
    /// The partial download is of another image, because the tag has moved since.
    WrongImage,
    Done,
    Failed(String),
}

pub struct Pull {
    pub image: ImageRef,
    login: Option<RegistryLogin>,
    process: Process,
    /// The task that looks after the partial disk, which ends when this is dropped.
    _monitor: JoinSet<()>,
    downloading: Option<oneshot::Sender<()>>,
    updates: mpsc::Receiver<DiskUpdate>,
    last_progress: Instant,
    /// How long it may go without progress.
    limit: Duration,
    download_gb: f64,
    /// The latest progress, until it has been shown.
    unshown: Option<String>,
    next_showing: Instant,
}

impl Pull {
    pub async fn begin(
        tart: &Tart,
        image: &ImageRef,
        login: Option<RegistryLogin>,
        partial: Partial,
        limit: Duration,
    ) -> Result<Self, tart::Error> {
        let lock = with(&partial, Partial::restore).await;
        let (process, image, began) =
            (tart.pull(image, login.as_ref())?, image.clone(), Instant::now());
        let (downloading, has_begun) = oneshot::channel();
        let (sender, updates) = mpsc::channel(1);
        let mut monitors = JoinSet::new();
        monitors.spawn(monitor(partial, lock, has_begun, sender));
        Ok(Self {
            image,
            login,
            process,
            _monitor: monitors,
            downloading: Some(downloading),
            updates,
            last_progress: began,
            limit,
            download_gb: 0.0,
            unshown: None,
            next_showing: began,
        })
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.pid()
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Progress {
        loop {
            let process = &mut self.process;
            let output = async {
                match process.next().await {
                    Some(output) => Ok(output),
                    None => Err(process.finish().await),
                }
            };
            tokio::select! {
                // The deadline comes last, so that progress which is waiting to be read counts.
                biased;
                Some(updates) = self.updates.recv() => match updates {
                    DiskUpdate::Grew => self.last_progress = Instant::now(),
                    DiskUpdate::WrongImage => return Progress::WrongImage,
                },
                output = output => match output {
                    Ok(Output::Line(line)) => if let Some(needs) = self.read(&line) { return needs },
                    Ok(Output::Complaint(_)) => {}
                    Err(ended) => return ended.map_or_else(|error| self.failed(&error), |()| Progress::Done),
                },
                () = sleep_until(self.next_showing), if self.unshown.is_some() => {
                    self.next_showing = Instant::now() + SHOW_INTERVAL;
                    return Progress::Shown(self.unshown.take().unwrap_or_default());
                }
                () = sleep(self.limit.saturating_sub(self.last_progress.elapsed())) => {
                    return self.failed(&tart::Error::Stalled { verb: "pull", limit: self.limit });
                }
            }
        }
    }

    fn failed(&self, error: &tart::Error) -> Progress {
        Progress::Failed(explain_pull(&self.image, self.login.as_ref(), error))
    }

    /// Only figures are taken from Tart's words, so nothing that a registry says is passed on.
    fn read(&mut self, line: &str) -> Option<Progress> {
        if let Some(size) = line.strip_prefix("pulling disk (") {
            self.last_progress = Instant::now();
            if let Some(downloading) = self.downloading.take() {
                downloading.send(()).ok();
            }
            self.download_gb = size.split_once(" GB")?.0.parse().ok()?;
            return Some(Progress::Needs((self.download_gb * EXPANSION * GB as f64) as u64));
        }
        self.unshown = Some(if line.starts_with("waiting for lock") {
            "waiting for another pull from the same registry".into()
        } else {
            let percent: u8 = line.strip_suffix('%')?.parse().ok()?;
            self.last_progress = Instant::now();
            format!("{percent}% of {:.1} GB", self.download_gb)
        });
        None
    }
}
