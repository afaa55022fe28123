//! Follows the API server's objects, and notes when each change was heard of. Polling with kubectl
//! would cost more CPU than what a benchmark is timing.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::Cluster;

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Watch {
    kubectl: Child,
    changes: Receiver<(Instant, String)>,
    /// Each state that an object has been in, oldest first.
    history: Vec<(Instant, Value)>,
}

impl Cluster {
    /// Watches the collection at this path. What happens in the next second may be dated late.
    pub fn watch(&self, path: &str) -> Watch {
        let mut kubectl = self.control_plane.spawn(&format!("kubectl get --raw={path}?watch=true"));
        let lines = BufReader::new(kubectl.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (sender, changes) = mpsc::channel();
        thread::spawn(move || {
            lines.map(|line| (Instant::now(), line)).try_for_each(|it| sender.send(it))
        });
        Watch { kubectl, changes, history: Vec::new() }
    }
}

impl Watch {
    /// When `condition` first held. It is shown each state since the watch began, in order.
    #[track_caller]
    pub fn when(&mut self, what: &str, mut condition: impl FnMut(&Value) -> bool) -> Instant {
        let (deadline, mut next) = (Instant::now() + TIMEOUT, 0);
        loop {
            if next == self.history.len() {
                let left = deadline.saturating_duration_since(Instant::now());
                let Ok((at, line)) = self.changes.recv_timeout(left) else {
                    panic!("waited in vain until {what}");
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
