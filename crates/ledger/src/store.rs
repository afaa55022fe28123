//! The ledger's file. It is replaced by rename, so reading needs no lock and never sees half a file.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Seek, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Mutex,
};

use derive_more::{Deref, DerefMut};
use nix::{
    errno::Errno,
    sys::statvfs::{FsFlags, statvfs},
};

use crate::{
    Attachment, Attachments, Error, Freed, JournalFile, Ledger, Result, Unusable,
    document::MAX_BYTES,
    feed::Feed,
    history::{Event, HistoryFile},
    lock_files::{Lock, LockFiles, TIMEOUT},
    now,
    recorder::{self, Recorder},
    settings_copy::SettingsCopy,
};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// More than one ADD adds to the ledger.
const BYTES_PER_ADD: u64 = 2048;

/// The node's state. Opening and reading it change nothing.
#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    boot_id: String,
    pub locks: LockFiles,
    pub freed: Freed,
    settings: SettingsCopy,
    recorder: Recorder,
    cache: Mutex<Option<Cached>>,
}

/// The ledger as last read. A call reads it several times, and mostly it has not been replaced.
#[derive(Debug)]
struct Cached {
    ledger: Ledger,
    stamp: (u64, u64, u64, i64, i64),
    /// While it is open, no other file can get its inode's number.
    _file: File,
}

/// The ledger under its lock. Changes are dropped unless committed. Hold one only for a decision,
/// and never while waiting for anything.
#[derive(Deref, DerefMut)]
pub struct Transaction<'a> {
    store: &'a Store,
    #[deref]
    #[deref_mut]
    ledger: Ledger,
    /// The attachments as they were last written. Unset for a ledger that is being rebuilt.
    before: Option<Attachments>,
    _lock: Lock,
}

impl Store {
    pub const DIR: &str = "/run/azcni";

    pub fn open() -> Result<Self> {
        Self::open_in(Self::DIR.into(), JournalFile::DIR.into())
    }

    fn open_in(dir: PathBuf, durable_dir: PathBuf) -> Result<Self> {
        let boot_id = fs::read_to_string(BOOT_ID).map_err(Error::io("read", BOOT_ID))?;
        Ok(Self {
            boot_id: boot_id.trim().into(),
            locks: LockFiles { dir: dir.clone() },
            freed: Freed { dir: dir.join("freed") },
            recorder: Recorder {
                history: HistoryFile::new(&durable_dir),
                feed: Feed::within(dir.clone()),
            },
            settings: SettingsCopy { dir: durable_dir },
            cache: Mutex::default(),
            dir,
        })
    }

    /// Deletes the ledger and the copy of its settings, for when azcni leaves the node.
    pub fn delete(&self) -> Result<()> {
        if let Ok(last) = self.read() {
            self.recorder.close(&last);
        }
        match fs::remove_file(self.path()) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::io("remove", self.path())(error));
            }
            _ => self.settings.remove(),
        }
        Ok(())
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join("ledger.json")
    }

    pub fn read(&self) -> Result<Ledger> {
        let mut last = azcni_io::lock(&self.cache);
        let reading = self.read_if_changed(last.take())?;
        Ok(last.insert(reading).ledger.clone())
    }

    /// The ledger as it is now, or `earlier` if it has been lost since. A rebuilt ledger counts as
    /// lost while it lacks the pool or the settings that `earlier` had.
    pub fn read_or(&self, earlier: &Ledger) -> Ledger {
        let is_whole = |ledger: &Ledger| {
            (earlier.networks.is_empty() || !ledger.networks.is_empty())
                && (earlier.pool.nics.is_empty() || !ledger.pool.nics.is_empty())
        };
        self.read().ok().filter(is_whole).unwrap_or_else(|| earlier.clone())
    }

    fn read_if_changed(&self, last: Option<Cached>) -> Result<Cached> {
        let failure = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => Unusable::Missing.into(),
            ErrorKind::IsADirectory | ErrorKind::FileTooLarge => {
                Unusable::Damaged(error.to_string()).into()
            }
            _ => Error::io("read", self.path())(error),
        };
        let file = File::open(self.path()).map_err(failure)?;
        let about = file.metadata().map_err(failure)?;
        let stamp = (about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        if let Some(last) = last.filter(|last| last.stamp == stamp) {
            return Ok(last);
        }
        // If it has just been replaced, the stamp is the older of the two, and the next read notices.
        let bytes = azcni_io::read_file(self.path(), MAX_BYTES).map_err(failure)?;
        Ok(Cached { ledger: decode(bytes, &self.boot_id)?, stamp, _file: file })
    }

    pub fn begin(&self) -> Result<Transaction<'_>> {
        let lock = self.locks.whole_file("ledger", TIMEOUT)?;
        let last = azcni_io::lock(&self.cache).take();
        let ledger = self.read_if_changed(last)?.ledger;
        let before = Some(ledger.attachments().clone());
        Ok(Transaction { store: self, ledger, before, _lock: lock })
    }

    /// Ends a record, and returns the ledger without it. An unusable ledger counts as empty, since
    /// its rebuild will find no trace of the attachment.
    pub fn end(&self, attachment: &Attachment, cause: Event) -> Result<Ledger> {
        let mut ledger = match self.begin() {
            Err(Error::Unusable(_)) => return Ok(Ledger::default()),
            other => other?,
        };
        ledger.end(attachment, now());
        ledger.commit_as(cause)
    }

    /// As [`Self::begin`], but an unusable ledger is set aside for an empty one. The caller must
    /// fill that from the kernel before it commits.
    pub fn begin_rebuild(&self) -> Result<Transaction<'_>> {
        let lock = self.locks.whole_file("ledger", TIMEOUT)?;
        let (before, ledger) = match self.read() {
            Err(Error::Unusable(why)) => {
                if why != Unusable::Missing {
                    fs::rename(self.path(), self.dir.join("ledger.json.aside"))
                        .map_err(Error::io("set aside", self.path()))?;
                }
                let mut ledger = Ledger::new(self.boot_id.clone());
                (ledger.scan_due, ledger.adoption_due) = (true, true);
                self.settings.restore(&mut ledger);
                (None, ledger)
            }
            other => other.map(|ledger| (Some(ledger.attachments().clone()), ledger))?,
        };
        Ok(Transaction { store: self, ledger, before, _lock: lock })
    }

    /// Fails if it is known that the next ADD could not save the ledger. That needs room for a
    /// second copy, since the file is replaced by rename.
    pub fn check_room(&self) -> Result<()> {
        let path = self.path();
        let nearest = self.dir.ancestors().find_map(|folder| Some((folder, statvfs(folder).ok()?)));
        let Some((folder, disk)) = nearest else { return Ok(()) };
        let needed = path.metadata().map_or(0, |file| file.len()).saturating_add(BYTES_PER_ADD);
        // A file system with no limit reports a size of zero.
        let is_full = (disk.blocks() > 0
            && disk.blocks_free().saturating_mul(disk.fragment_size()) < needed)
            || (disk.files() > 0 && disk.files_free() == 0);
        let cause = match disk.flags().contains(FsFlags::ST_RDONLY) {
            // A container that lacks the folder has a read-only root, which says nothing of the host.
            true if folder == self.dir => Errno::EROFS,
            false if is_full => Errno::ENOSPC,
            _ => return Ok(()),
        };
        Err(Error::io("write", &path)(cause.into()))
    }
}

fn decode(bytes: Vec<u8>, boot_id: &str) -> Result<Ledger, Unusable> {
    let mut ledger = Ledger::from_json(bytes)?;
    // Here, so that it holds whichever program has entered the pool.
    ledger.scan_due |= ledger.scanned_without_pool && !ledger.pool.nics.is_empty();
    if ledger.boot_id == boot_id { Ok(ledger) } else { Err(Unusable::OtherBoot) }
}

impl Transaction<'_> {
    /// Writes the ledger only if it differs from `before`.
    pub fn commit_if_changed(self, before: &Ledger) -> Result<Ledger> {
        if self.ledger != *before {
            return self.commit();
        }
        // The copy may be missing all the same.
        self.store.settings.update(&self.ledger);
        Ok(self.ledger)
    }

    /// In the history, a lease that has come was found in the kernel, and one that has gone was dead.
    pub fn commit(self) -> Result<Ledger> {
        self.commit_as(Event::Found)
    }

    /// `cause` is what the history gives as the reason why a lease has begun or ended.
    pub fn commit_as(mut self, cause: Event) -> Result<Ledger> {
        self.write(cause).map(|()| self.ledger)
    }

    /// Commits what has changed so far, and keeps the lock.
    pub fn save(&mut self) -> Result<()> {
        self.write(Event::Found)?;
        self.before = Some(self.ledger.attachments().clone());
        Ok(())
    }

    fn write(&mut self, cause: Event) -> Result<()> {
        let entries = recorder::entries(self.before.as_ref(), &mut self.ledger, cause);
        let staged = self.store.dir.join("ledger.json.new");
        let mut write = || {
            let mut file = BufWriter::with_capacity(32 << 10, File::create(&staged)?);
            self.ledger.write_json(&mut file)?;
            file.flush()?;
            // The next call would set it aside.
            if file.stream_position()? > MAX_BYTES {
                return Err(ErrorKind::FileTooLarge.into());
            }
            fs::rename(&staged, self.store.path())
        };
        if let Err(error) = write() {
            // On a full disk, the half that fitted would take the room that the next try needs.
            let _ = fs::remove_file(&staged);
            return Err(Error::io("write", self.store.path())(error));
        }
        self.store.settings.update(&self.ledger);
        self.store.recorder.record(self.before.as_ref(), entries);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use azcni_ipam::{BootTime, Nic, Subnet};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_kind_of_unusable_ledger_is_told_apart() {
        let decode = |bytes: &[u8], boot_id| decode(bytes.into(), boot_id);
        let sound = serde_json::to_vec(&Ledger::new("this".into())).unwrap();
        assert!(decode(&sound, "this").is_ok());
        assert_eq!(decode(&sound, "next"), Err(Unusable::OtherBoot));
        assert_eq!(decode(br#"{"version":2,"pool":7}"#, "this"), Err(Unusable::UnknownFormat(2)));
        for damaged in
            [&b""[..], &[0; 64], &sound[..sound.len() - 1], br#"{"version":1,"bootId":"this"}"#]
        {
            assert!(matches!(decode(damaged, "this"), Err(Unusable::Damaged(_))));
        }
    }

    #[test]
    fn a_rewrite_keeps_the_fields_of_a_later_release_at_every_level() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_in(dir.path().into(), dir.path().into()).unwrap();
        let subnet = json!({"prefix": "10.0.0.0/24", "primaryAddress": "10.0.0.4", "addresses": [{"address": "10.0.0.5", "a": 1}], "b": 2});
        let document = json!({
            "version": 1, "bootId": store.boot_id, "c": 3,
            "pool": {"source": "wireserver", "askedAt": 1, "d": 4,
                     "nics": [{"mac": "02:00:00:00:00:01", "primary": true, "subnets": [subnet], "e": 5}]},
            "attachments": [{"network": "azure", "container": "c", "ifname": "eth0", "addresses": ["10.0.0.5/24"],
                             "since": 1, "wiring": {"link": "azv1", "f": 6}, "g": 7}],
            "networks": {"azure": {"mode": "transparent", "h": 8}, "b": {"mode": "later"}, "c": {"mode": ""}},
        });
        fs::write(store.path(), document.to_string()).unwrap();

        let mut ledger = store.begin().unwrap();
        let nic = &ledger.pool.nics[0];
        let secondary = [[10, 0, 0, 5].into()];
        let subnet = Subnet::new(nic.subnets[0].prefix, nic.primary_address(), secondary);
        let rediscovered = vec![Nic::new(nic.mac, true, vec![subnet])];
        ledger.pool.update("wireserver", rediscovered, BootTime(1));
        ledger.commit().unwrap();

        let written = fs::read(store.path()).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), document);
    }
}
