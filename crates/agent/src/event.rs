//! What wakes the main loop: an answer from Azure, or a change of the ledger or in Kubernetes.

use std::{
    io,
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use azcni_azure::SubnetUsage;
use azcni_ipam::{BootTime, Nic};
use azcni_ledger::Store;
use azcni_scaler::{Fault, Response, Right};

use crate::folder_watch;

/// A burst of ADDs wakes the reconciler, which needs their lock, no more often than this.
const MIN_INTERVAL: Duration = Duration::from_millis(50);

pub enum Event {
    /// The ledger, the Node, its pods or the AzureNode have changed. Drop the [`Waker`]'s token before looking, or a
    /// change in between would wake nobody.
    Changed(Arc<()>),
    /// With the time of the answer. Were it dated when a held-up loop gets to it, it would pass for
    /// proof that an address was missing all that while.
    Wireserver(Result<Vec<Nic>, String>, BootTime),
    Arm(Response),
    /// Whether the list of the identity's permissions has the right.
    RightCheck(Right, Result<bool, Fault>),
    /// Azure's count for the subnet of this id.
    SubnetUsage(String, Result<SubnetUsage, Fault>),
}

impl Event {
    /// Drops any other event, and with it a [`Waker`]'s token.
    pub fn into_response(self) -> Option<Response> {
        if let Self::Arm(response) = self { Some(response) } else { None }
    }
}

/// Sends [`Event::Changed`], unless its last one is still queued. So memory does not grow while the
/// main loop waits for a lock.
pub struct Waker {
    events: Sender<Event>,
    queued: Arc<()>,
}

impl Waker {
    pub fn new(events: &Sender<Event>) -> Self {
        Self { events: events.clone(), queued: Arc::default() }
    }

    pub fn wake(&self) {
        if Arc::strong_count(&self.queued) == 1 {
            let _ = self.events.send(Event::Changed(self.queued.clone()));
        }
    }
}

pub fn watch_ledger(events: &Sender<Event>) -> io::Result<()> {
    let waker = Waker::new(events);
    let watch = move || folder_watch::follow(Store::DIR.as_ref(), MIN_INTERVAL, || waker.wake());
    thread::Builder::new().spawn(watch).map(drop)
}
