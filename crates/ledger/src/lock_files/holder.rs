//! Who holds a lock, and since when.
//!
//! The kernel names no holder of a byte lock, and shows a container none of the host's. So a holder
//! signs: it takes a second lock on the same file, on a byte whose offset spells out who it is. Like
//! the lock, a signature needs no room on the disk and ends with its process. It serves messages and
//! nothing else. No lock is ever broken because of it.

use std::{env, fmt, fs, fs::File, os::fd::AsFd, path::Path, process, time::Duration};

use azcni_ipam::BootTime;
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};

use crate::now;

/// The first stands for the plugin under any of its names.
const PROGRAMS: [&str; 4] = ["azcni", "azcni-agent", "azcni-install", "azcnictl"];

/// Far above every byte that is a lock.
const FIRST: i64 = 1 << 62;
/// From the lowest bit up, an offset holds these three, and then the start of the locked byte.
const PID_BITS: u32 = 22;
const PROGRAM_BITS: u32 = 2;
const SECOND_BITS: u32 = 16;
const HOLDER_BITS: u32 = PID_BITS + PROGRAM_BITS + SECOND_BITS;
/// What is left off the end of a locked byte's 56 bits.
const DROPPED_BITS: u32 = 56 - (62 - HOLDER_BITS);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    program: &'static str,
    /// As the holder knows it, which in a container is not the host's number.
    own_pid: u32,
    pub held_for: Duration,
}

pub(crate) fn range(kind: libc::c_int, start: i64, length: i64) -> libc::flock {
    let l_whence = libc::SEEK_SET as _;
    libc::flock { l_type: kind as _, l_whence, l_start: start, l_len: length, l_pid: 0 }
}

fn low(bits: u32, of: i64) -> i64 {
    of & ((1 << bits) - 1)
}

fn second() -> i64 {
    now().since(BootTime(0)).as_secs().cast_signed()
}

fn first_offset(byte: i64) -> i64 {
    FIRST | byte >> DROPPED_BITS << HOLDER_BITS
}

/// `byte` is 0 for a lock on the whole file. A failure only leaves the holder unnamed.
pub(crate) fn sign(file: impl AsFd, byte: i64) {
    let started_as = env::args_os().next().unwrap_or_default();
    let name = Path::new(&started_as).file_name().unwrap_or_default();
    let program = PROGRAMS.iter().position(|&program| name == program).unwrap_or(0) as i64;
    let stamp = low(SECOND_BITS, second()) << PROGRAM_BITS | program;
    let offset = first_offset(byte) | stamp << PID_BITS | low(PID_BITS, process::id().into());
    let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, offset, 1)));
}

pub(crate) fn erase_signatures(file: impl AsFd) {
    let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, FIRST, 0)));
}

/// One question, where [`holders`] would take one for each pod of an idle node.
pub(crate) fn has_signatures(path: &Path) -> bool {
    let mut probe = range(libc::F_WRLCK, FIRST, 0);
    File::open(path).is_ok_and(|file| fcntl(file, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok())
        && probe.l_type != libc::F_UNLCK as libc::c_short
}

/// Those who have signed for `byte`, the longest holder first.
pub(crate) fn holders(path: &Path, byte: i64) -> Vec<Holder> {
    let Ok(file) = File::open(path) else { return Vec::new() };
    let mut found = Vec::new();
    let mut unsearched = vec![(first_offset(byte), 1 << HOLDER_BITS)];
    // The kernel tells of any one lock in a range, so the search goes on to both sides of it.
    while let Some((start, length)) = unsearched.pop() {
        let mut probe = range(libc::F_WRLCK, start, length);
        if length > 0
            && fcntl(&file, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok()
            && (probe.l_type, probe.l_len) == (libc::F_RDLCK as _, 1)
        {
            let before = probe.l_start - start;
            found.push(Holder::at(probe.l_start));
            unsearched
                .extend([(start, before), (probe.l_start.saturating_add(1), length - before - 1)]);
        }
    }
    found.sort_by_key(|holder| std::cmp::Reverse(holder.held_for));
    found
}

impl Holder {
    pub fn at(offset: i64) -> Self {
        let program = low(PROGRAM_BITS, offset >> PID_BITS) as usize;
        let signed = low(SECOND_BITS, offset >> (PID_BITS + PROGRAM_BITS));
        Self {
            program: PROGRAMS.get(program).copied().unwrap_or_default(),
            own_pid: low(PID_BITS, offset) as u32,
            held_for: Duration::from_secs(low(SECOND_BITS, second() - signed).cast_unsigned()),
        }
    }

    pub(crate) fn process(&self) -> (&'static str, u32) {
        (self.program, self.own_pid)
    }

    /// A runtime starts the plugin on the host, so its number is the host's.
    pub fn is_plugin(&self) -> bool {
        PROGRAMS.first() == Some(&self.program)
    }

    /// The number to signal it by. `None` if it is in a container that this process cannot see into.
    pub fn pid(&self) -> Option<u32> {
        if self.is_plugin() {
            return Some(self.own_pid);
        }
        let own_pid = self.own_pid.to_string();
        let is_it = |&pid: &u32| {
            status(pid, "Name:").is_some_and(|name| name == self.program)
                && status(pid, "NSpid:").is_some_and(|innermost| innermost == own_pid)
        };
        let all = fs::read_dir("/proc").into_iter().flatten().flatten();
        let listed = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        [self.own_pid].into_iter().chain(listed).find(is_it)
    }

    /// Whether it can be seen from here that a signal has stopped it.
    pub fn is_stopped(&self) -> bool {
        self.pid().and_then(|pid| status(pid, "State:")).is_some_and(|state| state == "(stopped)")
    }
}

/// The last word of a line of the process's status.
fn status(pid: u32, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(field))?;
    line.split_whitespace().next_back().map(Into::into)
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid() {
            Some(pid) => write!(f, "process {pid} ({})", self.program),
            None => write!(f, "{} (process {} of another container)", self.program, self.own_pid),
        }
    }
}
