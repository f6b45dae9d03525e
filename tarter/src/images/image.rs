//! One wanted image: how far it has come, when to try again, and what to report.

use std::time::Duration;

use tartfleet_model::base::ImageRef;
use tartfleet_model::node::{ImageReport, ImageState, WantedImage};
use tokio::time::Instant;

use super::disk::Shortage;
use crate::tart;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub enum State {
    /// Tart has yet to say whether it is here.
    Unknown,
    /// It is here, under this name to clone from.
    Ready(ImageRef),
    Missing,
    NoRoom(Shortage),
    /// It is being pulled, with this much progress.
    Pulling(String),
    /// `retry` is `None` where no pull would help, as for a local image.
    Failed {
        error: String,
        retry: Option<Instant>,
    },
}

#[derive(Clone)]
pub struct Image {
    pub name: ImageRef,
    pub state: State,
    /// Pulls begun since it was last ready.
    pub tries: u32,
    /// The room that it needs. 0 until a pull has told its size.
    pub bytes: u64,
    pub is_spare: bool,
    has_turn: bool,
}

impl Image {
    /// Keeps what is known of an image from one assignment to the next. One that was ready under a
    /// tag is also ready under its digest, even if Tart cannot be asked just now.
    pub fn carry_over(wanted: &WantedImage, known: &[Self]) -> Self {
        let (name, has_turn, is_spare) = (wanted.image.clone(), wanted.fetch, wanted.is_spare);
        if let Some(same) = known.iter().find(|image| image.name == name) {
            return Self { has_turn, is_spare, ..same.clone() };
        }
        let is_ready =
            known.iter().any(|image| matches!(&image.state, State::Ready(pin) if *pin == name));
        let state = if is_ready { State::Ready(name.clone()) } else { State::Unknown };
        Self { name, state, tries: 0, bytes: 0, is_spare, has_turn }
    }

    /// Takes in what Tart says of it, while it is not being pulled.
    pub fn found(&mut self, pinned: Result<Option<ImageRef>, tart::Error>) {
        match (pinned, &self.state) {
            (Ok(Some(source)), _) => {
                self.state = State::Ready(source);
                self.tries = 0;
            }
            (Ok(None), _) if self.name.is_local() => {
                let error =
                    format!("there is no local VM named {}; make one on this Mac", self.name);
                self.state = State::Failed { error, retry: None };
            }
            (Ok(None), State::Unknown) => self.state = State::Missing,
            (Ok(None), State::Ready(_)) if self.is_spare => self.state = State::Missing,
            (Ok(None), State::Ready(_)) => {
                tracing::warn!(image = %self.name, "the image has vanished");
                self.state = State::Missing;
            }
            (Ok(None), State::Pulling(_)) => self.fail("it is not there after its pull"),
            // There is no retry, because a pull could claim as ours an image that someone else has
            // put here.
            (Err(error), State::Unknown | State::Pulling(_)) => {
                self.state = State::Failed { error: error.to_string(), retry: None };
            }
            (Ok(None), State::Failed { retry: None, .. }) => self.state = State::Missing,
            _ => {}
        }
    }

    pub fn fail(&mut self, error: impl ToString) {
        let error = error.to_string();
        tracing::warn!(image = %self.name, error, "cannot fetch the image");
        let doubled = 2u32.saturating_pow(self.tries.saturating_sub(1));
        let wait = FIRST_RETRY.saturating_mul(doubled).min(SLOWEST_RETRY);
        // The wait has jitter, because a whole fleet fails together when its registry does.
        let retry = Instant::now() + wait.mul_f32(0.5 + fastrand::f32() / 2.0);
        self.state = State::Failed { error, retry: Some(retry) };
    }

    pub fn retry(&self) -> Option<Instant> {
        match self.state {
            State::Failed { retry, .. } if self.has_turn => retry,
            _ => None,
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.has_turn && matches!(self.state, State::Missing | State::NoRoom(_))
            || self.retry().is_some_and(|retry| retry <= now)
    }

    /// `held` is how many needed images the disk holds.
    pub fn report(&self, held: u32) -> Option<ImageReport> {
        let (state, detail) = match &self.state {
            State::Unknown => return None,
            State::Ready(source) => (ImageState::Ready, source.to_string()),
            State::Pulling(progress) => (ImageState::Fetching, progress.clone()),
            _ if self.is_spare => return None,
            State::Failed { error, retry: None } => (ImageState::Failed, error.clone()),
            _ if !self.has_turn => (ImageState::Absent, "waiting for its turn".into()),
            State::Missing => (ImageState::Fetching, "waiting for another image".into()),
            // This is reported as a failure, so that the controller gives the pull slot to another
            // node.
            State::NoRoom(shortage) => {
                (ImageState::Failed, format!("waiting for room: {shortage}"))
            }
            State::Failed { error, .. } => (ImageState::Failed, error.clone()),
        };
        let pinned =
            if let State::Ready(source) = &self.state { Some(source.clone()) } else { None };
        // Until a pull has told its size, the image may not even exist.
        let room_for = (matches!(self.state, State::NoRoom(_)) && self.bytes > 0).then_some(held);
        Some(ImageReport { image: self.name.clone(), state, pinned, detail, room_for })
    }
}
