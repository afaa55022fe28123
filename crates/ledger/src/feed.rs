//! What has happened on the node, on its way to the agent's log and metrics.
//!
//! Any program appends a line to `/run/azcni/feed/lines`, and the agent follows that file. Unlike a
//! socket, a file keeps what comes before the agent starts, or while it is replaced. It has a folder
//! of its own, so that a line does not wake those who watch the ledger.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use azcni_ipam::BootTime;
use serde::{Deserialize, Serialize};

use crate::{
    Store,
    history::Entry,
    lines::{self, Appender},
};

/// `/run` is memory. With no agent to empty the file, lines are dropped from this size on.
const MAX_BYTES: u64 = 1 << 20;
/// The reader starts a new file once it has read this much.
const RENEW_AT: u64 = 64 << 10;

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Item {
    Lease(Entry),
    Add(AddCall),
}

/// One ADD that has ended.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
pub struct AddCall {
    /// A digest that is the same for each of a pod's tries, though every try has a new container.
    pub pod: String,
    pub began: BootTime,
    pub ended: BootTime,
    pub outcome: AddOutcome,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AddOutcome {
    Ok,
    /// No address could be had yet, and the runtime was told to try again.
    Retry,
    Error,
}

#[derive(Clone, Debug)]
pub struct Feed {
    dir: PathBuf,
}

/// Follows the feed. Only one process may.
pub struct FeedReader {
    feed: Feed,
    current: Option<Tail>,
    /// A call may have opened this just before it was replaced, and have yet to write.
    previous: Option<Tail>,
}

struct Tail {
    file: File,
    inode: u64,
    offset: u64,
}

impl Default for Feed {
    fn default() -> Self {
        Self::within(Store::DIR.into())
    }
}

impl Feed {
    pub fn within(dir: PathBuf) -> Self {
        Self { dir: dir.join("feed") }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn path(&self) -> PathBuf {
        self.dir.join("lines")
    }

    /// Where the last reader has got to.
    fn cursor_path(&self) -> PathBuf {
        self.dir.join("cursor")
    }

    /// Nothing depends on the feed, so this cannot fail.
    pub fn send(&self, items: &[Item]) {
        if let Ok(file) = Appender::open(&self.path())
            && file.length < MAX_BYTES
        {
            let _ = file.append(items);
        }
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.dir);
    }

    pub fn reader(self) -> FeedReader {
        FeedReader { feed: self, current: None, previous: None }
    }
}

impl FeedReader {
    /// Gives `visit` what is new. If the process is killed in here, the next may get some items again.
    pub fn poll(&mut self, mut visit: impl FnMut(Item)) -> io::Result<()> {
        let path = self.feed.path();
        let inode = path.metadata().ok().filter(|it| it.is_file()).map(|it| it.ino());
        if self.current.as_ref().is_some_and(|tail| Some(tail.inode) != inode) {
            self.previous = self.current.take();
        }
        if let Some(previous) = &mut self.previous {
            previous.read(&mut visit)?;
        }
        let tail = match &mut self.current {
            _ if inode.is_none() => return Ok(()),
            Some(tail) => tail,
            none => none.insert(Tail::open(&self.feed)?),
        };
        if !tail.read(&mut visit)? {
            return Ok(());
        }
        if tail.offset < RENEW_AT {
            return fs::write(self.feed.cursor_path(), format!("{} {}", tail.inode, tail.offset));
        }
        // The next writer makes a new one, which may get an earlier file's inode number.
        let _ = fs::remove_file(self.feed.cursor_path());
        fs::remove_file(path)
    }
}

impl Tail {
    fn open(feed: &Feed) -> io::Result<Self> {
        let file = File::open(feed.path())?;
        let inode = file.metadata()?.ino();
        let cursor = azcni_io::read_file(feed.cursor_path(), 64).unwrap_or_default();
        let cursor = String::from_utf8_lossy(&cursor);
        let offset = cursor.strip_prefix(&format!("{inode} ")).and_then(|it| it.parse().ok());
        Ok(Self { file, inode, offset: offset.unwrap_or(0) })
    }

    /// Returns whether there was anything. A line with no end is left for the next time.
    fn read(&mut self, visit: &mut impl FnMut(Item)) -> io::Result<bool> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let text = azcni_io::read(&self.file, 8 * MAX_BYTES)?;
        let Some(end) = memchr::memrchr(b'\n', &text) else { return Ok(false) };
        lines::decode(text.get(..end).unwrap_or_default()).for_each(visit);
        self.offset += end as u64 + 1;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(number: u64) -> Item {
        let (began, ended) = (BootTime(number), BootTime(number));
        Item::Add(AddCall { pod: "p".repeat(1000), began, ended, outcome: AddOutcome::Ok })
    }

    #[test]
    fn each_item_is_read_once_across_new_files_and_new_readers() {
        let dir = tempfile::tempdir().unwrap();
        let (feed, mut read) = (Feed::within(dir.path().into()), Vec::new());
        for round in 0..20 {
            let mut reader = feed.clone().reader();
            for number in round * 100..(round + 1) * 100 {
                feed.send(&[item(number)]);
                if number % 7 == 0 {
                    reader.poll(|item| read.push(item)).unwrap();
                }
            }
        }
        feed.clone().reader().poll(|item| read.push(item)).unwrap();
        assert!(read.into_iter().eq((0..2000).map(item)));
    }

    #[test]
    fn a_writer_that_opened_the_file_before_it_was_replaced_is_still_heard() {
        let dir = tempfile::tempdir().unwrap();
        let (feed, mut read) = (Feed::within(dir.path().into()), Vec::new());
        let mut reader = feed.clone().reader();
        feed.send(&vec![item(0); 70]);
        let late = Appender::open(&feed.path()).unwrap();
        reader.poll(drop).unwrap();
        assert!(!feed.path().exists());
        late.append([item(1)]).unwrap();
        reader.poll(|item| read.push(item)).unwrap();
        assert_eq!(read, [item(1)]);
    }

    #[test]
    fn with_no_reader_the_file_stops_growing() {
        let dir = tempfile::tempdir().unwrap();
        let feed = Feed::within(dir.path().into());
        (0..1100).for_each(|number| feed.send(&[item(number)]));
        assert!(feed.path().metadata().unwrap().len() < MAX_BYTES + 1100);
    }
}
