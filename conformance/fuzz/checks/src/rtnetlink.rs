//! The kernel's replies and events about links, addresses, routes and rules. No socket is opened.
//!
//! Netlink is in the machine's byte order, and the seeds are little-endian.

use std::iter;

use azcni_kernel::{
    Address, Link,
    monitor::EventFilter,
    parsers::{Reply, is_noticed, raw_destination, replies},
};

const MESSAGE_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
const RTA_DST: u16 = 1;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
/// A message's type, the size of its own header, and an attribute that takes at least four bytes.
const KINDS: [(u16, usize, u16); 4] = [
    (16, 16, 4), // RTM_NEWLINK and IFLA_MTU
    (20, 8, 1),  // RTM_NEWADDR and IFA_ADDRESS
    (24, 12, 4), // RTM_NEWROUTE and RTA_OIF
    (32, 12, 6), // RTM_NEWRULE and FRA_PRIORITY
];

pub fn check(input: &[u8]) {
    // These must not panic.
    let _ = (replies(input), is_noticed(input, &EventFilter::default()));

    // Most changes would make the length wrong, so the rest takes the input for one message.
    let (Some(kind), Some(payload)) = (number(input, 4), input.get(MESSAGE_HEADER..)) else {
        return;
    };
    let datagram = message(kind, payload);
    let Some(reply) = replies(&datagram).pop().expect("a whole message is found") else { return };
    let twice = replies(&datagram.repeat(2));
    assert!(twice.len() == 2 && twice.iter().all(|it| it.as_ref() == Some(&reply)));
    survives_a_bad_attribute(kind, payload, &reply);
    match reply {
        Reply::Link(Link { index: link, .. }) | Reply::Address(Address { link, .. }) => {
            let filter = EventFilter { links: [link].into(), ..EventFilter::default() };
            assert!(is_noticed(&datagram, &filter), "a change of a watched link is missed");
        }
        // Routes are chosen by their raw destination before they are decoded.
        Reply::Route(route) if has_one_destination(payload) => {
            assert_eq!(raw_destination(payload), Some(route.destination));
        }
        _ => {}
    }
}

/// An object that was skipped for one attribute would pass for absent.
fn survives_a_bad_attribute(kind: u16, payload: &[u8], reply: &Reply) {
    let (_, size, attribute) = KINDS.into_iter().find(|it| it.0 == kind).unwrap();
    let (header, attributes) = payload.split_at(size);
    let one_byte = [5_u16.to_ne_bytes(), attribute.to_ne_bytes(), [0; 2], [0; 2]].concat();
    let damaged = message(kind, &[header, &one_byte, attributes].concat());
    assert_eq!(replies(&damaged).pop().flatten().as_ref(), Some(reply));
}

/// The kernel never sends two, or one of another family.
fn has_one_destination(route: &[u8]) -> bool {
    let mut at = ROUTE_HEADER;
    let attributes = iter::from_fn(|| {
        let length = usize::from(number(route, at)?);
        let value = route.get(at + 4..at + length)?;
        // The top two bits are flags.
        let kind = number(route, at + 2)? & 0x3fff;
        at += length.next_multiple_of(4);
        Some((kind, value.len()))
    });
    let destinations: Vec<_> = attributes.filter(|(kind, _)| *kind == RTA_DST).collect();
    matches!((route, &*destinations), ([AF_INET, ..], [(_, 4)]) | ([AF_INET6, ..], [(_, 16)]))
}

fn message(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(MESSAGE_HEADER + payload.len()).unwrap();
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &[0; 10], payload].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn number(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes)
}
