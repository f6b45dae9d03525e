//! Join tokens, and who may use them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::{Credential, NodeName, Role, Time, TokenView, short_id};

use crate::Cluster;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Of its secret, which is never stored.
    pub hash: String,
    pub role: Role,
    pub expires: Time,
    pub uses_left: u32,
    /// How long a person's credentials last. `None` is the usual time.
    #[serde(default)]
    pub lifetime: Option<Duration>,
}

impl Token {
    pub const LONGEST_TTL: Duration = Duration::from_hours(30 * 24);
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinRefused {
    #[error("the token is unknown or has expired; make another with `tartfleet token create`")]
    Unknown,
    #[error("the token is used up; make another with `tartfleet token create --uses N`")]
    UsedUp,
    #[error(
        "the token is for the {has} role; make one with `tartfleet token create --role {needs}`"
    )]
    WrongRole { has: Role, needs: Role },
    #[error("another node is called {0}; give --name, or first run `tartfleet remove {0}`")]
    NameTaken(NodeName),
    #[error("no host of this cluster is known to run {0}; see `tartfleet get hosts`")]
    UnknownInstance(String),
    #[error("this key has been revoked; join with a new one")]
    RevokedKey,
}

impl Cluster {
    pub fn add_token(&mut self, token: Token) {
        self.tokens.put(token.hash.clone(), token);
    }

    pub fn token_views(&self) -> Vec<TokenView> {
        let view = |Token { hash, role, expires, uses_left, .. }| TokenView {
            id: short_id(&hash).into(),
            role,
            expires,
            uses_left,
        };
        self.tokens.values().cloned().map(view).collect()
    }

    /// Returns whether there was such a token. Those who have joined with it stay.
    pub fn revoke_token(&mut self, id: &str) -> bool {
        let meant = self.tokens.keys_where(|token| short_id(&token.hash) == id);
        meant.iter().filter_map(|hash| self.tokens.remove(hash)).count() > 0
    }

    /// Joins, and returns what to certify. `wanted` has the expiry for a node or a service. A person
    /// gets the role and the lifetime that the token says.
    pub fn enrol(
        &mut self,
        token_hash: &String,
        mut wanted: Credential,
        now: Time,
    ) -> Result<Credential, JoinRefused> {
        let token = self.tokens.get(token_hash).ok_or(JoinRefused::Unknown)?;
        if token.role.is_person() && wanted.role.is_person() {
            wanted.role = token.role;
            wanted.expires = now + token.lifetime.unwrap_or(Credential::USUAL_LIFETIME);
        }
        // First, so that a join that is refused leaves its caller the credentials that they had.
        self.may_join(token_hash, wanted.role, &wanted.name, &wanted.key, now)?;
        // A key stands for one name and role, or revoking the one would hit or miss the other.
        self.credentials.edit(&wanted.key, |known| {
            if (&known.name, known.role) != (&wanted.name, wanted.role) {
                known.revoked.get_or_insert(now);
            }
        });
        if self.is_revoked(&wanted.key) {
            return Err(JoinRefused::RevokedKey);
        }
        wanted.expires = wanted.expires.whole_seconds();
        self.join(token_hash, wanted.role, &wanted.name, &wanted.key, now)?;
        if wanted.role.is_person() {
            self.audit(&wanted, &format!("join with token {}", short_id(token_hash)), None, now);
        }
        self.note_issued(wanted.clone());
        Ok(wanted)
    }

    /// Spends one use of a token on the holder of `key`, which is that key's fingerprint.
    pub fn join(
        &mut self,
        token_hash: &String,
        role: Role,
        name: &NodeName,
        key: &str,
        now: Time,
    ) -> Result<(), JoinRefused> {
        let uses_left = self.may_join(token_hash, role, name, key, now)?;
        if role == Role::Node && !self.knows_node(name, key) {
            self.add_node(name, key, Some(now));
        }
        self.tokens.edit(token_hash, |token| token.uses_left = uses_left);
        Ok(())
    }

    /// Returns the uses that the token would have left. A node that repeats its join spends none.
    fn may_join(
        &self,
        token_hash: &String,
        role: Role,
        name: &NodeName,
        key: &str,
        now: Time,
    ) -> Result<u32, JoinRefused> {
        let token = self.tokens.get(token_hash).filter(|token| now < token.expires);
        let token = token.ok_or(JoinRefused::Unknown)?;
        if token.role != role {
            // A person takes the role of the token, and seldom needs to be an admin.
            let needs = if role.is_person() { Role::Operator } else { role };
            return Err(JoinRefused::WrongRole { has: token.role, needs });
        }
        if role == Role::Node && self.knows_node(name, key) {
            return Ok(token.uses_left);
        }
        let uses_left = token.uses_left.checked_sub(1).ok_or(JoinRefused::UsedUp)?;
        if role == Role::Node && self.nodes.contains_key(name) {
            return Err(JoinRefused::NameTaken(name.clone()));
        }
        Ok(uses_left)
    }

    pub(crate) fn expire_tokens(&mut self, now: Time) {
        for hash in self.tokens.keys_where(|token| self.has_passed(token.expires, now)) {
            self.tokens.remove(&hash);
        }
    }
}
