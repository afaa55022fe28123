//! Logs each lease as one structured line, and exports the metrics of ADD.
//!
//! Both come from the ledger's `feed`, to which the plugin appends. Comparing one look at the ledger
//! with the next would miss a pod that came and went in between. The feed is followed on a thread of
//! its own, so that it neither waits for the main loop nor holds that up.

mod metrics;
mod waits;

use std::{
    io, thread,
    time::{Duration, UNIX_EPOCH},
};

use azcni_k8s::Warning;
use azcni_ledger::{
    feed::{Feed, Item},
    history::{Entry, Holder},
};
pub use metrics::AddMetrics;

use self::waits::Waits;
use crate::folder_watch;

/// A burst of ADDs is read in batches.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The last that RFC 3339 can write, in the year 9999.
const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

pub fn follow(metrics: AddMetrics) -> io::Result<()> {
    let work = move || {
        let (mut reader, mut waits) = (Feed::default().reader(), Waits::default());
        let mut warning = Warning::default();
        folder_watch::follow(Feed::default().dir(), MIN_INTERVAL, || {
            let outcome = reader.poll(|item| match item {
                Item::Lease(entry) => log(&entry),
                Item::Add(call) => metrics.count(&call, waits.note(&call)),
            });
            warning.set("cannot follow the leases in /run/azcni/feed: ", outcome.err());
        });
    };
    thread::Builder::new().name("leases".into()).spawn(work).map(drop)
}

/// The line has a time of its own, since the lease may be from before this agent started.
fn log(entry: &Entry) {
    let event: &str = entry.event.into();
    let at = UNIX_EPOCH + Duration::from_millis(entry.at.0).min(LATEST_TIME);
    let at = humantime::format_rfc3339_millis(at);
    let Some(Holder { pod, uid, network, container, ifname }) = &entry.holder else {
        return tracing::info!(%event, %at, "leases");
    };
    let (pod, uid) = (pod.as_deref(), uid.as_deref());
    for address in &entry.addresses {
        tracing::info!(%event, %address, pod, uid, network, container, ifname, %at, "lease");
    }
}
