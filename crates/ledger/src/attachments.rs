//! The ledger's list of attachments, each kept as JSON text until somebody asks for it.
//!
//! Decoding them all would cost as much as the rest of an ADD on a full node. A call needs only its
//! own attachment, the addresses of the others, and one *sample* of each *kind*. Attachments are of
//! one kind if they differ only in their container, interface, pod, UID, IPv4 address, time and link
//! name. So the samples answer questions such as "is any pod bridged?".

use std::{
    io,
    net::IpAddr,
    ops::Range,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Attachment, AttachmentId, summary::Summary};

/// A record is compared with only so many of the latest kinds, which bounds the work.
const RECENT_KINDS: usize = 8;

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub struct Attachments {
    records: Vec<Arc<Record>>,
    samples: Vec<Arc<Record>>,
}

#[derive(Debug)]
enum Record {
    Lazy { text: Text, summary: Summary, decoded: OnceLock<Option<Box<Attachment>>> },
    Decoded(Box<Attachment>),
}

/// A record's part of the ledger's text.
#[derive(Debug)]
struct Text {
    ledger: Arc<String>,
    own: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Kind<'a> {
    network: &'a str,
    optional: [bool; 2],
    /// All that follows the link's name.
    tail: &'a str,
}

impl Text {
    fn at(&self, range: &Range<usize>) -> &str {
        self.ledger.get(range.clone()).unwrap_or_default()
    }
}

impl Record {
    /// Returns the record that begins at `start`, and where it ends. It is decoded only if it is not
    /// of the kind of one of `samples`.
    fn read(ledger: &Arc<String>, start: usize, samples: &[Arc<Self>]) -> Option<(Self, usize)> {
        let lazy = |summary, end, decoded| {
            let text = Text { ledger: ledger.clone(), own: start..end };
            (Self::Lazy { text, summary, decoded }, end)
        };
        let summary = Summary::of(ledger, start);
        let end = summary.as_ref().and_then(|Summary { link, optional, .. }| {
            let rest = ledger.get(link.end..)?;
            let is_alike = |kind: &Kind| kind.optional == *optional && rest.starts_with(kind.tail);
            Some(link.end + recent_kinds(samples).find(is_alike)?.tail.len())
        });
        if let Some(end) = end {
            return Some(lazy(summary?, end, OnceLock::new()));
        }
        let mut values = serde_json::Deserializer::from_str(ledger.get(start..)?).into_iter();
        let (attachment, end) = (values.next()?.ok()?, start + values.byte_offset());
        Some(match summary {
            Some(summary) => lazy(summary, end, Some(attachment).into()),
            None => (Self::Decoded(attachment), end),
        })
    }

    /// This cannot fail in a list that was read. A record of each kind has been decoded by then, and
    /// the others differ from that only in what their summary has checked.
    fn decode(&self) -> Option<&Attachment> {
        match self {
            Self::Lazy { text, decoded, .. } => {
                decoded.get_or_init(|| serde_json::from_str(text.at(&text.own)).ok()).as_deref()
            }
            Self::Decoded(attachment) => Some(attachment),
        }
    }

    /// A decoded record is a kind of its own.
    fn kind(&self) -> Option<Kind<'_>> {
        let Self::Lazy { text, summary, .. } = self else { return None };
        let tail = text.at(&(summary.link.end..text.own.end));
        Some(Kind { network: text.at(&summary.network), optional: summary.optional, tail })
    }

    fn has_id(&self, id: &AttachmentId) -> bool {
        let is_ruled_out = matches!(self, Self::Lazy { text, summary, .. }
            if text.at(&summary.container) != id.container);
        !is_ruled_out && self.decode().is_some_and(|attachment| attachment.id == *id)
    }

    fn has_link(&self, name: &str) -> bool {
        match self {
            Self::Lazy { text, summary, .. } => text.at(&summary.link) == name,
            Self::Decoded(attachment) => attachment.endpoint.iter().any(|own| own.link == name),
        }
    }

    fn ips(&self) -> impl Iterator<Item = IpAddr> {
        let (only, decoded) = match self {
            Self::Lazy { summary, .. } => (Some(summary.address.into()), None),
            Self::Decoded(attachment) => (None, Some(attachment.ips())),
        };
        only.into_iter().chain(decoded.into_iter().flatten())
    }
}

fn recent_kinds(samples: &[Arc<Record>]) -> impl Iterator<Item = Kind<'_>> {
    samples.iter().rev().take(RECENT_KINDS).filter_map(|sample| sample.kind())
}

impl Attachments {
    /// Reads the records from `start` on. Returns them with the place where they end.
    pub(crate) fn read(ledger: &Arc<String>, start: usize) -> Option<(Self, usize)> {
        let (mut list, mut end) = (Self::default(), start);
        while let Some(start) = match ledger.as_bytes().get(end)? {
            b'{' if list.is_empty() => Some(end),
            b',' if !list.is_empty() => Some(end + 1),
            b']' => None,
            _ => return None,
        } {
            let record;
            (record, end) = Record::read(ledger, start, &list.samples)?;
            list.append(record.into());
        }
        Some((list, end))
    }

    /// The reverse of [`Self::read`].
    pub(crate) fn write(&self, to: &mut impl io::Write) -> io::Result<()> {
        for (nth, record) in self.records.iter().enumerate() {
            to.write_all(if nth == 0 { b"" } else { b"," })?;
            match &**record {
                Record::Lazy { text, .. } => to.write_all(text.at(&text.own).as_bytes())?,
                Record::Decoded(attachment) => serde_json::to_writer(&mut *to, attachment)?,
            }
        }
        Ok(())
    }

    fn append(&mut self, record: Arc<Record>) {
        let kind = record.kind();
        if !recent_kinds(&self.samples).any(|seen| Some(seen) == kind) {
            self.samples.push(record.clone());
        }
        self.records.push(record);
    }

    /// Decodes them all, so ADD and DEL avoid it.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Attachment> + Clone {
        self.records.iter().filter_map(|record| record.decode())
    }

    /// At least one attachment of each kind.
    pub fn samples(&self) -> impl Iterator<Item = &Attachment> {
        self.samples.iter().filter_map(|record| record.decode())
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn find(&self, id: &AttachmentId) -> Option<&Attachment> {
        self.records.iter().find(|record| record.has_id(id))?.decode()
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.records.iter().flat_map(|record| record.ips())
    }

    pub fn holding(&self, address: IpAddr) -> impl Iterator<Item = &Attachment> {
        let holders =
            self.records.iter().filter(move |record| record.ips().any(|ip| ip == address));
        holders.filter_map(|record| record.decode())
    }

    /// Those whose host link should have this name, newest first.
    pub fn wanting_link(&self, name: &str) -> impl Iterator<Item = &Attachment> {
        let records = self.records.iter().rev().filter(|record| record.has_link(name));
        records.filter_map(|record| record.decode())
    }

    /// The records that have gone since this list was `earlier`, and those that are new. It decodes
    /// no other: a list changes only by losing records and by getting new ones at its end.
    pub(crate) fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> (Vec<&'a Attachment>, Vec<&'a Attachment>) {
        let mut rest = self.records.iter().peekable();
        let has_gone = |old: &&Arc<Record>| rest.next_if(|new| Arc::ptr_eq(old, new)).is_none();
        let gone = earlier.records.iter().filter(has_gone).filter_map(|it| it.decode()).collect();
        (gone, rest.filter_map(|record| record.decode()).collect())
    }

    pub(crate) fn push(&mut self, attachment: Attachment) {
        self.append(Record::Decoded(attachment.into()).into());
    }

    pub(crate) fn remove(&mut self, id: &AttachmentId) {
        let all = std::mem::take(self).records.into_iter();
        all.filter(|record| !record.has_id(id)).for_each(|record| self.append(record));
    }
}

impl PartialEq for Attachments {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Arc<Record>, _)| Arc::ptr_eq(a, b) || a.decode() == b.decode();
        self.len() == other.len() && self.records.iter().zip(&other.records).all(is_same)
    }
}

impl Serialize for Attachments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Attachments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut list = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|attachment| list.push(attachment));
        Ok(list)
    }
}
