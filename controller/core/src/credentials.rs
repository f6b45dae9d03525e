//! Credentials that have been seen, and those that are revoked.
//!
//! A valid certificate is let in unless its key is revoked or its name locked out. So a store that
//! is restored from a backup takes back whoever joined after that was made.

use tartfleet_model::{Credential, InstanceId, NodeName, Role, Time, short_id};

use crate::{Cluster, lockouts::Holders};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShutOut {
    #[error("this node has been removed; run `tarter join` with a new token")]
    Removed,
    #[error("these credentials have been revoked; join again with a new token from an admin")]
    Revoked,
    #[error("these credentials expired at {0}; join again with a new token from an admin")]
    Expired(Time),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RevokeError {
    #[error(
        "no credentials have the id or name {0:?}; `tartfleet get credentials` lists them. \
         To lock out a name that joined after the backup that was restored, give --unseen"
    )]
    Unknown(String),
    #[error("{0} is a node; lock it out with `tartfleet remove {0}`")]
    Node(NodeName),
    #[error("that would revoke the credentials in use; give ids, or ask another admin")]
    Own,
}

impl Cluster {
    /// Lets in the holder of a certificate that TLS has verified, and notes it if it is new.
    pub fn admit(&mut self, shown: &Credential, issued: Time, now: Time) -> Result<(), ShutOut> {
        let Credential { key, role, expires, .. } = shown;
        if self.settings.inner_keys.contains(key) {
            return Ok(());
        }
        if now >= *expires {
            return Err(ShutOut::Expired(*expires));
        }
        if !self.is_revoked(key) && self.is_locked_out(shown, issued) {
            self.note_issued(Credential { revoked: Some(now), ..shown.clone() });
        }
        if self.is_revoked(key) {
            return Err(if *role == Role::Node { ShutOut::Removed } else { ShutOut::Revoked });
        }
        if *role == Role::Node && !self.knows_node(&shown.name, key) {
            self.take_back_node(shown, issued, now)?;
        }
        if self.credentials.get(key).is_none_or(|known| known.expires < *expires) {
            self.note_issued(shown.clone());
        }
        Ok(())
    }

    /// For a key whose joining was lost with a store.
    fn take_back_node(
        &mut self,
        shown: &Credential,
        issued: Time,
        now: Time,
    ) -> Result<(), ShutOut> {
        let Credential { key, name, expires, .. } = shown;
        // A name is given again only once it is free, so the later of two keys is the rightful one.
        let is_later =
            self.nodes.get(name).is_none_or(|it| it.joined.is_some_and(|at| at < issued));
        // A certificate that lasts longer than revocations are kept may have outlived its own.
        if !is_later || expires.since(now) > Credential::LONGEST_LIFETIME {
            return Err(ShutOut::Removed);
        }
        let by_token = name.as_str().parse::<InstanceId>().is_err();
        self.rekey_node(name, key);
        self.edit_node(name, |node| node.joined = by_token.then_some(issued));
        Ok(())
    }

    /// Notes a new certificate. Earlier ones for its key stay good until they expire.
    pub fn note_issued(&mut self, mut issued: Credential) {
        if let Some(known) = self.credentials.get(&issued.key) {
            issued.expires = issued.expires.max(known.expires);
        }
        self.credentials.put(issued.key.clone(), issued);
    }

    pub fn is_revoked(&self, key: &str) -> bool {
        self.credentials.get(key).is_some_and(|it| it.revoked.is_some())
    }

    /// Whether streams that were opened with this key may go on.
    pub fn is_in_good_standing(&self, key: &str) -> bool {
        self.settings.inner_keys.contains(key)
            || self.credentials.get(key).is_some_and(|it| it.revoked.is_none())
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.values()
    }

    /// Revokes all that have `target` as their id or name. `own` is the key of whoever asks.
    pub fn revoke(
        &mut self,
        target: &str,
        own: &str,
        now: Time,
    ) -> Result<Vec<Credential>, RevokeError> {
        let is_meant =
            |it: &&Credential| [short_id(&it.key), &it.key, it.name.as_str()].contains(&target);
        let (nodes, mut meant): (Vec<_>, Vec<_>) =
            self.credentials().filter(is_meant).cloned().partition(|it| it.role == Role::Node);
        if meant.is_empty() {
            let node = nodes.into_iter().next().map(|node| RevokeError::Node(node.name));
            return Err(node.unwrap_or_else(|| RevokeError::Unknown(target.into())));
        }
        if meant.iter().any(|it| it.key == own) {
            return Err(RevokeError::Own);
        }
        for credential in &mut meant {
            credential.revoked.get_or_insert(now);
            self.credentials.put(credential.key.clone(), credential.clone());
            if credential.name.as_str() == target {
                self.lock_out(Holders::Others, &credential.name, now);
            }
        }
        Ok(meant)
    }

    /// Like `revoke`, for a name that the store need not know, in any role.
    pub fn revoke_unseen(
        &mut self,
        name: &NodeName,
        own: &str,
        now: Time,
    ) -> Result<Vec<Credential>, RevokeError> {
        let is_node = self.nodes.contains_key(name);
        let revoked = match self.revoke(name.as_str(), own, now) {
            Err(RevokeError::Own) => return Err(RevokeError::Own),
            Err(_) if is_node => return Err(RevokeError::Node(name.clone())),
            known => known.unwrap_or_default(),
        };
        self.lock_out(Holders::Others, name, now);
        if !is_node {
            self.lock_out(Holders::Nodes, name, now);
        }
        Ok(revoked)
    }

    pub(crate) fn revoke_node(&mut self, name: &NodeName, now: Time) {
        if let Some(key) = self.nodes.get(name).map(|node| node.key.clone()) {
            let (name, revoked) = (name.clone(), Some(now));
            self.note_issued(Credential { key, name, role: Role::Node, expires: now, revoked });
        }
    }

    /// A revocation is kept until any certificate must have expired, even one that this store
    /// never saw.
    pub(crate) fn expire_credentials(&mut self, now: Time) {
        let is_over = |it: &Credential| match it.revoked {
            Some(at) => {
                self.is_sure_of_time() && now >= it.expires.max(at + Credential::LONGEST_LIFETIME)
            }
            None => self.has_passed(it.expires, now),
        };
        for key in self.credentials.keys_where(is_over) {
            self.credentials.remove(&key);
        }
    }
}
