//! The time in which this process leads. All of the leader's work runs under it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::Instant,
};

use azcni_io::lock;
use azcni_k8s::{Connection, Error};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Resource, core::Request};
use tokio::task::JoinHandle;

use super::record::holder;
use crate::api;

#[derive(Clone)]
pub struct Term(Arc<Shared>);

struct Shared {
    api: Connection,
    name: String,
    identity: String,
    /// Once this has passed, it never moves again.
    ends: Mutex<Option<Instant>>,
}

impl Term {
    /// One that has not begun.
    pub(super) fn new(api: Connection, name: &str, identity: String) -> Self {
        Self(Arc::new(Shared { api, name: name.into(), identity, ends: Mutex::new(None) }))
    }

    /// Makes progress only while the Lease is held. A process that was frozen past its term wakes
    /// with many tasks ready to write, and any of them may run before the one that notices the loss.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| if self.is_held() { work.as_mut().poll(cx) } else { Poll::Pending }).await
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        // Boxed, or the task would have room for several copies of it.
        let (term, work) = (self.clone(), Box::pin(work));
        tokio::spawn(async move { term.guard(work).await })
    }

    /// Asks the API server whether the Lease is still ours.
    pub async fn confirm(&self) -> Result<bool, Error> {
        let record = self.read().await?.and_then(|lease| lease.spec);
        Ok(record.as_ref().and_then(holder) == Some(self.identity()))
    }

    fn is_held(&self) -> bool {
        self.ends().is_some_and(|ends| Instant::now() < ends)
    }

    pub(super) fn ends(&self) -> Option<Instant> {
        *lock(&self.0.ends)
    }

    pub(super) fn end_at(&self, time: Instant) {
        if self.ends().is_none() || self.is_held() {
            *lock(&self.0.ends) = Some(time);
        }
    }

    pub(super) fn identity(&self) -> &str {
        &self.0.identity
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn leases(&self) -> Request {
        Request::new(Lease::url_path(&(), Some(self.0.api.client.default_namespace())))
    }

    pub(super) async fn read(&self) -> Result<Option<Lease>, Error> {
        api::get(&self.0.api, self.leases(), self.name()).await
    }
}
