//! Looks at each subnet once a second: tells nodes what a full one needs of them, and starts a count
//! that is due.

use std::sync::Arc;

use azcni_io::lock;
use azcni_ipam::BootTime;
use azcni_k8s::time_of;
use azcni_scaler::Notice;
use k8s_openapi::jiff::Timestamp;

use crate::{
    leader::Leader,
    subnets::{Subnet, explain},
};

/// Call it every `REVIEW_INTERVAL`.
pub fn tick(leader: &Arc<Leader>) {
    let now = leader.now();
    lock(&leader.subnets).0.retain(|key, subnet| {
        subnet.drop_absent(leader);
        if subnet.nodes.is_empty() {
            leader.metrics.forget_subnet(&subnet.id);
            return false;
        }
        subnet.review(leader, now);
        if subnet.counter.start(now) {
            leader.term.spawn(count(leader.clone(), key.clone(), subnet.id.clone()));
        }
        true
    });
}

async fn count(leader: Arc<Leader>, key: String, id: String) {
    let usage = leader.azure.subnet_usage(&id).await;
    let mut subnets = lock(&leader.subnets);
    let Some(subnet) = subnets.0.get_mut(&key) else { return };
    let second = Timestamp::now().as_second();
    if let Ok(usage) = usage {
        leader.metrics.show_count(&subnet.id, usage, second);
    }
    let free = usage.map(|it| it.free).map_err(|fault| explain(&id, fault));
    let (time, next) =
        (time_of(second.unsigned_abs()), leader.now() + leader.flags.resync_interval);
    if let Some(failure) = subnet.counter.on_count(free, time, next) {
        tracing::info!("cannot count the addresses of {id}, which holds up no claim: {failure}");
    }
    subnet.wake_carrier(&leader);
}

impl Subnet {
    fn drop_absent(&mut self, leader: &Leader) {
        for node in self.nodes.extract_if(.., |node| leader.cache.node(node).is_none()) {
            self.view.forget(&node);
        }
        let reports = |node: &str| leader.cache.object(node).is_some_and(|it| it.report.is_some());
        let carrier = &mut self.counter.carrier;
        if carrier.take_if(|node| !self.nodes.contains(node) || !reports(node)).is_some() {
            self.wake_carrier(leader);
        }
    }

    /// With no carrier, the first node to be reconciled becomes it.
    fn wake_carrier(&self, leader: &Leader) {
        match &self.counter.carrier {
            Some(node) => leader.cache.wake(node),
            None => self.nodes.iter().for_each(|node| leader.cache.wake(node)),
        }
    }

    fn review(&mut self, leader: &Leader, now: BootTime) {
        let (id, is_dry) = (&self.id, self.view.is_dry(now));
        match (std::mem::replace(&mut self.is_dry, is_dry), is_dry) {
            (false, true) => tracing::warn!("{id} is full, so claims take turns; enlarge it"),
            (true, false) => tracing::info!("claims in {id} no longer take turns"),
            _ => {}
        }
        leader.metrics.show_dry(id, is_dry);
        for (node, notice) in self.view.review(now) {
            match notice {
                Notice::Retry => leader.retry(&node),
                Notice::GiveBack(_) => leader.cache.wake(&node),
            }
        }
    }
}
