//! Keeps the Node's condition, annotation and taints true.

use std::time::Duration;

use azcni_k8s::{Connection, NodeStatus, NodeWriter, PendingEvent, Retry, Taints};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::node::NodeCache;
use crate::error::explain;

/// Between patches, so that a dispute with another controller stays slow.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// A new Node has several writers, so a patch of its taints may well name an old version.
const QUICK_RETRIES: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub async fn reconcile(
    api: Connection,
    taints: Taints,
    mut wanted: watch::Receiver<NodeStatus>,
    mut seen: watch::Receiver<NodeCache>,
    queue: mpsc::Sender<PendingEvent>,
) {
    let (mut retry, mut writer) = (Retry::new(MAX_PAUSE), NodeWriter::default());
    let mut conflicts = 0_u32;
    loop {
        let status = wanted.borrow_and_update().clone();
        let node = seen.borrow_and_update().node.clone();
        let mut errors = Vec::new();
        if let Some(node) = &node {
            let written = writer.write(&api, &taints, node, &status).await;
            if let Some(event) = written.event {
                let _ = queue.try_send(event);
            }
            errors = written.errors;
        }
        // A Node that has changed or gone is no fault, and the watch is about to say so.
        if let Some(error) = errors.iter().find(|error| !matches!(error.code(), Some(404 | 409))) {
            retry.warning.log(format!("cannot update the Node: {}", explain(error)));
        }
        let is_conflict = errors.iter().any(|error| error.code() == Some(409));
        conflicts = if is_conflict { conflicts.saturating_add(1) } else { 0 };
        if needs_pause(node.is_some(), conflicts) {
            pause(wanted.clone(), status.can_serve).await;
        }
        if !errors.is_empty() {
            // The pause was for the Node as it was. One that has been made again is served at once.
            let _ = timeout(retry.next_pause(), seen.changed()).await;
            continue;
        }
        retry.reset();
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            Ok(()) = seen.changed() => {}
            else => return,
        }
    }
}

/// Pods wait for the startup taint to go, so there is no pause until the Node is known, nor after
/// the first few `conflicts` in a row.
fn needs_pause(is_node_known: bool, conflicts: u32) -> bool {
    is_node_known && !(1..=QUICK_RETRIES).contains(&conflicts)
}

/// It ends early when the pool gets its first address, for the same reason.
async fn pause(mut wanted: watch::Receiver<NodeStatus>, could_serve: bool) {
    let _ = timeout(MIN_INTERVAL, wanted.wait_for(|status| status.can_serve && !could_serve)).await;
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Waker},
    };

    use super::*;

    #[test]
    fn there_is_no_pause_before_the_node_is_known_or_after_the_first_conflicts() {
        assert!(!needs_pause(false, 0));
        let pauses = [0, 1, 3, 4, u32::MAX].map(|conflicts| needs_pause(true, conflicts));
        assert_eq!(pauses, [true, false, false, true, true]);
    }

    #[tokio::test]
    async fn only_the_first_address_ends_the_pause_between_patches() {
        let context = &mut Context::from_waker(Waker::noop());
        for (could_serve, can_serve, ends) in
            [(false, true, true), (false, false, false), (true, true, false)]
        {
            let (sender, wanted) = watch::channel(NodeStatus::default());
            let mut pause = pin!(pause(wanted, could_serve));
            assert!(pause.as_mut().poll(context).is_pending());
            sender.send_replace(NodeStatus { can_serve, ..NodeStatus::default() });
            assert_eq!(pause.poll(context).is_ready(), ends);
        }
    }
}
