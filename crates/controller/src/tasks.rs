//! Starts all that only the leader does.

use std::sync::Arc;

use azcni_io::lock;
use azcni_scaler::REVIEW_INTERVAL;
use tokio::time::sleep;

use crate::{
    leader::Leader, ownership, reconciler::drive, relay::Relay, serve::Server, subnet_review,
};

pub fn start(leader: Leader) {
    leader.metrics.set_readiness(Err("the leader has not listed the cluster yet; see its log"));
    leader.term.clone().spawn(run(Arc::new(leader)));
}

async fn run(leader: Arc<Leader>) {
    leader.cache.wait_until_complete().await;
    leader.metrics.set_readiness(Ok(()));
    tracing::info!("serving {} nodes", leader.cache.nodes.len());
    // The last leader knew which right these nodes wait for. Their next try tells this one.
    leader.retry_refused();
    ownership::start(&leader);
    let (servers, relays) = (drive::<Server>(&leader), drive::<Relay>(&leader));
    loop {
        sleep(REVIEW_INTERVAL).await;
        let exists = |name: &str| leader.cache.node(name).is_some();
        lock(&servers).retain(|name, _| exists(name));
        lock(&relays).retain(|name, _| exists(name));
        lock(&leader.retries).retain(|name| exists(name));
        if leader.azure.reload() {
            leader.retry_refused();
        }
        subnet_review::tick(&leader);
        look_for_rights(&leader);
        leader.show_metrics();
    }
}

fn look_for_rights(leader: &Arc<Leader>) {
    for (key, right) in
        lock(&leader.rights).start_looks(leader.now(), |it| leader.cache.node(it).is_some())
    {
        let this = leader.clone();
        leader.term.spawn(async move {
            let answer = this.azure.has_right(&right).await;
            let probes = lock(&this.rights).on_look(&key, answer.as_ref().copied(), this.now());
            probes.iter().for_each(|node| this.retry(node));
        });
    }
}
