use std::{cell::OnceCell, io, rc::Rc};

use netlink_packet_netfilter::NetfilterMessage;
use netlink_packet_route::RouteNetlinkMessage;
use rtnetlink::sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};
use tokio::runtime;

use crate::{Error, channel::Channel};

/// A connection to one network namespace.
pub struct Namespace {
    pub(crate) route: Channel<RouteNetlinkMessage>,
    netfilter: OnceCell<Channel<NetfilterMessage>>,
}

impl Namespace {
    /// The namespace of the calling thread.
    pub fn current() -> Result<Self, Error> {
        let runtime = runtime::Builder::new_current_thread().enable_io().build();
        let route = runtime.and_then(|runtime| Channel::open(Rc::new(runtime), NETLINK_ROUTE));
        route.map(Self::over).map_err(Error::during(|| "open a netlink socket".into()))
    }

    pub(crate) fn over(route: Channel<RouteNetlinkMessage>) -> Self {
        Self { route, netfilter: OnceCell::new() }
    }

    /// Opened on demand, and so always in the calling thread's namespace. It is kept, because
    /// closing it after a change waits for the kernel to retire the old state.
    pub(crate) fn netfilter(&self) -> io::Result<&Channel<NetfilterMessage>> {
        if let Some(channel) = self.netfilter.get() {
            return Ok(channel);
        }
        let channel = Channel::open(self.route.runtime.clone(), NETLINK_NETFILTER)?;
        Ok(self.netfilter.get_or_init(|| channel))
    }
}
