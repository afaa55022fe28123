//! Runs a piece of work for each Node, on kube's controller.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use azcni_io::lock;
use azcni_k8s::Node;
use futures_util::{StreamExt, stream};
use kube::runtime::{
    Controller,
    controller::{Action, Config},
};

use crate::{cache::Object, leader::Leader, lease::Term};

/// For each reconciler. Neither waits for Azure, so this bounds only requests to the API server,
/// each of which takes a connection.
const CONCURRENCY: u16 = 16;

/// What is kept for one Node, from one reconciliation to the next.
pub trait Reconciler: Send + Sized + 'static {
    fn new(leader: &Leader, node: &Node, object: &Object) -> Self;

    /// Returns when to come back, if nothing changes before.
    fn reconcile(
        &mut self,
        leader: &Arc<Leader>,
        node: &Node,
        object: &Object,
    ) -> impl Future<Output = Option<Instant>> + Send;
}

/// Each Node's reconciler by its name, with the Node's UID. One that is running is not in here.
type Reconcilers<R> = Mutex<HashMap<String, (Option<String>, R)>>;

/// Calls `reconcile` for each Node that is woken, and never twice at once for one Node.
pub fn control<F>(leader: &Arc<Leader>, reconcile: impl Fn(Arc<Node>) -> F + Send + 'static)
where
    F: Future<Output = Option<Instant>> + Send + 'static,
{
    let run = move |node: Arc<Node>, term: Arc<Term>| {
        let span = tracing::error_span!("node", name = %node.name());
        let work = Box::pin(tracing::Instrument::instrument(reconcile(node), span));
        async move {
            let pause = term.guard(work).await.map(|at| at.duration_since(Instant::now()));
            Ok::<_, Infallible>(pause.map_or(Action::await_change(), Action::requeue))
        }
    };
    let controller = Controller::for_stream(stream::pending(), leader.cache.nodes.clone())
        .reconcile_on(leader.cache.subscribe())
        .with_config(Config::default().concurrency(CONCURRENCY))
        .run(run, |_, _, _| Action::requeue(Duration::MAX), Arc::new(leader.term.clone()));
    // Its only error is a Node that has gone since it was woken.
    leader.term.spawn(controller.for_each(|_| async {}));
}

/// Keeps an `R` for each Node that has its own `AzureNode`.
pub fn drive<R: Reconciler>(leader: &Arc<Leader>) -> Arc<Reconcilers<R>> {
    let reconcilers = Arc::new(Reconcilers::<R>::default());
    let shared = (leader.clone(), reconcilers.clone());
    control(leader, move |node| {
        let (leader, reconcilers) = shared.clone();
        async move {
            let object = leader.cache.object(node.name()).filter(|it| it.is_owned_by(&node))?;
            let uid = node.metadata.uid.clone();
            let known = lock(&reconcilers).remove(node.name()).filter(|it| it.0 == uid);
            let mut reconciler = known.map_or_else(|| R::new(&leader, &node, &object), |it| it.1);
            let next = reconciler.reconcile(&leader, &node, &object).await;
            lock(&reconcilers).insert(node.name().into(), (uid, reconciler));
            next
        }
    });
    reconcilers
}
