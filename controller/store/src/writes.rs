//! Any number of writes, committed in order, so that one which can never succeed fails alone.

use std::collections::VecDeque;

use crate::{Error, MAX_BYTES, MAX_WRITES, Transaction};

/// `None` deletes the key.
pub type Write = (String, Option<Vec<u8>>);

/// A key whose write was left out, and the store's reason.
pub type Refusal = (String, Error);

/// What a write takes of a transaction's [`MAX_BYTES`].
pub fn size((key, value): &Write) -> usize {
    key.len() + value.as_ref().map_or(0, Vec::len)
}

/// Splits writes, in order, into as few transactions as the limits allow.
pub fn batches(writes: Vec<Write>) -> Vec<Vec<Write>> {
    let (mut all, mut bytes) = (Vec::<Vec<Write>>::new(), 0);
    for write in writes {
        bytes += size(&write);
        match all.last_mut() {
            Some(last) if last.len() < MAX_WRITES && bytes <= MAX_BYTES => last.push(write),
            _ => {
                bytes = size(&write);
                all.push(vec![write]);
            }
        }
    }
    all
}

/// Commits the writes, and returns those that the store will never take. A transaction that is too
/// large is halved and tried again. `last` is the number of the term's last transaction.
pub async fn commit_all<F: Future<Output = Result<(), Error>>>(
    writes: Vec<Write>,
    last: &mut u64,
    commit: impl Fn(Transaction) -> F,
) -> Result<Vec<Refusal>, Error> {
    let (mut left, mut refusals) = (VecDeque::from(batches(writes)), Vec::new());
    while let Some(mut batch) = left.pop_front() {
        match commit(Transaction { number: *last + 1, writes: batch.iter().cloned().collect() })
            .await
        {
            Ok(()) => *last += 1,
            Err(Error::TooLarge(_)) if batch.len() > 1 => {
                left.push_front(batch.split_off(batch.len() / 2));
                left.push_front(batch);
            }
            Err(error @ Error::TooLarge(_)) => {
                refusals.extend(batch.pop().map(|write| (write.0, error)))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(refusals)
}
