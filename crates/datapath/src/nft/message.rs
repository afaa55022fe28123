//! The attributes of nf_tables messages, numbered as in `linux/netfilter/nf_tables.h`. The
//! netfilter crate has types for only some of the expressions that we need, so all are built alike.

use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NLA_F_NESTED, NLA_HEADER_SIZE, NetlinkDeserializable,
    NetlinkHeader, NetlinkSerializable, NlasIterator,
};
use netlink_packet_netfilter::NetfilterMessage;

/// The family, version and resource that come before the attributes.
const HEADER: usize = 4;

/// Replies stay bytes. Every ADD reads the rules, and needs only their comments: decoding their
/// expressions too took most of its instructions.
#[derive(Clone, Debug)]
pub enum Message {
    Request(NetfilterMessage),
    /// Its attributes.
    Reply(Vec<u8>),
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        if let Self::Request(request) = self {
            NetlinkSerializable::message_type(request)
        } else {
            0
        }
    }

    fn buffer_len(&self) -> usize {
        if let Self::Request(request) = self { NetlinkSerializable::buffer_len(request) } else { 0 }
    }

    fn serialize(&self, buffer: &mut [u8]) {
        if let Self::Request(request) = self {
            request.serialize(buffer);
        }
    }
}

impl NetlinkDeserializable for Message {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self::Reply(payload.get(HEADER..).unwrap_or_default().into()))
    }
}

/// The values of the attributes at a path of kinds, each nested in the one before.
pub fn values<'a>(attributes: &'a [u8], path: &[u16]) -> Vec<&'a [u8]> {
    let Some((&kind, rest)) = path.split_first() else { return vec![attributes] };
    let found = NlasIterator::new(attributes)
        .map_while(Result::ok)
        .filter(|attribute| attribute.kind() == kind);
    let contents = found.filter_map(|attribute| {
        let length = usize::from(attribute.length());
        attribute.into_inner().get(NLA_HEADER_SIZE..length)
    });
    contents.flat_map(|content| values(content, rest)).collect()
}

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
