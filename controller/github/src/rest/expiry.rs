//! When a personal token expires, which GitHub states in a header of its answers.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use tartfleet_model::base::Time;
use tartfleet_service::now;

use crate::Client;

const HEADER: &str = "github-authentication-token-expiration";
/// GitHub has been reported to send the present time for some tokens, so a time this near is ignored.
const IMPLAUSIBLY_SOON: Duration = Duration::from_mins(10);

/// The token that was last used, and its expiry. Both are forgotten when the token is replaced.
#[derive(Default)]
pub struct TokenExpiry(Mutex<Option<(String, Time)>>);

impl TokenExpiry {
    pub fn record(&self, token: String, headers: &HeaderMap) {
        let stated = headers.get(HEADER).and_then(|value| parse(value.to_str().ok()?, now()));
        let mut known = self.0.lock();
        known.take_if(|(earlier, _)| *earlier != token);
        if let Some(expires) = stated {
            *known = Some((token, expires));
        }
    }
}

impl Client {
    /// `None` for an App, for a token that never expires, and before the first call.
    pub fn token_expires(&self) -> Option<Time> {
        self.token_expiry.0.lock().as_ref().map(|(_, expires)| *expires)
    }
}

/// Reads `2030-01-31 12:00:00 UTC`, or the same with an offset such as `-0500`.
fn parse(text: &str, now: Time) -> Option<Time> {
    let (time, zone) = text.rsplit_once(' ')?;
    let offset = if zone.starts_with(['+', '-']) { zone } else { "Z" };
    let expires: Time = format!("{}{offset}", time.replace(' ', "T")).parse().ok()?;
    (expires.since(now) > IMPLAUSIBLY_SOON).then_some(expires)
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_forms_are_read_and_the_present_time_is_not_believed() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (header, want) in [
            ("2030-01-31 12:00:00 UTC", Some("2030-01-31T12:00:00Z")),
            ("2030-01-31 12:00:00 -0500", Some("2030-01-31T17:00:00Z")),
            ("2030-01-01 05:00:01 +0500", None),
            ("soon", None),
        ] {
            assert_eq!(
                super::parse(header, now),
                want.map(|time| time.parse().unwrap()),
                "{header}"
            );
        }
    }
}
