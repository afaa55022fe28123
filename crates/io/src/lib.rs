//! The input and output helpers that every binary needs.
//!
//! Nothing that azcni reads may exhaust its memory or block it for ever, so files, pipes and child
//! programs are read through this crate, each with a size limit. `docs/limits.md` lists the limits.
//! Untrusted strings go through [`text`] before they reach a log or a terminal.
//!
//! The crate touches only the files and programs that its caller names. Start with [`read_file`].

mod child;
mod detach;
mod read;
pub mod text;

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

pub use child::{run, run_with_timeout};
pub use detach::Detached;
use nix::libc::{EMFILE, ENFILE};
pub use read::{read, read_file};

/// The remedy for an I/O error. That is `otherwise`, unless the process has run out of descriptors
/// or memory, in which case the file or program that it was working on is not at fault.
pub fn remedy(cause: &io::Error, otherwise: &'static str) -> &'static str {
    if matches!(cause.raw_os_error(), Some(ENFILE | EMFILE)) {
        "raise the limit on open files, or find what holds them"
    } else if cause.kind() == ErrorKind::OutOfMemory {
        "free some memory, or raise the limit on it"
    } else {
        otherwise
    }
}

/// Opens a file that `options` may create, and makes its folder only if that turns out to be missing.
pub fn open_in_new_folder(options: &fs::OpenOptions, path: &Path) -> io::Result<fs::File> {
    match (options.open(path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| options.open(path))
        }
        (outcome, _) => outcome,
    }
}

/// Locks a mutex. What ours guard is whole at every step, so poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
