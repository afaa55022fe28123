//! How an installer shows other programs that it runs, and why it has not finished.
//!
//! A node whose update is held back may work all the same, so nothing else on it would show that.
//! Both signs are in the ledger's folder, where the host and both containers see them until a
//! reboot. An installer can work without that folder, and then has only its log.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufReader, ErrorKind, Read},
    path::{Path, PathBuf},
};

use azcni_ledger::Store;
use serde::{Deserialize, Serialize};

use crate::file;

/// A reason quotes at most a conflist.
const MAX_RECORD_SIZE: u64 = 2 << 20;

#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    reason: String,
    /// An installer that keeps trying holds a lock on the record, which counts only while it does.
    /// Stopping that installer, as a rollback does, withdraws the update.
    keeps_trying: bool,
}

/// The record of this process's failure, with the lock that keeps it in force.
#[derive(Default)]
pub struct FailureRecord(Option<(Failure, File)>);

impl FailureRecord {
    pub fn write(&mut self, reason: String, keeps_trying: bool) {
        let failure = Failure { reason, keeps_trying };
        if self.0.as_ref().is_some_and(|(last, _)| *last == failure) && path().exists() {
            return;
        }
        let write = || {
            let staged =
                file::stage(&path(), file::PUBLIC, &*serde_json::to_vec(&failure).ok()?).ok()?;
            let file = File::open(&staged.path).ok()?;
            file.try_lock().ok()?;
            staged.commit().ok().map(|()| file)
        };
        self.0 = write().map(|file| (failure, file));
    }

    /// Removes the record, whoever wrote it.
    pub fn clear(&mut self) {
        self.0 = None;
        let _ = fs::remove_file(path());
    }
}

/// Why the installer has not finished, if it has said so.
pub fn failure() -> io::Result<Option<String>> {
    let file = match File::open(path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let failure: Failure = serde_json::from_reader(BufReader::new((&file).take(MAX_RECORD_SIZE)))?;
    let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    Ok((is_locked || !failure.keeps_trying).then_some(failure.reason))
}

fn path() -> PathBuf {
    Path::new(Store::DIR).join("installer.json")
}

/// Makes [`is_running`] true until the file is dropped. A lock on the folder leaves no file behind.
pub fn mark_running() -> Option<File> {
    let folder = fs::create_dir_all(Store::DIR).and_then(|()| File::open(Store::DIR)).ok()?;
    folder.lock_shared().ok().map(|()| folder)
}

/// Whether an installer runs that keeps its files in place.
pub fn is_running() -> bool {
    let is_locked = |folder: File| matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
    File::open(Store::DIR).is_ok_and(is_locked)
}
