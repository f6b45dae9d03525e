//! Runs one task for each request in an assignment, for as long as the request is there.

use std::collections::BTreeMap;

use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct RequestTasks(BTreeMap<u64, AbortOnDropHandle<()>>);

impl RequestTasks {
    /// Takes each request's id with the future that answers it. New requests are started, and those
    /// that are no longer listed are aborted.
    pub fn sync<F>(&mut self, requests: impl IntoIterator<Item = (u64, F)>)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut earlier = std::mem::take(&mut self.0);
        for (id, answer) in requests {
            let begin = || AbortOnDropHandle::new(tokio::spawn(answer));
            self.0.insert(id, earlier.remove(&id).unwrap_or_else(begin));
        }
    }
}
