//! The one session that a scale set's owner may hold, and its expiry.

use super::{World, guid};
use crate::github::ScaleSetId;

pub struct Lease {
    pub session: String,
    /// The id of the last message that this session was given, or 0.
    pub delivered: u64,
    open_polls: u32,
    /// Counts signs of life, so that a timer can tell whether one came after it was set.
    signs: u64,
}

impl World {
    /// The new session's id, or `None` if the set has a session already.
    pub fn open_session(&mut self, id: ScaleSetId, owner: String) -> Option<String> {
        let state = self.sets.get_mut(&id).filter(|state| state.lease.is_none())?;
        let set = self.records.scale_set_mut(id)?;
        let session = guid();
        state.lease =
            Some(Lease { session: session.clone(), delivered: 0, open_polls: 0, signs: 0 });
        set.session_owner = Some(owner);
        set.sessions_opened += 1;
        self.keep_alive(id, &session);
        Some(session)
    }

    pub fn lease(&self, id: ScaleSetId, session: &str) -> Option<&Lease> {
        self.sets.get(&id)?.lease.as_ref().filter(|lease| lease.session == session)
    }

    /// Ends the session in a way that the server remembers.
    pub fn close_session(&mut self, id: ScaleSetId) {
        if let (Some(session), Some(state)) = (self.lose_session(id), self.sets.get_mut(&id)) {
            state.ended.push(session);
        }
    }

    /// Ends the session without trace, and gives its id.
    pub fn lose_session(&mut self, id: ScaleSetId) -> Option<String> {
        self.records.scale_set_mut(id)?.session_owner = None;
        Some(self.sets.get_mut(&id)?.lease.take()?.session)
    }

    pub fn begin_poll(&mut self, id: ScaleSetId, session: &str) {
        if let Some(lease) = self.lease_mut(id, session) {
            lease.open_polls += 1;
        }
    }

    pub fn end_poll(&mut self, id: ScaleSetId, session: &str) {
        if let Some(lease) = self.lease_mut(id, session) {
            lease.open_polls = lease.open_polls.saturating_sub(1);
        }
        self.keep_alive(id, session);
    }

    pub fn keep_alive(&mut self, id: ScaleSetId, session: &str) {
        let Some(lease) = self.lease_mut(id, session) else { return };
        lease.signs += 1;
        let (session, signs) = (session.to_owned(), lease.signs);
        self.after(self.settings.session_timeout, move |world| {
            if world
                .lease(id, &session)
                .is_some_and(|lease| lease.signs == signs && lease.open_polls == 0)
            {
                world.close_session(id);
            }
        });
    }

    fn lease_mut(&mut self, id: ScaleSetId, session: &str) -> Option<&mut Lease> {
        self.sets.get_mut(&id)?.lease.as_mut().filter(|lease| lease.session == session)
    }
}
