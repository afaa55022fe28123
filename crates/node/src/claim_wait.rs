//! Lets an ADD that found no free address wait a moment for the agent's claim.
//!
//! The kubelet tries a refused pod again only after 10 to 15 s, however soon its address comes. The
//! wait begins only while the agent runs, may claim and reports no obstacle, and it ends when the
//! agent reports one. Meanwhile the call holds no lock but its attachment's.

use std::time::Duration;

use azcni_ledger::{PoolNotice, now};

use crate::{Error, Result};

/// With the wait for a pod's rules, it is still less than a DEL waits for the attachment's lock.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Repeats `search` at each notice of the agent. `search` is told whether another try may follow.
pub(crate) fn retrying<T>(search: impl Fn(bool) -> Result<T>) -> Result<T> {
    let try_once = || match search(true) {
        Err(Error::AwaitingAgent { .. }) => None,
        outcome => Some(outcome),
    };
    if let Some(outcome) = try_once() {
        return outcome;
    }
    let deadline = now() + TIMEOUT;
    // It listens before it looks, or a claim that ended in between would wake nobody.
    while let Some(listener) = PoolNotice::default().listen() {
        if let Some(outcome) = try_once() {
            return outcome;
        }
        if !listener.wait(deadline.since(now())) || now() >= deadline {
            break;
        }
    }
    search(false)
}
