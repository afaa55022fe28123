//! Kernel state as data, so that one list can be applied, compared and printed.

use std::{fmt, io, net::IpAddr};

use netlink_packet_route::link::LinkAttribute;

use crate::{Address, Error, Link, MAIN_TABLE, Namespace, Route, address::family, sysctl};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    Up {
        link: u32,
    },
    Mac {
        link: u32,
        mac: [u8; 6],
    },
    Alias {
        link: u32,
        text: String,
    },
    Altname {
        link: u32,
        name: String,
    },
    Address(Address),
    Route(Route),
    /// A permanent entry.
    Neighbour {
        link: u32,
        address: IpAddr,
        mac: [u8; 6],
    },
    /// Looks up `table` for packets from `source`. Its priority is the table's number.
    SourceRule {
        source: IpAddr,
        table: u32,
    },
    /// A path below `/proc/sys/net`. Only for the process's own namespace.
    Sysctl {
        key: String,
        value: &'static str,
    },
}

impl Namespace {
    /// Makes `object` unless it is there. Where something else is in its place, that is a conflict.
    pub fn ensure(&self, object: &Object) -> Result<(), Error> {
        match self.add(object).map_err(Error::during(|| format!("set up {object}"))) {
            Err(error) if error.is_conflict() && self.has(object)? => Ok(()),
            outcome => outcome,
        }
    }

    fn add(&self, object: &Object) -> io::Result<()> {
        match *object {
            Object::Up { link } => self.set_state(link, true),
            Object::Mac { link, mac } => {
                self.set_attribute(link, LinkAttribute::Address(mac.into()))
            }
            Object::Alias { link, ref text } => self.set_alias(link, text),
            Object::Altname { link, ref name } => self.add_altname(link, name),
            Object::Address(address) => self.add_address(address),
            Object::Route(ref route) => self.add_route(route),
            Object::Neighbour { link, address, mac } => self.add_neighbour(link, address, mac),
            Object::SourceRule { source, table } => self.add_source_rule(source, table),
            Object::Sysctl { ref key, value } => sysctl::set(key, value),
        }
    }

    pub fn has(&self, object: &Object) -> Result<bool, Error> {
        let link_is =
            |index, holds: &dyn Fn(Link) -> bool| Ok(self.link(index)?.is_some_and(holds));
        let found = match *object {
            Object::Up { link } => return link_is(link, &|link| link.up),
            Object::Mac { link, mac } => return link_is(link, &|link| link.mac == Some(mac)),
            Object::Alias { link, ref text } => return link_is(link, &|link| link.alias == *text),
            Object::Altname { link, ref name } => {
                return link_is(link, &|link| link.altnames.contains(name));
            }
            Object::Address(address) => self
                .dump_addresses(family(address.network.ip()), None)
                .map(|all| all.contains(&address)),
            Object::Route(ref route) => self.has_route(route),
            Object::Neighbour { link, address, mac } => self.has_neighbour(link, address, mac),
            Object::SourceRule { source, table } => self.has_source_rule(source, table),
            Object::Sysctl { ref key, value } => sysctl::holds(key, value),
        };
        found.map_err(Error::during(|| format!("look for {object}")))
    }

    /// Removes a neighbour entry that [`Self::has`] has found.
    pub fn remove_neighbour(&self, link: u32, address: IpAddr) -> Result<(), Error> {
        self.delete_neighbour(link, address)
            .map_err(Error::during(|| format!("remove neighbour {address}")))
    }

    /// Removes `object` if it is of a kind that outlives its link.
    pub fn clear(&self, object: &Object) -> Result<(), Error> {
        let Object::SourceRule { source, table } = *object else {
            return Ok(());
        };
        self.delete_source_rule(source, table).map_err(Error::during(|| format!("remove {object}")))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = |mac: &[u8; 6]| mac.map(|octet| format!("{octet:02x}")).join(":");
        match self {
            Self::Up { .. } => write!(f, "link state up"),
            Self::Mac { mac, .. } => write!(f, "MAC {}", hex(mac)),
            Self::Alias { .. } => write!(f, "the link's alias"),
            Self::Altname { name, .. } => write!(f, "altname {name}"),
            Self::Address(address) => write!(f, "address {}", address.network),
            Self::Route(route) => {
                write!(f, "route {}", route.destination)?;
                route.gateway.iter().try_for_each(|gateway| write!(f, " via {gateway}"))?;
                route
                    .table
                    .iter()
                    .filter(|&&table| table != MAIN_TABLE)
                    .try_for_each(|table| write!(f, " in table {table}"))
            }
            Self::Neighbour { address, mac, .. } => {
                write!(f, "neighbour {address} at {}", hex(mac))
            }
            Self::SourceRule { source, table } => write!(f, "rule from {source} lookup {table}"),
            Self::Sysctl { key, value } => write!(f, "sysctl net/{key}={value}"),
        }
    }
}
