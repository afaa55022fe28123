use std::{io, rc::Rc};

use netlink_packet_netfilter::NetfilterMessage;
use netlink_packet_route::RouteNetlinkMessage;
use rtnetlink::sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};
use tokio::runtime;

use crate::{Error, channel::Channel};

/// A connection to one network namespace.
pub struct Namespace {
    pub(crate) route: Channel<RouteNetlinkMessage>,
}

impl Namespace {
    /// The namespace of the calling thread.
    pub fn current() -> Result<Self, Error> {
        let runtime = runtime::Builder::new_current_thread().enable_io().build();
        let route = runtime.and_then(|runtime| Channel::open(Rc::new(runtime), NETLINK_ROUTE));
        Ok(Self { route: route.map_err(Error::during(|| "open a netlink socket".into()))? })
    }

    /// Opened on demand, and so always in the calling thread's namespace.
    pub(crate) fn netfilter(&self) -> io::Result<Channel<NetfilterMessage>> {
        Channel::open(self.route.runtime.clone(), NETLINK_NETFILTER)
    }
}
