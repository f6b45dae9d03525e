//! Fetches the assigned images ahead of use, one at a time, and reports on each.
//!
//! Only Tart's own listing makes an image ready, and it is read again after every survey. So an
//! image that is already here needs no registry, and one that vanishes is fetched again.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use tartfleet_model::{ImageRef, ImageReport, ImageState};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Shared, publish,
    survey::Survey,
    tart::{self, Output, Process},
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_mins(5);

enum State {
    /// With the name that it is cloned from.
    Ready(String),
    Queued,
    /// With the last line of progress.
    Pulling(String),
    /// `retry` is `None` for a local image, which no pull can bring.
    Failed {
        error: String,
        retry: Option<Instant>,
    },
}

struct Image {
    state: State,
    /// Pulls begun since it was last ready.
    tries: u32,
}

struct Pull {
    image: ImageRef,
    process: Process,
    began: Instant,
}

pub struct Images {
    shared: Arc<Shared>,
    /// Those that are wanted and have been looked for.
    images: BTreeMap<ImageRef, Image>,
    pull: Option<Pull>,
    reports: watch::Sender<Vec<ImageReport>>,
}

impl Images {
    pub fn new(shared: Arc<Shared>, reports: watch::Sender<Vec<ImageReport>>) -> Self {
        Self { shared, images: BTreeMap::new(), pull: None, reports }
    }

    pub async fn keep(
        mut self,
        mut wanted: watch::Receiver<Vec<ImageRef>>,
        mut survey: watch::Receiver<Survey>,
    ) {
        loop {
            let wanted_now = wanted.borrow_and_update().clone();
            self.look_for(&wanted_now).await;
            loop {
                self.pull_next();
                publish(&self.reports, self.images.iter().map(report).collect());
                tokio::select! {
                    Ok(()) = wanted.changed() => break,
                    Ok(()) = survey.changed() => break,
                    pulled = self.advance() => if pulled { break },
                }
            }
        }
    }

    /// Brings the states into line with what Tart holds. If Tart does not say, they stay.
    async fn look_for(&mut self, wanted: &[ImageRef]) {
        self.images.retain(|image, _| wanted.contains(image));
        self.pull.take_if(|pull| !wanted.contains(&pull.image));
        if wanted.is_empty() {
            return;
        }
        let Ok(listing) = self.shared.tart.list().await else { return };
        for name in wanted {
            if self.pull.as_ref().is_some_and(|pull| pull.image == *name) {
                continue;
            }
            let pinned = self.shared.tart.pin(name, &listing).await;
            let image = self.images.entry(name.clone());
            let image = image.or_insert(Image { state: State::Queued, tries: 0 });
            match (pinned, &image.state) {
                (Ok(Some(source)), _) => *image = Image { state: State::Ready(source), tries: 0 },
                (Ok(None), _) if name.is_local() => {
                    let error = format!("there is no local VM named {name}; make one on this Mac");
                    image.state = State::Failed { error, retry: None };
                }
                (Ok(None), State::Ready(_)) => {
                    tracing::warn!(image = %name, "the image has vanished");
                    image.state = State::Queued;
                }
                (Ok(None), State::Pulling(_)) => image.fail(name, "it is not there after its pull"),
                (Err(error), State::Queued | State::Pulling(_)) => image.fail(name, error),
                _ => {}
            }
        }
    }

    fn pull_next(&mut self) {
        while self.pull.is_none() {
            // The least tried goes first, so that a broken image holds up no other.
            let due = self.images.iter_mut().filter(|(_, image)| match image.state {
                State::Queued => true,
                State::Failed { retry, .. } => retry.is_some_and(|retry| retry <= Instant::now()),
                State::Ready(_) | State::Pulling(_) => false,
            });
            let Some((name, image)) = due.min_by_key(|(_, image)| image.tries) else { return };
            tracing::info!(image = %name, "pulling");
            image.tries = image.tries.saturating_add(1);
            match self.shared.tart.pull(name) {
                Ok(process) => {
                    image.state = State::Pulling("starting".into());
                    self.pull = Some(Pull { image: name.clone(), process, began: Instant::now() });
                }
                Err(error) => image.fail(name, error),
            }
        }
    }

    /// Waits for the pull's next line or its end, or else until a retry is due. Returns whether an
    /// image has arrived. Safe to cancel.
    async fn advance(&mut self) -> bool {
        let Some(pull) = &mut self.pull else {
            let retries = self.images.values().filter_map(|image| match image.state {
                State::Failed { retry, .. } => retry,
                _ => None,
            });
            match retries.min() {
                Some(retry) => sleep_until(retry).await,
                None => pending().await,
            }
            return false;
        };
        let progress = pull.progress(self.shared.options.pull_timeout).await;
        let name = pull.image.clone();
        let Some(image) = self.images.get_mut(&name) else { return false };
        let arrived = match progress {
            Ok(Some(line)) => {
                image.state = State::Pulling(line);
                return false;
            }
            Ok(None) => {
                tracing::info!(image = %name, "pulled");
                true
            }
            Err(error) => {
                image.fail(&name, error);
                false
            }
        };
        self.pull = None;
        self.shared.metrics.pulls.with_label_values(&[if arrived { "ok" } else { "failed" }]).inc();
        arrived
    }
}

impl Image {
    fn fail(&mut self, name: &ImageRef, error: impl ToString) {
        let error = error.to_string();
        tracing::warn!(image = %name, error, "cannot fetch the image");
        let doubled = 2u32.saturating_pow(self.tries.saturating_sub(1));
        let wait = FIRST_RETRY.saturating_mul(doubled).min(SLOWEST_RETRY);
        // Jitter, as a whole fleet fails together when its registry does.
        let retry = Instant::now() + wait.mul_f32(0.5 + fastrand::f32() / 2.0);
        self.state = State::Failed { error, retry: Some(retry) };
    }
}

impl Pull {
    /// The next line of progress, or `None` once the pull has succeeded.
    async fn progress(&mut self, limit: Duration) -> Result<Option<String>, tart::Error> {
        let left = limit.saturating_sub(self.began.elapsed());
        let next = async {
            while let Some(output) = self.process.next().await {
                if let Output::Line(line) = output {
                    return Ok(Some(tartfleet_model::printable(&line, 200)));
                }
            }
            self.process.finish().await.map(|()| None)
        };
        timeout(left, next).await.map_err(|_| tart::Error::TimedOut { verb: "pull", limit })?
    }
}

fn report((name, image): (&ImageRef, &Image)) -> ImageReport {
    let (state, detail) = match &image.state {
        State::Ready(source) => (ImageState::Ready, source.as_str()),
        State::Queued => (ImageState::Fetching, "waiting for another image"),
        State::Pulling(progress) => (ImageState::Fetching, progress.as_str()),
        State::Failed { error, .. } => (ImageState::Failed, error.as_str()),
    };
    let pinned = detail.parse().ok().filter(|_| state == ImageState::Ready);
    ImageReport { image: name.clone(), state, pinned, detail: detail.into() }
}
