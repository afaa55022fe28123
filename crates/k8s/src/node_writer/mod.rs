//! Shows a pool's state on its Node: the condition, the annotation, the taints and events.
//!
//! A direct agent does so for its own Node, and the controller for every Node whose agent reports to
//! it. Nothing here watches, queues or retries: the caller passes the Node from its own cache, and
//! keeps one [`NodeWriter`] and one [`Reminders`] for each Node.

mod condition;
mod events;
mod taints;

use azcni_scaler::Obstacle;

use self::condition::ConditionWriter;
pub use self::{
    events::{PendingEvent, Reminders, Warnings},
    taints::Taints,
};
use crate::{Connection, Error, Node, PoolReport};

/// The condition's reason while there is no obstacle.
pub const HEALTHY: &str = "Healthy";
/// In characters, for an event and for the Node's condition.
pub const MAX_MESSAGE: usize = 2000;
/// Every reason of a warning that an agent keeps on its Node.
pub const WARNING_REASONS: [&str; 4] =
    ["AddressLost", "BadAnnotation", "IdentityOpenToPods", "MaxPodsTooHigh"];
const NODES: &str = "/api/v1/nodes";

/// The message of a healthy pool, or the obstacle.
pub type Health = Result<String, Obstacle>;

/// What the Node should show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeStatus {
    /// Unset until the agent knows, as is `is_exhausted`.
    pub health: Option<Health>,
    /// A process that holds up the node's pods. It outranks `health`.
    pub stuck: Option<Obstacle>,
    pub pool: PoolReport,
    pub can_serve: bool,
    pub is_exhausted: Option<bool>,
}

#[derive(Default)]
pub struct NodeWriter {
    condition: ConditionWriter,
}

pub struct Written {
    /// For the caller to send. It is made once.
    pub event: Option<PendingEvent>,
    /// With 404 or 409 the cached Node was out of date, and the watch is about to say so.
    pub errors: Vec<Error>,
}

impl NodeStatus {
    /// The condition's reason and message.
    pub fn verdict(&self) -> Option<(&str, &str)> {
        let health = self.stuck.as_ref().map(Err).or(self.health.as_ref().map(Result::as_ref))?;
        Some(match health {
            Ok(message) => (HEALTHY, message),
            Err(obstacle) => (obstacle.reason.as_str(), &obstacle.message),
        })
    }

    /// No try at Azure would end the wait for a stuck process.
    pub fn shown_pool(&self) -> PoolReport {
        let mut pool = self.pool.clone();
        pool.next_try.take_if(|_| self.stuck.is_some());
        pool
    }
}

impl NodeWriter {
    /// Sends nothing if the Node shows all of it already, so call it whenever either changes.
    pub async fn write(
        &mut self,
        api: &Connection,
        taints: &Taints,
        node: &Node,
        status: &NodeStatus,
    ) -> Written {
        // First, since their patch names the Node's version, which the condition's patch would end.
        let tainted = taints::set(api, node, &taints.wanted(node.taints(), status)).await;
        let shown = self.condition.write(api, node, status).await;
        let event = shown.clone().ok().flatten();
        Written { event, errors: shown.err().into_iter().chain(tainted.err()).collect() }
    }
}
