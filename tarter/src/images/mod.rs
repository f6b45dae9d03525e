//! Fetches the assigned images ahead of use, one at a time, and reports on each.
//!
//! Only Tart's own listing makes an image ready, and it is read again after every survey. So an
//! image that is already here needs no registry, and one that vanishes is fetched again.

mod disk;
mod image;
mod inventory;
mod orphan;
mod pull;

use std::{future::pending, sync::Arc};

pub use disk::Disk;
use image::{Image, State};
pub use orphan::PullNote;
use pull::{Progress, Pull};
use tartfleet_model::{ImageReport, WantedImage};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{Shared, publish, survey::Survey};

pub struct Images {
    shared: Arc<Shared>,
    /// Those that are wanted, most urgent first.
    images: Vec<Image>,
    pull: Option<Pull>,
    reports: watch::Sender<Vec<ImageReport>>,
}

impl Images {
    pub fn new(shared: Arc<Shared>, reports: watch::Sender<Vec<ImageReport>>) -> Self {
        Self { shared, images: Vec::new(), pull: None, reports }
    }

    pub async fn keep(mut self, mut survey: watch::Receiver<Survey>) {
        let mut wanted = self.shared.disk.wanted();
        loop {
            self.want(&wanted.borrow_and_update());
            self.look().await;
            self.mind_the_disk().await;
            loop {
                self.pull_next().await;
                publish(&self.reports, self.images.iter().filter_map(Image::report).collect());
                tokio::select! {
                    Ok(()) = wanted.changed() => break,
                    Ok(()) = survey.changed() => break,
                    progress = self.progress() => if self.note(progress).await { break },
                }
            }
        }
    }

    fn want(&mut self, wanted: &[WantedImage]) {
        let images = wanted.iter().map(|wanted| Image::carry_over(wanted, &self.images));
        self.images = images.collect();
        if self.pulling().is_none() {
            self.end_pull("dropped");
        }
    }

    /// Brings the states into line with what Tart holds. If Tart does not say, they stay.
    async fn look(&mut self) {
        if self.images.is_empty() {
            return;
        }
        let Shared { tart, disk, .. } = &*self.shared;
        let Ok(listing) = tart.list().await else { return };
        let pulling = self.pull.as_ref().map(|pull| &pull.image);
        for image in self.images.iter_mut().filter(|image| Some(&image.name) != pulling) {
            let pinned = tart.pin(&image.name, &listing).await;
            if matches!(pinned, Ok(None)) {
                disk.disown(&image.name);
            }
            image.found(pinned.map(|source| source.and_then(|source| source.parse().ok())));
            if let State::Ready(digest) = &image.state {
                disk.arrived(&image.name, digest);
            }
        }
    }

    /// Running jobs need the disk more than a pull does.
    async fn mind_the_disk(&mut self) {
        let Shared { tart, disk, .. } = &*self.shared;
        disk.tidy(tart).await;
        if self.pull.is_some()
            && let Err(shortage) = disk.make_room(tart, 0).await
            && let Some(image) = self.end_pull("failed")
        {
            // It is larger than it seemed, and would only be stopped again.
            image.bytes = image.bytes.saturating_add(image.bytes / 2);
            image.state = State::Cramped(shortage);
        }
    }

    async fn pull_next(&mut self) {
        let Shared { tart, disk, options, pull_note, .. } = &*self.shared;
        let now = Instant::now();
        let mut due: Vec<_> = self.images.iter_mut().filter(|image| image.is_due(now)).collect();
        // The least tried go first, so that a broken image holds up no other.
        due.sort_by_key(|image| image.tries);
        for image in due {
            if self.pull.is_some() {
                return;
            }
            if let Err(shortage) = disk.make_room(tart, image.bytes).await {
                image.state = State::Cramped(shortage);
                continue;
            }
            tracing::info!(image = %image.name, "pulling");
            image.tries = image.tries.saturating_add(1);
            disk.claim(&image.name).await;
            match Pull::begin(tart, &image.name, options.pull_timeout) {
                Ok(pull) => {
                    pull_note.write(pull.pid()).await;
                    (self.pull, image.state) = (Some(pull), State::Pulling("starting".into()))
                }
                Err(error) => image.fail(error),
            }
        }
    }

    /// Waits for news of the pull, or else until a retry is due. Safe to cancel.
    async fn progress(&mut self) -> Option<Progress> {
        match (&mut self.pull, self.images.iter().filter_map(Image::retry).min()) {
            (Some(pull), _) => return Some(pull.next().await),
            (None, Some(retry)) => sleep_until(retry).await,
            (None, None) => pending().await,
        }
        None
    }

    /// Returns whether the pull is over. Even one that was stopped may just have brought its image.
    async fn note(&mut self, progress: Option<Progress>) -> bool {
        let shared = self.shared.clone();
        let (Some(progress), Some(image)) = (progress, self.pulling()) else { return false };
        match progress {
            Progress::Shown(words) => image.state = State::Pulling(words),
            // An earlier try told its size, and room was made before this one.
            Progress::Needs(bytes) if bytes <= image.bytes => {}
            Progress::Needs(bytes) => {
                image.bytes = bytes;
                if let Err(shortage) = shared.disk.make_room(&shared.tart, bytes).await {
                    image.state = State::Cramped(shortage);
                    self.end_pull("failed");
                }
            }
            Progress::Failed(error) => {
                image.fail(shared.tart.explain_pull(&image.name, &error));
                self.end_pull("failed");
            }
            Progress::Done => {
                tracing::info!(image = %image.name, "pulled");
                self.end_pull("ok");
            }
        }
        self.pull.is_none()
    }

    fn pulling(&mut self) -> Option<&mut Image> {
        let pull = self.pull.as_ref()?;
        self.images.iter_mut().find(|image| image.name == pull.image)
    }

    fn end_pull(&mut self, result: &str) -> Option<&mut Image> {
        let pull = self.pull.take()?;
        self.shared.metrics.pulls.with_label_values(&[result]).inc();
        self.images.iter_mut().find(|image| image.name == pull.image)
    }
}
