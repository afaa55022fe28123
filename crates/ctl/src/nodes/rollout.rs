//! How far each of azcni's DaemonSets has rolled out, and which nodes hold it up, and why.
//!
//! An installer that refuses an update keeps running and stays unready, and says why only in its log.
//! So the last line of that log is fetched, for a few nodes: a bad setting is the same on all.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use jiff::Timestamp;
use kube::api::LogParams;
use serde::Serialize;
use serde_json::Value;

use super::row::{Row, node_of};
use crate::kubernetes::{
    api::{self, Api, items, text, within},
    installation::Installation,
    pod,
};

/// A pod that has been unready for this many seconds is stuck, whatever it waits for.
const STUCK_AFTER: i64 = 5 * 60;
/// The pods of one DaemonSet whose logs and events are fetched.
const MAX_EXAMINED: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub namespace: String,
    pub name: String,
    pub image: String,
    pub state: State,
    pub desired: u64,
    pub updated: u64,
    pub available: u64,
    pub held_up_by: Vec<Holder>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Complete,
    Progressing,
    Stuck,
}

#[derive(Serialize)]
pub struct Holder {
    /// Both are unset where Kubernetes cannot even create a pod.
    pub node: Option<String>,
    pub pod: Option<String>,
    /// For how long the pod has been unready.
    pub seconds: Option<i64>,
    pub why: String,
    pub stuck: bool,
}

/// Why a pod is not ready, and whether waiting is of no use.
type Cause = (String, bool);

impl Rollout {
    /// `unready` are such pods of all our DaemonSets.
    pub async fn examine(
        api: &Api,
        of: Installation,
        unready: &[Value],
        rows: &BTreeMap<String, Row>,
    ) -> Self {
        let figure = |at| of.daemon_set.pointer(at).and_then(Value::as_u64).unwrap_or(0);
        let desired = figure("/status/desiredNumberScheduled");
        let updated = figure("/status/updatedNumberScheduled");
        let available = figure("/status/numberAvailable");
        let is_seen = figure("/status/observedGeneration") >= figure("/metadata/generation");
        let uid = text(&of.daemon_set, "/metadata/uid");
        let is_own = |pod: &&Value| {
            items(pod, "/metadata/ownerReferences").any(|it| text(it, "/uid") == uid)
        };
        let mut pods: Vec<_> = unready.iter().filter(is_own).collect();
        pods.sort_by_key(|pod| (unready_since(pod), node_of(pod)));
        let mut holders = Vec::new();
        for (place, pod) in pods.into_iter().enumerate() {
            let api = (place < MAX_EXAMINED).then_some(api);
            holders.push(Holder::examine(api, pod, rows.get(node_of(pod))));
        }
        let mut held_up_by = join_all(holders).await;
        if figure("/status/currentNumberScheduled") < desired {
            held_up_by.extend(failure_to_create(api, &of).await);
        }
        let state = match held_up_by.as_slice() {
            [] if is_seen && updated.min(available) >= desired => State::Complete,
            holders if holders.iter().any(|it| it.stuck) => State::Stuck,
            _ => State::Progressing,
        };
        let (image, Installation { namespace, name, .. }) = (of.image().name, of);
        Self { namespace, name, image, state, desired, updated, available, held_up_by }
    }
}

impl Holder {
    /// Without `api`, it goes by the pod's status alone.
    async fn examine(api: Option<&Api>, pod: &Value, row: Option<&Row>) -> Self {
        let seconds = unready_since(pod).map(|it| (Timestamp::now().as_second() - it).max(0));
        let (why, is_final) = match (by_status(pod, row), api) {
            (Some(cause), _) => cause,
            (None, Some(api)) if pod::is_running(pod) => by_log(api, pod, row).await,
            (None, Some(api)) => {
                (pod::why_not_running(api, pod).await.to_string(), pod::is_stuck(pod))
            }
            (None, None) => ("its pod is not ready".into(), pod::is_stuck(pod)),
        };
        Self {
            node: Some(node_of(pod).into()),
            pod: Some(text(pod, "/metadata/name").into()),
            seconds,
            why,
            stuck: is_final || seconds.is_some_and(|it| it >= STUCK_AFTER),
        }
    }
}

/// In Unix seconds.
fn unready_since(pod: &Value) -> Option<i64> {
    let unready = api::condition(pod, "Ready").filter(|it| text(it, "/status") != "True");
    let times = [
        unready.map_or("", |it| text(it, "/lastTransitionTime")),
        text(pod, "/metadata/deletionTimestamp"),
        text(pod, "/metadata/creationTimestamp"),
    ];
    times.iter().find_map(|time| time.parse().ok()).map(Timestamp::as_second)
}

fn by_status(pod: &Value, row: Option<&Row>) -> Option<Cause> {
    if row.is_some_and(|row| row.is_silent) {
        return Some((
            "its kubelet is not heard from; start the node, or delete its Node".into(),
            true,
        ));
    }
    if !text(pod, "/metadata/deletionTimestamp").is_empty() {
        return Some(("its old pod is still ending".into(), false));
    }
    let mut all =
        items(pod, "/status/initContainerStatuses").chain(items(pod, "/status/containerStatuses"));
    all.find_map(|status| {
        let is_looping = text(status, "/state/waiting/reason") == "CrashLoopBackOff";
        let exit = if is_looping { "/lastState/terminated" } else { "/state/terminated" };
        let exit = status.pointer(exit).filter(|it| it.get("exitCode") != Some(&0.into()))?;
        let (name, (_, said)) = (text(status, "/name"), last_entry(text(exit, "/message")));
        let said = if said.is_empty() { text(exit, "/reason") } else { said };
        Some((format!("its container {name} exits: {said}"), true))
    })
}

async fn by_log(api: &Api, pod: &Value, row: Option<&Row>) -> Cause {
    let statuses = items(pod, "/status/containerStatuses");
    let unready = statuses.filter(|it| it.get("ready") != Some(&true.into()));
    let Some(name) = unready.map(|it| text(it, "/name")).max_by_key(|name| *name == "install")
    else {
        return ("its pod is not ready".into(), false);
    };
    let options = LogParams { container: Some(name.into()), tail_lines: Some(1), ..<_>::default() };
    let log =
        api.log(text(pod, "/metadata/namespace"), text(pod, "/metadata/name"), &options).await;
    let lead = format!("its container {name} is not ready");
    // The installer of a new node waits for the agent's first claim.
    let obstacle = row.filter(|row| row.held == Some(0)).and_then(|row| row.obstacle.as_ref());
    match (log.as_deref().map(last_entry), obstacle) {
        (Ok(("ERROR", said)), _) => (format!("{lead}: {said}"), true),
        (_, Some(it)) => (format!("it has no address, because of {}", it.reason), true),
        (Ok((_, "")), None) => (lead, false),
        (Ok((_, said)), None) => (format!("{lead}: {said}"), false),
        (Err(error), None) => (format!("{lead}; {error}"), false),
    }
}

/// The level and the message of the last line of one of our logs. A line starts with its time.
pub fn last_entry(log: &str) -> (&str, &str) {
    let line = log.trim().lines().last().unwrap_or_default();
    let dated = line.split_once(' ').filter(|(time, _)| time.parse::<Timestamp>().is_ok());
    dated.and_then(|(_, rest)| rest.trim_start().split_once(' ')).unwrap_or(("", line))
}

/// As when admission refuses the pod, or its service account is missing.
async fn failure_to_create(api: &Api, of: &Installation) -> Option<Holder> {
    let uid = text(&of.daemon_set, "/metadata/uid");
    let failures = api::paged(&format!("involvedObject.uid={uid},reason=FailedCreate"));
    let read = |event: &Value| ["/lastTimestamp", "/message"].map(|at| text(event, at).to_owned());
    let events = api.list(within(&of.namespace, "events"), failures, read).await.ok()?;
    let [_, message] = events.into_iter().max()?;
    let why = format!("Kubernetes cannot create a pod: {message}");
    Some(Holder { node: None, pod: None, seconds: None, why, stuck: true })
}
