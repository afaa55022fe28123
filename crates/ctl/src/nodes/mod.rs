//! `azcnictl nodes`: every node's version, pool and obstacle, and the state of the rollout.
//!
//! It all comes from lists that the API server holds anyway. [`row`] makes a node's line, and
//! [`published`] reads the agent's part of it, for `subnets` and `retry` too.

mod overview;
pub mod published;
pub mod rollout;
mod row;

use std::{collections::BTreeMap, time::Duration};

use azcni_k8s::HttpsProxy;
use azcni_scaler::Reason;
use futures_util::{
    FutureExt,
    future::{join_all, try_join4},
};
use itertools::Itertools;
use serde_json::Value;

use self::{
    overview::Overview,
    published::Obstacle,
    rollout::Rollout,
    row::{Failures, Pod, Row},
};
use crate::{
    flags::Flags,
    job::spawn,
    kubernetes::{
        self,
        api::{self, Api, UNFINISHED, text},
        controller::{AZURE_NODES, Controller},
        installation::Installation,
    },
};

const TIMEOUT: Duration = Duration::from_secs(8);

pub fn run(flags: &Flags) -> Result<(String, bool), String> {
    Ok((flags.render(&with_cluster(flags, fetch)?), true))
}

/// Connects as kubectl would, and waits for the work. The login and each page have their own timeouts.
pub fn with_cluster<T: Send + 'static, F: Future<Output = Result<T, String>> + Send>(
    flags: &Flags,
    work: impl FnOnce(Api) -> F + Send + 'static,
) -> Result<T, String> {
    let api = Api::connect(HttpsProxy::Obey, kubernetes::login_timeout(flags), TIMEOUT);
    spawn(Duration::MAX, async { work(api.await?).await }).finish()?
}

async fn fetch(api: Api) -> Result<Overview, String> {
    let failure = |event: &Value| {
        let [uid, at, message] = ["/involvedObject/uid", "/lastTimestamp", "/message"]
            .map(|pointer| text(event, pointer).to_owned());
        (uid, (at, message))
    };
    let (rows, mut pods, failures, installations) = try_join4(
        api.list("nodes", api::paged(""), Row::read),
        api.list("pods", api::paged(UNFINISHED), Pod::read),
        // The table is worth having without these two.
        api.list("events", api::paged("reason=FailedCreatePodSandBox"), failure).map(Ok),
        Installation::all(&api, None).map(Ok),
    )
    .await?;
    let controllers = Controller::all(&api, installations.as_deref().unwrap_or_default()).await;
    let unknown = [
        controllers.as_ref().err().map(|why| format!("the controller may be down: {why}")),
        failures.as_ref().err().map(|why| format!("a waiting pod's reason may be missing: {why}")),
        installations.as_ref().err().map(|why| format!("a stuck rollout would not show: {why}")),
    ];
    let failures: Failures = failures.into_iter().flatten().sorted().collect();
    let unready: Vec<_> = pods.iter_mut().filter_map(|pod| pod.unready.take()).collect();
    let mut rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.name.clone(), row)).collect();
    let controllers = controllers.unwrap_or_default();
    if !controllers.is_empty() || rows.values().any(|row| row.controller) {
        let reports = api.list(AZURE_NODES, api::paged(""), unheard).await.unwrap_or_default();
        for (name, obstacle) in reports.into_iter().flatten() {
            rows.entry(name).and_modify(|row| row.obstacle = Some(obstacle));
        }
    }
    for pod in pods {
        if let Some(row) = rows.get_mut(&pod.node) {
            row.add(pod, &failures);
        }
    }
    let mut rollouts = Vec::new();
    for installation in installations.unwrap_or_default() {
        rollouts.push(Rollout::examine(&api, installation, &unready, &rows));
    }
    let rollouts = join_all(rollouts).await;
    Ok(Overview::new(
        rows.into_values().collect(),
        rollouts,
        controllers,
        unknown.into_iter().flatten().collect(),
    ))
}

/// The one obstacle that cannot reach the Node, since the controller would have to put it there.
fn unheard(azure_node: &Value) -> Option<(String, Obstacle)> {
    let [name, reason, message] = ["/metadata/name", "/spec/report/reason", "/spec/report/message"]
        .map(|pointer| text(azure_node, pointer).to_owned());
    (reason == Reason::ControllerUnavailable.as_str())
        .then_some((name, Obstacle { reason, message }))
}
