//! A netlink connection to one network namespace.

use std::{io, rc::Rc, thread, time::Duration};

use futures_util::StreamExt;
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage;
use rtnetlink::Handle;
use tokio::runtime::{self, Runtime};

use crate::Error;

/// A dump is void if the table changed under it. With their pauses, these take about five seconds.
const DUMP_TRIES: u64 = 100;

#[derive(Clone)]
pub struct Namespace {
    pub(crate) runtime: Rc<Runtime>,
    pub(crate) handle: Handle,
}

#[derive(Default)]
struct Answer {
    messages: Vec<RouteNetlinkMessage>,
    interrupted: bool,
}

impl Namespace {
    /// The namespace of the calling thread.
    pub fn current() -> Result<Self, Error> {
        let open = || {
            let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
            let handle = connect(runtime.handle())?;
            Ok(Self { runtime: Rc::new(runtime), handle })
        };
        open().map_err(Error::during(|| "open a netlink socket".into()))
    }

    pub(crate) fn change(&self, message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        self.exchange(message, NLM_F_ACK | flags).map(drop)
    }

    /// Asks for an acknowledgement too: the library skips a reply that it cannot decode, and the
    /// request would then never end.
    pub(crate) fn get(&self, message: RouteNetlinkMessage) -> io::Result<RouteNetlinkMessage> {
        let reply = self.exchange(message, NLM_F_ACK)?.messages.pop();
        reply.ok_or_else(|| io::Error::other("the kernel's reply could not be decoded"))
    }

    pub(crate) fn dump(
        &self,
        message: RouteNetlinkMessage,
    ) -> io::Result<Vec<RouteNetlinkMessage>> {
        for attempt in 0..DUMP_TRIES {
            let answer = self.exchange(message.clone(), NLM_F_DUMP)?;
            if !answer.interrupted {
                return Ok(answer.messages);
            }
            thread::sleep(Duration::from_millis(attempt));
        }
        Err(io::Error::other("the table keeps changing"))
    }

    fn exchange(&self, message: RouteNetlinkMessage, flags: u16) -> io::Result<Answer> {
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | flags;
        let mut replies = self.handle.clone().request(request).map_err(io::Error::other)?;
        self.runtime.block_on(async {
            let mut answer = Answer::default();
            while let Some(reply) = replies.next().await {
                match reply.payload {
                    NetlinkPayload::Error(error) if error.code.is_some() => {
                        return Err(error.to_io());
                    }
                    NetlinkPayload::Error(_) => return Ok(answer),
                    NetlinkPayload::Done(done) if done.code < 0 => {
                        return Err(io::Error::from_raw_os_error(done.code.saturating_neg()));
                    }
                    NetlinkPayload::Done(_) => {
                        answer.interrupted |= reply.header.flags & NLM_F_DUMP_INTR != 0;
                        return Ok(answer);
                    }
                    NetlinkPayload::InnerMessage(message) => {
                        answer.interrupted |= reply.header.flags & NLM_F_DUMP_INTR != 0;
                        answer.messages.push(message);
                    }
                    _ => {}
                }
            }
            // Silence must not pass for success, or for an empty table.
            Err(io::Error::other("the netlink connection closed"))
        })
    }
}

/// Opens a socket in the calling thread's namespace, where it stays whichever thread uses it.
pub(crate) fn connect(runtime: &runtime::Handle) -> io::Result<Handle> {
    let _context = runtime.enter();
    // Strict checking makes the kernel honour the filters in a dump request.
    let (mut connection, handle, _) = rtnetlink::new_connection_with_strict_check()?;
    connection.set_forward_ack(true);
    connection.set_forward_done(true);
    runtime.spawn(connection);
    Ok(handle)
}
