//! Stops calls and daemons for a while, with whatever locks they hold just then.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use azcni_lab::Agent;

use crate::report::Kind;
use crate::runtime::Worker;
use crate::signals::Stopped;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const SHORT_STOP: Duration = Duration::from_secs(1);
/// Longer than anyone waits for a lock. It can hold up a whole round, so it is rare.
const LONG_STOP: Duration = Duration::from_secs(11);
const LONG_STOP_RATE: f64 = 0.015;

impl Worker<'_> {
    /// Does `work` while the process is stopped. If that has ended already, it returns `None`.
    pub fn while_stopped<T>(
        &mut self,
        who: &str,
        pid: u32,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        let stopped = Stopped::new(pid)?;
        self.target.stopped.fetch_add(1, Ordering::SeqCst);
        self.chaos.report().stops.add(who);
        self.target.note(format!("STOP {who}, process {pid}"));
        let outcome = work(self);
        drop(stopped);
        self.target.stopped.fetch_sub(1, Ordering::SeqCst);
        self.target.note(format!("process {pid} goes on"));
        Some(outcome)
    }

    pub fn stop_for_a_while(&mut self, who: &str, pid: u32) {
        self.while_stopped(who, pid, |worker| {
            if worker.chance(LONG_STOP_RATE) {
                worker.fault("a stop outlasted the wait for a lock", who);
                thread::sleep(LONG_STOP);
            } else {
                worker.pause(SHORT_STOP);
            }
        });
    }

    pub fn pause(&mut self, longest: Duration) {
        let span = longest.mul_f64(self.random.f64());
        self.wait(span);
    }

    /// The end of the round cuts it short, since the node's other workers are idle from then on.
    pub fn wait(&self, span: Duration) {
        let began = Instant::now();
        while began.elapsed() < span && self.chaos.is_in_round(self.target) {
            thread::sleep(POLL_INTERVAL.min(span));
        }
    }

    pub fn stop_daemon(&mut self, who: &str, daemon: &Mutex<Option<Agent>>) {
        let Ok(daemon) = daemon.try_lock() else { return };
        if let Some(daemon) = daemon.as_ref() {
            self.stop_for_a_while(who, daemon.pid());
        }
    }

    /// The installer may rightly fail on a damaged node, but it may not crash.
    pub fn stop_installer(&mut self) {
        let running = self.target.start_installer(self.node);
        self.target.note("the installer begins");
        self.wait_part_of("installer");
        self.stop_for_a_while("installer", running.pid());
        let reply = running.finish();
        self.target.note(format!("the installer ended with {}", reply.status));
        if !matches!(reply.status.code(), Some(0 | 1)) {
            self.add_finding(Kind::Other, format!("the installer crashed\n{reply}"));
        }
    }
}
