//! The product's byte locks, seen from outside, and the means to stop a process while it has one.

use std::fs::{self, File};

use azcni_lab::{Host, Node, eventually};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const DATA_PATH: &str = "the node's data path";

/// A program that is run under this stops itself at each netlink message. It keeps its process id.
pub const STEPPING: &str =
    "strace -D -o /run/lab/steps -e trace=sendto -e inject=sendto:signal=STOP";

/// A program that is run under this stops itself when it first sleeps.
pub const STOPS_AT_SLEEP: &str =
    "strace -D -o /run/lab/steps -e trace=/nanosleep -e inject=/nanosleep:signal=STOP:when=1";

fn byte(subject: &str) -> libc::flock {
    let [a, b, c, d, e, f, g, ..] = sha1_smol::Sha1::from(subject).digest().bytes();
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: i64::from_be_bytes([0, a, b, c, d, e, f, g]),
        l_len: 1,
        l_pid: 0,
    }
}

fn open(node: &Node) -> File {
    node.enter(|| File::options().write(true).open("/run/azcni/work.lock")).unwrap()
}

/// Until the file is dropped.
pub fn hold(node: &Node, subject: &str) -> File {
    let file = open(node);
    fcntl(&file, FcntlArg::F_OFD_SETLKW(&byte(subject))).unwrap();
    file
}

pub fn is_held(node: &Node, subject: &str) -> bool {
    let mut probe = byte(subject);
    fcntl(open(node), FcntlArg::F_OFD_GETLK(&mut probe)).unwrap();
    probe.l_type != libc::F_UNLCK as libc::c_short
}

fn status(pid: u32, field: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn stop(pid: u32) {
    signal(pid, Signal::SIGSTOP);
    eventually("it had stopped", || status(pid, "State:").starts_with('T'));
}

/// Lets a process under [`STEPPING`] or [`STOPS_AT_SLEEP`] run until `is_time`, and leaves it stopped there, untraced.
#[track_caller]
pub fn stop_when(node: &Node, pid: u32, is_time: impl Fn() -> bool) {
    let trace = || node.enter(|| fs::read_to_string("/run/lab/steps")).unwrap_or_default();
    for step in 1.. {
        eventually("it had made a step", || trace().matches("stopped by").count() >= step);
        if is_time() {
            break;
        }
        signal(pid, Signal::SIGCONT);
    }
    signal(status(pid, "TracerPid:").parse().unwrap(), Signal::SIGKILL);
    stop(pid);
    node.run("rm /run/lab/steps");
}
