//! SIGKILL and SIGSTOP at random moments. Each function tells whether it met a process still at work.
//!
//! `/proc` shows only the lab's own PID namespace, so nothing here can reach another process.

use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use azcni_lab::{Reply, Running};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const CLEAN_UP: &[u8] = b"azcni-clean-up\n";
/// A process stops only once the system call that it is in has returned.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// A stopped process and its children. They go on when this is dropped.
pub(super) struct Stopped(Vec<Pid>);

impl Stopped {
    /// Only a process that had not begun to exit can stop.
    pub fn new(id: u32) -> Option<Self> {
        let pid = Pid::from_raw(id.cast_signed());
        kill(pid, Signal::SIGSTOP).ok()?;
        let (mut stopped, began) = (Self(vec![pid]), Instant::now());
        loop {
            match state(pid)? {
                'T' => break,
                'Z' | 'X' => return None,
                _ if began.elapsed() > TIME_TO_STOP => return None,
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
        // Their parent cannot wait for them now, so their ids stay their own.
        stopped.0.extend(children(pid).into_iter().filter(|&it| kill(it, Signal::SIGSTOP).is_ok()));
        Some(stopped)
    }

    pub fn kill(mut self) {
        for pid in self.0.drain(..).rev() {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        for &pid in &self.0 {
            let _ = kill(pid, Signal::SIGCONT);
        }
    }
}

/// Kills one process, which has not been waited for. What it has detached lives on.
pub(super) fn kill_alone(running: &Running) {
    kill(Pid::from_raw(running.pid().cast_signed()), Signal::SIGKILL).unwrap();
}

pub(super) fn was_killed(reply: &Reply) -> bool {
    reply.status.signal() == Some(Signal::SIGKILL as i32)
}

/// Kills the newest detached clean-up. It is not our child, so there is no exit status to tell
/// whether it was still at work. It is stopped first instead.
pub(super) fn kill_clean_up() -> bool {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let Ok(_turn) = ONE_AT_A_TIME.try_lock() else { return false };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let is_clean_up =
        |id: &u32| fs::read(format!("/proc/{id}/comm")).is_ok_and(|it| it == CLEAN_UP);
    // One that has ended keeps its name until it is reaped.
    let is_alive = |id: &u32| state(Pid::from_raw(id.cast_signed())).is_some_and(|it| it != 'Z');
    let newest = ids.filter(is_clean_up).filter(is_alive).max();
    newest.and_then(Stopped::new).map(Stopped::kill).is_some()
}

fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

fn children(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let ids = lists.collect::<Vec<_>>().join(" ");
    ids.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw).collect()
}
