//! Follows the API server's objects, and notes when each change was heard of. Polling with kubectl
//! would cost more CPU than what a benchmark is timing.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use azcni_lab::json::text;
use serde_json::Value;

use crate::cluster::Cluster;

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Watch {
    path: String,
    kubectl: Child,
    changes: Receiver<(Instant, String)>,
    /// Each state that an object has been in, oldest first.
    history: Vec<(Instant, Value)>,
}

impl Cluster {
    /// Watches the collection at this path. What happens in the next second may be dated late.
    pub fn watch(&self, path: &str) -> Watch {
        self.watch_after(path, Vec::new())
    }

    fn watch_after(&self, path: &str, history: Vec<(Instant, Value)>) -> Watch {
        let version = history.last().map_or("", |(_, it)| text(&it["metadata"]["resourceVersion"]));
        let command = format!("kubectl get --raw={path}?watch=true&resourceVersion={version}");
        let mut kubectl = self.control_plane.spawn(&command);
        let lines = BufReader::new(kubectl.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (sender, changes) = mpsc::channel();
        thread::spawn(move || {
            lines.map(|line| (Instant::now(), line)).try_for_each(|it| sender.send(it))
        });
        Watch { path: path.into(), kubectl, changes, history }
    }
}

impl Watch {
    /// When `condition` first held. It is shown each state since the watch began, in order.
    #[track_caller]
    pub fn when(
        &mut self,
        cluster: &Cluster,
        what: &str,
        mut condition: impl FnMut(&Value) -> bool,
    ) -> Instant {
        let (deadline, mut next) = (Instant::now() + TIMEOUT, 0);
        loop {
            if next == self.history.len() {
                let left = deadline.saturating_duration_since(Instant::now());
                let (at, line) = match self.changes.recv_timeout(left) {
                    Ok(change) => change,
                    // The API server drops a watcher that falls behind, as one does in a burst.
                    Err(RecvTimeoutError::Disconnected) if !left.is_zero() => {
                        *self = cluster.watch_after(&self.path, self.history.clone());
                        continue;
                    }
                    Err(_) => panic!("waited in vain until {what}"),
                };
                let mut change: Value = serde_json::from_str(&line).unwrap();
                self.history.push((at, change["object"].take()));
            }
            let (at, object) = &self.history[next];
            if condition(object) {
                return *at;
            }
            next += 1;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.kubectl.kill().and_then(|()| self.kubectl.wait());
    }
}
