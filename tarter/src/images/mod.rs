//! Fetches the assigned images ahead of use, one at a time, and reports on each.
//!
//! Only a listing of Tart's images makes an image ready, and it is read again after every survey.
//! So an image that is already here needs no registry, and one that vanishes is fetched again.
//!
//! - `image`: the state of one wanted image.
//! - `pull`, `monitor`, `orphan`: one `tart pull`, its progress on disk, and one left by a crash.
//! - `partial`: keeps a partial download, so that the next pull can resume it.
//! - `disk`, `inventory`: free space, and the images that are ours to delete.
//! - `tags`: asks a registry which digest a tag means.

mod disk;
mod image;
mod inventory;
mod monitor;
mod orphan;
mod partial;
mod pull;
mod tags;

use std::{future::pending, sync::Arc, time::Duration};

pub use disk::{Disk, keep_measuring};
use image::{Image, State};
use monitor::with;
pub use orphan::PullRecord;
use partial::{Partial, Partials};
use pull::{Progress, Pull};
pub use tags::keep_looking_up;
use tartfleet_model::base::{ImageRef, count};
use tartfleet_model::fleet::RegistryLogin;
use tartfleet_model::node::{ImageReport, WantedImage};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep_until, timeout},
};
use tonic::Code;

use crate::{
    Shared, publish,
    survey::Survey,
    tart::{self, explain_pull},
};

/// How long after a failure to mark a digest it is tried again.
const MARK_AGAIN: Duration = Duration::from_mins(5);
/// With no controller to ask, a pull goes ahead on the Mac's own logins.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Images {
    shared: Arc<Shared>,
    /// The images that are wanted, most urgent first.
    images: Vec<Image>,
    pull: Option<Pull>,
    partials: Partials,
    next_marking: Instant,
    is_overfull: bool,
    reports: watch::Sender<Vec<ImageReport>>,
}

impl Images {
    pub fn new(shared: Arc<Shared>, reports: watch::Sender<Vec<ImageReport>>) -> Self {
        let partials = Partials::new(&shared.tart.home(), &shared.cluster);
        Self {
            shared,
            images: Vec::new(),
            pull: None,
            partials,
            next_marking: Instant::now(),
            is_overfull: false,
            reports,
        }
    }

    pub async fn run(mut self, mut survey: watch::Receiver<Survey>) {
        let mut wanted = self.shared.disk.wanted();
        loop {
            self.want(&wanted.borrow_and_update());
            self.refresh().await;
            if survey.borrow().list_keeps_failing() {
                self.shared.disk.mend_listing(&self.shared.tart).await;
            }
            self.manage_disk().await;
            self.mark_digests().await;
            loop {
                self.pull_next().await;
                self.report();
                tokio::select! {
                    Ok(()) = wanted.changed() => break,
                    Ok(()) = survey.changed() => break,
                    progress = self.progress() => if self.observe(progress).await { break },
                }
            }
        }
    }

    fn report(&self) {
        let is_lacking =
            |image: &&Image| !image.is_spare && !matches!(image.state, State::Ready(_));
        let held =
            self.shared.disk.needed().saturating_sub(count(self.images.iter().filter(is_lacking)));
        let mut reports = Vec::from_iter(self.images.iter().filter_map(|image| image.report(held)));
        if let Some(last) = reports.last_mut().filter(|_| self.is_overfull) {
            last.room_for = Some(held.saturating_sub(1));
        }
        publish(&self.reports, reports);
    }

    fn want(&mut self, wanted: &[WantedImage]) {
        let images = wanted.iter().map(|wanted| Image::carry_over(wanted, &self.images));
        self.images = images.collect();
        if self.pulling().is_none() {
            self.end_pull("dropped");
        }
    }

    /// Brings the states into line with what Tart holds. If Tart does not say, they stay.
    async fn refresh(&mut self) {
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

    /// Deletes unused images. If the disk is still too full for a job, it also stops the pull and
    /// deletes partial downloads.
    async fn manage_disk(&mut self) {
        let shared = self.shared.clone();
        let Shared { tart, disk, .. } = &*shared;
        disk.tidy(tart).await;
        let unfinished = self.images.iter().filter(|image| !matches!(image.state, State::Ready(_)));
        let unfinished = unfinished.map(|image| image.name.clone()).collect();
        // A controller that asks for no image may only be waiting for its store.
        let has_partials = self.sweep((!self.images.is_empty()).then_some(unfinished)).await;
        if (has_partials || self.pull.is_some())
            && let Err(shortage) = disk.make_room_for_work(tart).await
        {
            if let Some(image) = self.end_pull("failed") {
                // The image is larger than it seemed. Raise the estimate, or the next pull would
                // only be stopped again.
                image.bytes = image.bytes.saturating_add(image.bytes / 2);
                image.state = State::NoRoom(shortage);
            }
            self.sweep(Some(Vec::new())).await;
        }
        self.is_overfull = disk.is_overfull(tart).await;
    }

    async fn sweep(&mut self, wanted: Option<Vec<ImageRef>>) -> bool {
        let partials = self.partials.clone();
        spawn_blocking(move || partials.sweep(wanted.as_deref())).await.unwrap_or_default()
    }

    /// Pulls each image that came by a tag once more, by its digest. Otherwise Tart would delete
    /// it as soon as anyone pulled that tag after it had moved.
    async fn mark_digests(&mut self) {
        // A pull under way has the registry's lock.
        if self.pull.is_some() || Instant::now() < self.next_marking {
            return;
        }
        let Shared { tart, disk, .. } = &*self.shared;
        for image in &self.images {
            if let State::Ready(digest) = &image.state
                && disk.claim_mark(tart, digest).await
            {
                self.report();
                let pulled = pull_again(&self.shared, digest).await;
                if tart.is_unmarked(digest).await {
                    let error = pulled.err();
                    tracing::warn!(%digest, error, "cannot make Tart keep the image if its tag moves");
                    self.next_marking = Instant::now() + MARK_AGAIN;
                    return;
                }
            }
        }
    }

    async fn pull_next(&mut self) {
        let Shared { tart, disk, options, pull_record, .. } = &*self.shared;
        let now = Instant::now();
        let mut due: Vec<_> = self.images.iter_mut().filter(|image| image.is_due(now)).collect();
        // The least tried go first, so that a broken image holds up no other.
        due.sort_by_key(|image| image.tries);
        for image in due {
            if self.pull.is_some() {
                return;
            }
            let partial = self.partials.of(&image.name);
            let missing = image.bytes.saturating_sub(with(&partial, Partial::bytes).await);
            if let Err(shortage) = disk.make_room_for_pull(tart, missing).await {
                image.state = State::NoRoom(shortage);
                continue;
            }
            tracing::info!(image = %image.name, "pulling");
            image.tries = image.tries.saturating_add(1);
            let login = match login_for(&self.shared, &image.name).await {
                Ok(login) => login,
                Err(error) => {
                    image.fail(error);
                    continue;
                }
            };
            disk.claim(&image.name).await;
            match Pull::begin(tart, &image.name, login, partial, options.pull_timeout).await {
                Ok(pull) => {
                    pull_record.write(pull.pid()).await;
                    self.pull = Some(pull);
                    image.state = State::Pulling("starting".into());
                }
                Err(error) => image.fail(error),
            }
        }
    }

    /// Waits for the pull's progress, or else until a retry is due. Safe to cancel.
    async fn progress(&mut self) -> Option<Progress> {
        match (&mut self.pull, self.images.iter().filter_map(Image::retry).min()) {
            (Some(pull), _) => return Some(pull.next().await),
            (None, Some(retry)) => sleep_until(retry).await,
            (None, None) => pending().await,
        }
        None
    }

    /// Applies the pull's progress, and returns whether the pull is over. The caller then lists the
    /// images again, as even a pull that was stopped may have finished.
    async fn observe(&mut self, progress: Option<Progress>) -> bool {
        let (shared, partials) = (self.shared.clone(), self.partials.clone());
        let (Some(progress), Some(image)) = (progress, self.pulling()) else { return false };
        let partial = partials.of(&image.name);
        match progress {
            Progress::Shown(words) => image.state = State::Pulling(words),
            // An earlier try told its size, and room was made before this one.
            Progress::Needs(bytes) if bytes <= image.bytes => {}
            Progress::Needs(bytes) => {
                image.bytes = bytes;
                let missing = bytes.saturating_sub(with(&partial, Partial::bytes).await);
                if let Err(shortage) = shared.disk.make_room_for_pull(&shared.tart, missing).await {
                    image.state = State::NoRoom(shortage);
                    self.end_pull("failed");
                }
            }
            Progress::WrongImage => {
                image.fail("the image has changed since its download began, so it starts again");
                self.end_pull("failed");
                with(&partial, Partial::discard).await;
            }
            Progress::Failed(error) => {
                image.fail(error);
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

/// The fleet's login for an image's registry, or else the one in our environment. It is kept only
/// for as long as it is in use.
async fn login_for(shared: &Shared, image: &ImageRef) -> Result<Option<RegistryLogin>, String> {
    match timeout(LOGIN_TIMEOUT, shared.client.fetch_registry_login(image)).await {
        Ok(Ok(Some(login))) => Ok(Some(login)),
        Ok(Err(error)) if error.code() == Some(Code::FailedPrecondition) => {
            Err(format!("the controller has no login to give: {error}"))
        }
        _ => Ok(shared.tart.registries.own_login(image)),
    }
}

/// Pulls an image that is cached, which asks the registry only for its manifest.
async fn pull_again(shared: &Shared, digest: &ImageRef) -> Result<(), String> {
    let (login, limit) = (login_for(shared, digest).await?, shared.tart.command_timeout());
    let ended = async {
        let mut pull = shared.tart.pull(digest, login.as_ref())?;
        while pull.next().await.is_some() {}
        pull.finish().await
    };
    let ended =
        timeout(limit, ended).await.unwrap_or(Err(tart::Error::TimedOut { verb: "pull", limit }));
    ended.map_err(|error| explain_pull(digest, login.as_ref(), &error))
}
