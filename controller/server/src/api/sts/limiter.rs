//! Limits the calls to STS, so that a flood from one address cannot keep others from joining.

use std::{collections::HashMap, net::IpAddr};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const AT_ONCE: usize = 32;
/// How many calls one address may have running or waiting.
const PER_ADDRESS: usize = 4;

pub struct Limiter {
    running: Semaphore,
    taken: Mutex<HashMap<Option<IpAddr>, usize>>,
}

struct Permit<'a>(&'a Limiter, Option<IpAddr>);

impl Default for Limiter {
    fn default() -> Self {
        Self { running: Semaphore::new(AT_ONCE), taken: Mutex::default() }
    }
}

impl Limiter {
    /// Runs calls in order of arrival. Returns `None` if the address is already at its limit.
    pub async fn run<T>(&self, from: Option<IpAddr>, call: impl Future<Output = T>) -> Option<T> {
        let _permit = self.take(from)?;
        let _running = self.running.acquire().await.ok()?;
        Some(call.await)
    }

    fn take(&self, from: Option<IpAddr>) -> Option<Permit<'_>> {
        let mut taken = self.taken.lock();
        let count = taken.entry(from).or_default();
        (*count < PER_ADDRESS).then(|| {
            *count += 1;
            Permit(self, from)
        })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock();
        if let Some(count @ 2..) = taken.remove(&self.1) {
            taken.insert(self.1, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_holds_up_only_its_own_address() {
        let limiter = Limiter::default();
        let [flooder, node] = [1, 2].map(|last| Some(IpAddr::from([10, 0, 0, last])));
        let mut flood =
            Vec::from_iter((0..1000).map(|_| limiter.run(flooder, pending::<()>()).boxed()));
        flood.retain_mut(|call| call.now_or_never().is_none());
        assert_eq!(flood.len(), PER_ADDRESS);
        assert_eq!(limiter.run(node, ready(7)).now_or_never(), Some(Some(7)));

        drop(flood);
        assert!(limiter.taken.lock().is_empty());
    }
}
