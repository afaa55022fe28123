//! Takes a lock within a time, which the kernel has no call for.

use std::{
    fs::{File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    sync::{Mutex, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc::F_WRLCK,
};

use super::holder::range;

const TRYING: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    Shared,
    Exclusive,
    Byte(i64),
}

/// A wait that ran out, and whose thread cannot be called back.
struct GivenUp {
    inode: u64,
    claim: Claim,
    thread: JoinHandle<bool>,
}

static GIVEN_UP: Mutex<Vec<GivenUp>> = Mutex::new(Vec::new());

/// A lock that is handed to a sleeping waiter is held while that one gets a core, which in a burst
/// takes longer than its work. So at first the lock is only tried, and goes to whoever is running.
///
/// That would let newcomers starve a waiter. So then a thread blocks on it. If that one gets the
/// lock too late, nobody receives the file and it is closed. Until then the holder has plainly not
/// moved, so this process does not wait for it a second time.
pub(crate) fn acquire(file: File, claim: Claim, timeout: Duration) -> io::Result<Option<File>> {
    let started = Instant::now();
    if try_lock(&file, claim)? {
        return Ok(Some(file));
    }
    let inode = file.metadata()?.ino();
    let given_up = || azcni_io::lock(&GIVEN_UP);
    given_up().retain(|earlier| !earlier.thread.is_finished());
    if given_up().iter().any(|earlier| (earlier.inode, earlier.claim) == (inode, claim)) {
        return Ok(None);
    }
    if keep_trying(&file, claim, timeout.min(TRYING))? {
        return Ok(Some(file));
    }
    let Some(timeout) = timeout.checked_sub(started.elapsed()) else { return Ok(None) };
    let (sender, receiver) = mpsc::channel();
    let block = move || sender.send(lock(&file, claim).map(|()| file)).is_ok();
    let thread = thread::Builder::new().spawn(block)?;
    let outcome = receiver.recv_timeout(timeout).ok();
    given_up().extend(outcome.is_none().then_some(GivenUp { inode, claim, thread }));
    outcome.transpose()
}

pub(crate) fn keep_trying(file: &File, claim: Claim, timeout: Duration) -> io::Result<bool> {
    let started = Instant::now();
    while !try_lock(file, claim)? {
        if started.elapsed() >= timeout {
            return Ok(false);
        }
        // With equal pauses, those that met once would meet each time, and leave the cores idle between.
        let longest = (started.elapsed() / 2).min(LONGEST_PAUSE);
        thread::sleep(SHORTEST_PAUSE + longest.mul_f64(fastrand::f64()));
    }
    Ok(true)
}

fn try_lock(file: &File, claim: Claim) -> io::Result<bool> {
    let outcome = match claim {
        Claim::Shared => file.try_lock_shared(),
        Claim::Exclusive => file.try_lock(),
        Claim::Byte(at) => match fcntl(file, FcntlArg::F_OFD_SETLK(&range(F_WRLCK, at, 1))) {
            Ok(_) => Ok(()),
            Err(Errno::EAGAIN | Errno::EACCES) => Err(TryLockError::WouldBlock),
            Err(errno) => Err(TryLockError::Error(errno.into())),
        },
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn lock(file: &File, claim: Claim) -> io::Result<()> {
    loop {
        let outcome = match claim {
            Claim::Shared => file.lock_shared(),
            Claim::Exclusive => file.lock(),
            Claim::Byte(at) => fcntl(file, FcntlArg::F_OFD_SETLKW(&range(F_WRLCK, at, 1)))
                .map(drop)
                .map_err(Into::into),
        };
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
            return outcome;
        }
    }
}
