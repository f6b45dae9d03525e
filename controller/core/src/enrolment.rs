//! Join tokens, and who may use them.

use serde::{Deserialize, Serialize};
use tartfleet_model::{NodeName, Role, Time};

use crate::Cluster;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Of its secret, which is never stored.
    pub hash: String,
    pub role: Role,
    pub expires: Time,
    pub uses_left: u32,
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
}

impl Cluster {
    pub fn add_token(&mut self, token: Token) {
        self.tokens.put(token.hash.clone(), token);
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
        let token = self.tokens.get(token_hash).filter(|token| now < token.expires);
        let token = token.ok_or(JoinRefused::Unknown)?;
        if token.role != role {
            return Err(JoinRefused::WrongRole { has: token.role, needs: role });
        }
        if role == Role::Node && self.knows_node(name, key) {
            return Ok(());
        }
        let uses_left = token.uses_left.checked_sub(1).ok_or(JoinRefused::UsedUp)?;
        if role == Role::Node {
            if self.nodes.contains_key(name) {
                return Err(JoinRefused::NameTaken(name.clone()));
            }
            self.add_node(name, key, Some(now));
        }
        self.tokens.edit(token_hash, |token| token.uses_left = uses_left);
        Ok(())
    }

    pub(crate) fn expire_tokens(&mut self, now: Time) {
        for hash in self.tokens.keys_where(|token| now >= token.expires) {
            self.tokens.remove(&hash);
        }
    }
}
