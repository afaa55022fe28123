//! Leaves work to a copy of this process, which goes on after this one has ended.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, OwnedFd},
    panic::{AssertUnwindSafe, catch_unwind},
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, dup2_stdin, dup2_stdout, fork, setpgid},
};

pub struct Detached(Pid);

impl Detached {
    /// `top` and `pgrep` know the copy as `name`. It has no descriptors but `kept`, as its standard
    /// input and output, so `work` must open what it needs. Starting the program again would take a
    /// fifth of a DEL.
    #[allow(unsafe_code)]
    pub fn start(name: &CStr, kept: [OwnedFd; 2], work: impl FnOnce()) -> io::Result<Self> {
        // SAFETY: it takes no pointer. No descriptor has the last number, and the child never drops
        // the owners of the others.
        let close_from =
            |first: u32| unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0_u32) };
        // A seccomp filter may refuse it, which the child could not report.
        Errno::result(close_from(u32::MAX))?;
        // SAFETY: the plugin's other threads, if it has any, only wait for a file's lock. The C
        // library keeps its allocator usable in the child.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self(child));
        }
        let [input, output] = kept.each_ref().map(AsFd::as_fd);
        let is_detached = prctl::set_name(name)
            .and(setpgid(Pid::from_raw(0), Pid::from_raw(0)))
            .and(dup2_stdin(input))
            .and(dup2_stdout(output));
        // A runtime waits until the plugin's output is closed, and other calls until its locks are.
        if is_detached.is_ok() && close_from(2) == 0 {
            let _ = catch_unwind(AssertUnwindSafe(work));
        }
        // SAFETY: it takes no pointer. Unlike `exit`, it does not flush the parent's buffers again.
        unsafe { libc::_exit(0) }
    }

    pub fn is_running(&self) -> bool {
        waitpid(self.0, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
    }
}
