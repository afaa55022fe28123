//! Wakes the ADDs that wait for the agent's claim.
//!
//! Each of them holds a FIFO open for reading, and the kernel wakes them all when the agent opens
//! and closes it for writing. Nothing is ever written. With inotify, a burst of pods would use up the
//! 128 instances that root shares with the kubelet.

use std::{
    fs::{File, OpenOptions},
    io,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
    path::PathBuf,
    time::Duration,
};

use nix::{
    libc::O_NONBLOCK,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::Mode,
    unistd::mkfifo,
};

use crate::Store;

pub struct PoolNotice {
    path: PathBuf,
}

/// Hears of a notice that is sent after it was made.
pub struct Listener(File);

impl Default for PoolNotice {
    fn default() -> Self {
        Self { path: PathBuf::from(Store::DIR).join("pool.fifo") }
    }
}

impl PoolNotice {
    /// It does nothing if nobody listens.
    pub fn send(&self) {
        drop(self.open(File::options().write(true)));
    }

    /// `None` where the FIFO cannot be had. Any other kind of file would never make its reader wait.
    pub fn listen(&self) -> Option<Listener> {
        let _ = mkfifo(&self.path, Mode::S_IRUSR | Mode::S_IWUSR);
        let file = self.open(File::options().read(true)).ok()?;
        file.metadata().ok()?.file_type().is_fifo().then_some(Listener(file))
    }

    fn open(&self, options: &mut OpenOptions) -> io::Result<File> {
        options.custom_flags(O_NONBLOCK).open(&self.path)
    }
}

impl Listener {
    /// Returns whether a notice has come.
    pub fn wait(&self, timeout: Duration) -> bool {
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_reaches_all_who_listened_before_it_and_nobody_who_came_later() {
        let dir = tempfile::tempdir().unwrap();
        let notice = PoolNotice { path: dir.path().join("fifo") };
        notice.send();
        let early = [(); 2].map(|()| notice.listen().unwrap());
        assert!(!early[0].wait(Duration::ZERO));
        notice.send();
        let late = notice.listen().unwrap();
        assert!(early.iter().all(|listener| listener.wait(Duration::ZERO)));
        assert!(!late.wait(Duration::ZERO));
    }

    #[test]
    fn a_plain_file_in_the_place_of_the_fifo_is_not_listened_to() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(PoolNotice { path: file.path().into() }.listen().is_none());
    }
}
