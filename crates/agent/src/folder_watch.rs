//! Does something whenever a file in a folder changes.

use std::{os::fd::AsFd, path::Path, thread, time::Duration};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify},
};

/// For while the folder is missing, or the node has run out of inotify instances.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// There is no notice when another folder is moved or mounted into this one's place.
const MAX_INTERVAL: Duration = Duration::from_secs(60);

/// Calls `on_change` at once, and then after changes, but no more often than every `min_interval`.
pub fn follow(folder: &Path, min_interval: Duration, mut on_change: impl FnMut()) {
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
    let changes = AddWatchFlags::IN_MOVE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MODIFY;
    let timeout = PollTimeout::try_from(MAX_INTERVAL).unwrap_or(PollTimeout::MAX);
    loop {
        // Added each time, since the folder may have been made again.
        let watching = inotify.as_ref().filter(|it| it.add_watch(folder, changes).is_ok());
        on_change();
        let Some(inotify) = watching else {
            thread::sleep(POLL_INTERVAL);
            continue;
        };
        thread::sleep(min_interval);
        let _ = poll(&mut [PollFd::new(inotify.as_fd(), PollFlags::POLLIN)], timeout);
        let _ = inotify.read_events();
    }
}
