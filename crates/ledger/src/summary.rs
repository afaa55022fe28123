//! Reads what every call needs of an attachment's record, without decoding the record.
//!
//! This understands only records as this release writes them, with one IPv4 address and a link.
//! Any other is left to serde, which made an ADD 4% to 6% slower when it read all of them.

use std::{net::Ipv4Addr, ops::Range};

/// A record's address, and where three of its strings are in the ledger's text.
#[derive(Debug)]
pub struct Summary {
    pub address: Ipv4Addr,
    pub network: Range<usize>,
    pub container: Range<usize>,
    pub link: Range<usize>,
    /// Whether the pod's name and its UID are there, before the link.
    pub optional: [bool; 2],
}

impl Summary {
    /// Of the record that begins at `start`. It vouches for the JSON up to the end of the link's name.
    pub fn of(text: &str, start: usize) -> Option<Self> {
        let mut position = start;
        // Skips `prefix`, and returns the place of what follows it, up to the byte `end`.
        let mut after = |prefix: &str, end: u8| {
            let rest = text.get(position..)?.strip_prefix(prefix)?;
            let start = position + prefix.len();
            position = start + memchr::memchr(end, rest.as_bytes())?;
            Some(start..position)
        };
        let network = after(r#"{"network":""#, b'"')?;
        let container = after(r#"","container":""#, b'"')?;
        after(r#"","ifname":""#, b'"')?;
        let optional = [r#"","pod":""#, r#"","uid":""#].map(|key| after(key, b'"').is_some());
        let address = text.get(after(r#"","addresses":[""#, b'/')?)?.parse().ok()?;
        text.get(after("/", b'"')?)?.parse::<u8>().ok().filter(|&length| length <= 32)?;
        let since = text.get(after(r#""],"since":"#, b',')?)?;
        since.parse::<u64>().ok().filter(|_| !since.starts_with(['0', '+']))?;
        let link = after(r#","wiring":{"link":""#, b'"')?;
        // With no backslash, each quote starts or ends a string.
        let bytes = text.get(start..link.end)?.as_bytes();
        let is_plain = memchr::memchr(b'\\', bytes).is_none() && !has_control_character(bytes);
        is_plain.then_some(Self { address, network, container, link, optional })
    }
}

/// A build that is optimised for size vectorises no loop, and one byte at a time this took a
/// twentieth of an ADD with 1,100 pods.
fn has_control_character(bytes: &[u8]) -> bool {
    let in_each_byte = |byte| u64::from_ne_bytes([byte; 8]);
    // Only a byte below a space gains its top bit when a space is subtracted.
    let has_one =
        |word: u64| word.wrapping_sub(in_each_byte(b' ')) & !word & in_each_byte(0x80) != 0;
    let (words, rest) = bytes.as_chunks();
    words.iter().any(|&word| has_one(u64::from_ne_bytes(word))) || rest.iter().any(|&it| it < b' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_character_is_found_at_any_place_and_no_other_byte_is_taken_for_one() {
        for around in [b' ', b'a', 0x7f, 0x80, 0x9f, 0xff] {
            for (byte, place) in (0..=255).flat_map(|byte| (0..19).map(move |place| (byte, place)))
            {
                let mut bytes = [around; 19];
                bytes[place] = byte;
                assert_eq!(has_control_character(&bytes), byte < b' ', "{bytes:?}");
            }
        }
    }
}
