//! The challenges that EC2 instances sign. Each is good for one join, within a short time.
//!
//! Anyone may ask for one, so issuing stores nothing: a challenge carries its own expiry, signed
//! with a key that lasts for one term. Only those that were used to join are remembered.

use std::{collections::BTreeSet, time::Duration};

use aws_lc_rs::{hmac, rand};
use parking_lot::Mutex;
use tartfleet_model::base::Time;

const LIFETIME: Duration = Duration::from_mins(1);

pub struct Challenges {
    /// `None` if the system gave no random bytes.
    key: Option<hmac::Key>,
    spent: Mutex<BTreeSet<Challenge>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Challenge {
    expires: Time,
    nonce: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stale {
    #[error("the challenge is not from this leader")]
    Foreign,
    #[error("the challenge has expired")]
    Expired,
    #[error("the challenge has been used")]
    Spent,
}

impl Default for Challenges {
    fn default() -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &rand::SystemRandom::new()).ok();
        Self { key, spent: Mutex::default() }
    }
}

impl Challenges {
    pub fn issue(&self, now: Time) -> Option<String> {
        let claim = format!("{}.{:032x}", (now + LIFETIME).unix_millis(), fastrand::u128(..));
        Some(format!("{claim}.{}", hex::encode(hmac::sign(self.key.as_ref()?, claim.as_bytes()))))
    }

    pub fn check(&self, text: &str, now: Time) -> Result<Challenge, Stale> {
        let challenge = self.read(text).ok_or(Stale::Foreign)?;
        if now >= challenge.expires {
            Err(Stale::Expired)
        } else if self.spent.lock().contains(&challenge) {
            Err(Stale::Spent)
        } else {
            Ok(challenge)
        }
    }

    pub fn spend(&self, challenge: Challenge, now: Time) {
        let mut spent = self.spent.lock();
        spent.retain(|challenge| now < challenge.expires);
        spent.insert(challenge);
    }

    fn read(&self, text: &str) -> Option<Challenge> {
        let (claim, tag) = text.rsplit_once('.')?;
        hmac::verify(self.key.as_ref()?, claim.as_bytes(), &hex::decode(tag).ok()?).ok()?;
        let (expires, nonce) = claim.split_once('.')?;
        let expires = Time::from_unix_millis(expires.parse().ok()?);
        Some(Challenge { expires, nonce: nonce.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_expires_and_cannot_be_extended() {
        let (challenges, start) = (Challenges::default(), Time::from_unix_millis(0));
        let text = challenges.issue(start).unwrap();
        assert!(challenges.check(&text, start + LIFETIME / 2).is_ok());
        assert_eq!(challenges.check(&text, start + LIFETIME), Err(Stale::Expired));
        assert_eq!(challenges.check(&format!("9{text}"), start + LIFETIME), Err(Stale::Foreign));
    }

    #[test]
    fn only_spent_challenges_are_kept_and_only_until_they_expire() {
        let challenges = Challenges::default();
        for now in [0, 1, 2].map(|turn| Time::from_unix_millis(0) + LIFETIME * turn) {
            let (used, unused) = (challenges.issue(now).unwrap(), challenges.issue(now).unwrap());
            challenges.spend(challenges.check(&used, now).unwrap(), now);
            assert_eq!(challenges.check(&used, now), Err(Stale::Spent));
            assert!(challenges.check(&unused, now).is_ok());
            assert_eq!(challenges.spent.lock().len(), 1);
        }
    }
}
