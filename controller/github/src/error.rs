//! How a call to GitHub can fail, sorted by what the caller can conclude.

use reqwest::StatusCode;
use tartfleet_service::chain;

use crate::SecretError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("cannot reach GitHub: {0}")]
    NotSent(String),
    #[error("GitHub answered {status}: {message}")]
    Status { status: StatusCode, message: String },
    #[error("GitHub gave no usable answer: {0}")]
    NoAnswer(String),
}

impl Error {
    /// Whether GitHub may have done what was asked, for all that the call failed.
    pub fn may_have_worked(&self) -> bool {
        match self {
            Self::Secret(_) | Self::NotSent(_) => false,
            // A conflict means that some earlier request did.
            Self::Status { status, .. } => {
                status.is_server_error() || *status == StatusCode::CONFLICT
            }
            Self::NoAnswer(_) => true,
        }
    }

    pub(crate) fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let unsent = error.is_connect() || error.is_builder();
        let why = chain(&error.without_url());
        if unsent { Self::NotSent(why) } else { Self::NoAnswer(why) }
    }
}
