//! Shows an agent's report on its Node, with the code that a direct agent uses for that.
//!
//! A Node whose `AzureNode` has no report is left alone, since a direct agent may be writing it.

pub mod clean;
mod events;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use azcni_io::lock;
use azcni_k8s::{Error, Node, NodeStatus, NodeWriter, PoolReport, PoolSize, Retry};

pub use self::clean::MAX_WORD;
use self::events::Events;
use crate::{allowance::Allowance, api, cache::Object, leader::Leader, reconciler::Reconciler};

/// A change of the report takes one token, and so does the change of the Node that follows.
const ALLOWANCE: Allowance = Allowance::new(16, Duration::from_secs(1));
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct Relay {
    writer: NodeWriter,
    /// What was last shown, and on which version of the Node.
    shown: Option<(NodeStatus, Option<String>)>,
    events: Events,
    allowance: Allowance,
    retry: Retry,
    paused_until: Instant,
}

impl Reconciler for Relay {
    fn new(_: &Leader, _: &Node, _: &Object) -> Self {
        Self {
            writer: NodeWriter::default(),
            shown: None,
            events: Events::new(),
            allowance: ALLOWANCE,
            retry: Retry::new(MAX_PAUSE),
            paused_until: Instant::now(),
        }
    }

    async fn reconcile(
        &mut self,
        leader: &Arc<Leader>,
        node: &Node,
        object: &Object,
    ) -> Option<Instant> {
        let Some(report) = &object.report else {
            // The writer remembers its last annotation, which a direct agent is about to replace.
            (self.writer, self.shown) = Default::default();
            return None;
        };
        let now = Instant::now();
        let resume = self.paused_until.max(now + self.allowance.wait(now));
        if now < resume {
            return Some(resume);
        }
        let mut status = clean::status(report);
        add_counts(leader, node, object, &mut status.pool);
        self.events.take_up(leader, node, report);
        let shown = self.show(leader, node, status).await;
        let sent = self.events.send(leader, node).await;
        match shown.and(sent) {
            Ok(next) => {
                self.retry.reset();
                next
            }
            Err(error) if api::is_outdated(&error) => Some(now + MAX_PAUSE),
            Err(error) => {
                self.retry.warning.log(format!("cannot update the Node: {}", api::explain(&error)));
                self.paused_until = Instant::now() + self.retry.next_pause();
                Some(self.paused_until)
            }
        }
    }
}

impl Relay {
    async fn show(
        &mut self,
        leader: &Leader,
        node: &Node,
        status: NodeStatus,
    ) -> Result<(), Error> {
        let wanted = (status, node.metadata.resource_version.clone());
        if self.shown.as_ref() == Some(&wanted) {
            return Ok(());
        }
        self.allowance.spend(Instant::now());
        let written = self.writer.write(&leader.api, &leader.flags.taints, node, &wanted.0).await;
        if let Some(event) = written.event {
            self.events.push(event);
        }
        self.shown = written.errors.is_empty().then_some(wanted);
        written.errors.into_iter().min_by_key(api::is_outdated).map_or(Ok(()), Err)
    }
}

/// Only for a subnet that Azure has shown the node to be in.
fn add_counts(leader: &Leader, node: &Node, object: &Object, pool: &mut PoolReport) {
    let annotation = node.annotation(PoolSize::ANNOTATION);
    let shown: Option<PoolReport> = annotation.and_then(|text| serde_json::from_str(text).ok());
    for report in &mut pool.subnets {
        let mut ids = object.status.vm.iter().flat_map(|vm| &vm.nics).map(|nic| &nic.subnet);
        let named = report.id.as_ref();
        let Some(id) = ids.find(|id| named.is_some_and(|it| it.eq_ignore_ascii_case(id))) else {
            continue;
        };
        let before = shown.iter().flat_map(|it| &it.subnets).find(|it| it.prefix == report.prefix);
        let count = before.and_then(|it| it.count.clone());
        lock(&leader.subnets).show(id, node.name(), report, count);
    }
}
