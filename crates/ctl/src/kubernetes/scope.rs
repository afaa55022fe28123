//! Temporary objects, which are removed however the command ends.
//!
//! [`run`] deletes them after success, after an error and after a signal. For a SIGKILL or a lost
//! connection, all of them are owned by a Job that starts no pod. The command keeps moving that
//! Job's deadline ahead. Once it stops, the Job expires, and Kubernetes deletes it with all that it
//! owns. Unlike a sweep by the next run, this needs no next run, and cannot hit one that is at work.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use kube::api::Patch;
use serde_json::{Value, json};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{self, Instant},
};

use super::{
    api::{self, Api, text, within},
    installation::Image,
    progress,
};
use crate::text::some_of;

/// Its value is the scope's name.
pub const LABEL: &str = "azcni.io/run";
const JOBS: &str = "batch/v1/jobs";
/// How long the objects outlive a command that was killed.
const EXPIRY: Duration = Duration::from_secs(120);
const RENEWAL: Duration = Duration::from_secs(20);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);

pub struct Scope {
    api: Api,
    pub namespace: String,
    /// Such as `azcni-check-3fa07c`. Begin the objects' names with it.
    pub name: String,
    /// Such as `azcni-check`.
    application: String,
    owner_uid: String,
    /// The kinds of which an object may have been made.
    resources: Mutex<BTreeSet<&'static str>>,
}

/// Runs `work` with a new scope, and then removes what it made there. A signal cuts `work` short,
/// and gives an error. `command` is azcnictl's subcommand. `image` is never pulled for the scope's
/// own sake, but an admission policy may allow only some registries.
pub async fn run<T>(
    api: &Api,
    namespace: &str,
    command: &str,
    image: &Image,
    work: impl AsyncFnOnce(&Scope) -> Result<T, String>,
) -> Result<T, String> {
    let mut signals = Signals::catch()?;
    let scope = Scope::open(api, namespace, command, image).await?;
    let outcome = tokio::select! {
        biased;
        () = signals.next() => Err("interrupted".into()),
        outcome = work(&scope) => outcome,
        error = scope.renew() => Err(error),
    };
    progress::say(format!("Removing {} from namespace {namespace}", scope.name));
    let removed = tokio::select! {
        () = signals.next() => Err("interrupted".into()),
        removed = scope.remove() => removed,
    };
    if let Err(error) = removed {
        progress::say(format!(
            "The removal is not finished: {error}. Kubernetes will finish it; \
             see kubectl -n {namespace} get all -l {}",
            scope.selector()
        ));
    }
    outcome
}

impl Scope {
    async fn open(
        api: &Api,
        namespace: &str,
        command: &str,
        image: &Image,
    ) -> Result<Self, String> {
        let application = format!("azcni-{command}");
        let suffix = format!("{:06x}", fastrand::u32(..1 << 24));
        let mut scope = Self {
            api: api.clone(),
            namespace: namespace.into(),
            name: format!("{application}-{suffix}"),
            application,
            owner_uid: String::new(),
            resources: Mutex::default(),
        };
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": scope.name, "labels": scope.labels()},
            "spec": {
                "parallelism": 0,
                "activeDeadlineSeconds": EXPIRY.as_secs(),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": confined_pod(image, &["azcnictl", "--version"])},
            },
        });
        let job = api.create(within(namespace, JOBS), &job).await?;
        scope.owner_uid = text(&job, "/metadata/uid").into();
        Ok(scope)
    }

    /// Selects the scope's objects.
    pub fn selector(&self) -> String {
        format!("{LABEL}={}", self.name)
    }

    fn labels(&self) -> Value {
        json!({LABEL: self.name, "app.kubernetes.io/name": self.application})
    }

    /// Makes an object in the scope's namespace, with the scope's labels added to its own.
    pub async fn create(&self, resource: &'static str, mut object: Value) -> Result<Value, String> {
        // Noted first, since a request that is cut short may still take effect.
        azcni_io::lock(&self.resources).insert(resource);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.owner_uid});
        let metadata = json!({"labels": self.labels(), "ownerReferences": [owner]});
        merge(&mut object, json!({"metadata": metadata}));
        self.api.create(within(&self.namespace, resource), &object).await
    }

    /// Returns the scope's pods once `is_done` holds for each, or as they are after `timeout`.
    pub async fn wait_for_pods(
        &self,
        timeout: Duration,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, String> {
        let (began, mut told) = (Instant::now(), Instant::now());
        loop {
            let ours = api::paged("").labels(&self.selector());
            let pods = self.api.list(within(&self.namespace, "pods"), ours, Value::clone).await?;
            let late: Vec<_> = pods.iter().filter(|pod| !is_done(pod)).collect();
            if late.is_empty() || began.elapsed() >= timeout {
                return Ok(pods);
            }
            if told.elapsed() >= Duration::from_secs(10) {
                told = Instant::now();
                let nodes: BTreeSet<_> =
                    late.iter().map(|pod| text(pod, "/spec/nodeName")).collect();
                progress::say(format!("Still waiting for pods on {}", some_of(nodes)));
            }
            // A long list is asked for less often.
            time::sleep(POLL * (1 + u32::try_from(pods.len() / 100).unwrap_or(0))).await;
        }
    }

    /// Returns only if the Job has gone. One renewal that fails does no harm.
    async fn renew(&self) -> String {
        let began = Instant::now();
        loop {
            time::sleep(RENEWAL).await;
            let seconds = (began.elapsed() + EXPIRY).as_secs();
            let patch = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": seconds}}));
            if self.api.patch(within(&self.namespace, JOBS), &self.name, &patch).await == Ok(None) {
                return format!("the Job {} was deleted, and with it this run's pods", self.name);
            }
        }
    }

    /// Deleting the Job would do, but the garbage collector may take its time.
    async fn remove(&self) -> Result<(), String> {
        let resources = azcni_io::lock(&self.resources).clone();
        let mut outcome = Ok(());
        for resource in &resources {
            let from = within(&self.namespace, resource);
            outcome = outcome.and(self.api.delete_labelled(from, &self.selector()).await);
        }
        outcome.and(self.api.delete(within(&self.namespace, JOBS), &self.name).await)?;
        if resources.contains("pods") {
            let left = self.wait_for_pods(REMOVAL_TIMEOUT, |_| false).await?;
            if !left.is_empty() {
                let names = some_of(left.iter().map(|pod| text(pod, "/metadata/name")));
                return Err(format!("kubelet has not yet stopped {names}"));
            }
        }
        Ok(())
    }
}

/// The spec of a pod that runs `command` once, and that Pod Security's `restricted` level admits.
pub fn confined_pod(image: &Image, command: &[&str]) -> Value {
    json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": image.pull_secrets,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": "azcnictl",
            "image": image.name,
            "imagePullPolicy": image.pull_policy,
            "command": command,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        }],
    })
}

/// Adds the keys of `extra` to `base`, at any depth. Any value but an object replaces the old one.
pub fn merge(base: &mut Value, extra: Value) {
    match (base, extra) {
        (Value::Object(base), Value::Object(extra)) => {
            for (key, value) in extra {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, extra) => *base = extra,
    }
}

/// Ctrl-C, a `kill`, and a terminal that closes.
struct Signals([Signal; 3]);

impl Signals {
    fn catch() -> Result<Self, String> {
        let catch = |kind| signal(kind).map_err(|error| format!("cannot catch signals: {error}"));
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, terminate, hangup] = kinds.map(catch);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}
