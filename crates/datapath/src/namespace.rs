use std::{cell::OnceCell, io, rc::Rc};

use netlink_packet_route::RouteNetlinkMessage;
use rtnetlink::sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};
use tokio::runtime;

use crate::{Error, channel::Channel, nft::message::Message};

/// A connection to one network namespace.
pub struct Namespace {
    pub(crate) route: Channel<RouteNetlinkMessage>,
    nftables: OnceCell<Channel<Message>>,
}

impl Namespace {
    /// The namespace of the calling thread.
    pub fn current() -> Result<Self, Error> {
        let runtime = runtime::Builder::new_current_thread().enable_io().build();
        let route = runtime.and_then(|runtime| Channel::open(Rc::new(runtime), NETLINK_ROUTE));
        route.map(Self::over).map_err(Error::during(|| "open a netlink socket".into()))
    }

    pub(crate) fn over(route: Channel<RouteNetlinkMessage>) -> Self {
        Self { route, nftables: OnceCell::new() }
    }

    /// Opened on demand, and so always in the calling thread's namespace. It is kept, because
    /// closing it after a change waits for the kernel to retire the old state.
    pub(crate) fn nftables(&self) -> io::Result<&Channel<Message>> {
        if let Some(channel) = self.nftables.get() {
            return Ok(channel);
        }
        let channel = Channel::open(self.route.runtime.clone(), NETLINK_NETFILTER)?;
        Ok(self.nftables.get_or_init(|| channel))
    }
}
