//! What the leader knows of the cluster: its Nodes, their pods and their `AzureNode`s. Each change
//! wakes the reconcilers of the node that it concerns.

mod object;
mod pods;
mod watch;

use std::sync::{Arc, Mutex, MutexGuard};

use azcni_io::lock;
use azcni_k8s::{ANNOTATION_PREFIX, Connection, Node, Pod, PoolSize, RETRY_ANNOTATION};
use futures_util::{Stream, stream};
use kube::{
    Resource,
    runtime::{
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher::{Config, Event},
    },
};
use tokio::sync::{Notify, SetOnce, mpsc};

use self::pods::Changed;
pub use self::{object::Object, pods::Pods};
use crate::lease::Term;

/// The server need not send a pod that has no node, or that has ended.
const LIVE_PODS: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub struct Cache {
    pub nodes: Store<Node>,
    pub objects: Store<Object>,
    pods: Mutex<Pods>,
    has_pods: SetOnce<()>,
    /// Signalled when an `AzureNode` may have lost its Node.
    pub orphaned: Notify,
    /// One for each reconciler. They drop repeats as fast as these fill.
    subscribers: Mutex<Vec<mpsc::UnboundedSender<ObjectRef<Node>>>>,
}

impl Cache {
    pub fn start(api: &Connection, term: &Term, node_selector: Option<String>) -> Arc<Self> {
        let ((nodes, mut node_writer), (objects, mut object_writer)) =
            (reflector::store(), reflector::store());
        let (pods, has_pods, orphaned, subscribers) = Default::default();
        let cache = Arc::new(Self { nodes, objects, pods, has_pods, orphaned, subscribers });

        let (this, config) =
            (cache.clone(), Config { label_selector: node_selector, ..<_>::default() });
        term.spawn(watch::run(api.clone(), config, move |event: Event<Node>| {
            this.reflect(&mut node_writer, &event.modify(drop_foreign_annotations));
        }));
        let this = cache.clone();
        term.spawn(watch::run(api.clone(), Config::default(), move |event: Event<Object>| {
            this.reflect(&mut object_writer, &event);
        }));
        let (this, config) = (cache.clone(), Config::default().fields(LIVE_PODS));
        term.spawn(watch::run(api.clone(), config, move |event| this.on_pod(event)));
        cache
    }

    /// Until then, an object's absence means nothing.
    pub async fn wait_until_complete(&self) {
        // The writers live as long as the process.
        let _ = self.nodes.wait_until_ready().await;
        let _ = self.objects.wait_until_ready().await;
        self.has_pods.wait().await;
    }

    /// Every Node now, and from then on each that is woken.
    pub fn subscribe(&self) -> impl Stream<Item = ObjectRef<Node>> + use<> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        lock(&self.subscribers).push(sender);
        self.wake_all();
        stream::poll_fn(move |cx| receiver.poll_recv(cx))
    }

    pub fn wake(&self, node: &str) {
        for subscriber in lock(&self.subscribers).iter() {
            let _ = subscriber.send(ObjectRef::new(node));
        }
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(&ObjectRef::new(name))
    }

    /// It may be left from an earlier Node of that name.
    pub fn object(&self, name: &str) -> Option<Arc<Object>> {
        self.objects.get(&ObjectRef::new(name))
    }

    pub fn pods(&self) -> MutexGuard<'_, Pods> {
        lock(&self.pods)
    }

    fn wake_all(&self) {
        self.nodes.state().iter().for_each(|node| self.wake(node.name()));
    }

    fn reflect<K: Resource<DynamicType = ()> + Clone>(
        &self,
        writer: &mut Writer<K>,
        event: &Event<K>,
    ) {
        writer.apply_watcher_event(event);
        match event {
            Event::Apply(it) | Event::Delete(it) => match it.meta().name.as_deref() {
                Some(name) if self.node(name).is_some() => self.wake(name),
                _ => self.orphaned.notify_one(),
            },
            Event::InitDone => {
                self.wake_all();
                self.orphaned.notify_one();
            }
            Event::Init | Event::InitApply(_) => {}
        }
    }

    fn on_pod(&self, event: Event<Pod>) {
        let changed = self.pods().update(event);
        match changed {
            Changed::None => {}
            Changed::One(node) => self.wake(&node),
            Changed::All => {
                let _ = self.has_pods.set(());
                self.wake_all();
            }
        }
    }
}

fn drop_foreign_annotations(node: &mut Node) {
    let is_ours = |key: &str| {
        key.starts_with(ANNOTATION_PREFIX)
            || [RETRY_ANNOTATION, PoolSize::ANNOTATION].contains(&key)
    };
    if let Some(annotations) = &mut node.metadata.annotations {
        annotations.retain(|key, _| is_ours(key));
    }
}
