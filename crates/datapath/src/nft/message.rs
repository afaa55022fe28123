//! The attributes of nf_tables messages, numbered as in `linux/netfilter/nf_tables.h`. The
//! netfilter crate has types for only some of the expressions that we need, so all are built alike.

use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED};

pub type Attribute = DefaultNla;

pub fn bytes(kind: u16, value: &[u8]) -> Attribute {
    DefaultNla::new(kind, value.into())
}

pub fn number(kind: u16, value: u32) -> Attribute {
    bytes(kind, &value.to_be_bytes())
}

pub fn text(kind: u16, value: &str) -> Attribute {
    bytes(kind, &[value.as_bytes(), &[0]].concat())
}

pub fn nested(kind: u16, attributes: &[Attribute]) -> Attribute {
    bytes(kind | NLA_F_NESTED, &emitted(attributes))
}

/// A value where a verdict could also stand.
pub fn data(kind: u16, value: &[u8]) -> Attribute {
    nested(kind, &[bytes(1, value)])
}

pub fn emitted(attributes: &[Attribute]) -> Vec<u8> {
    let mut buffer = vec![0; attributes.buffer_len()];
    attributes.emit(&mut buffer);
    buffer
}
