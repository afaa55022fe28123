//! Request and answer over one netlink socket, of any family.

use std::{fmt::Debug, io, rc::Rc, thread, time::Duration};

use futures_util::{Stream, StreamExt};
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use rtnetlink::{
    proto::{self, ConnectionHandle},
    sys::{AsyncSocket, SocketAddr},
};
use tokio::runtime::{self, Runtime};

/// A dump is void if the table changed under it. With their pauses, these take about five seconds.
const DUMP_TRIES: u64 = 100;

pub trait Message:
    Clone + Debug + NetlinkSerializable + NetlinkDeserializable + Send + Unpin + 'static
{
}

impl<T: Clone + Debug + NetlinkSerializable + NetlinkDeserializable + Send + Unpin + 'static>
    Message for T
{
}

pub struct Channel<T: Message> {
    pub runtime: Rc<Runtime>,
    pub handle: ConnectionHandle<T>,
}

struct Answer<T> {
    messages: Vec<T>,
    interrupted: bool,
}

/// Opens a socket in the calling thread's namespace, where it stays whichever thread uses it.
pub fn connect<T: Message>(
    runtime: &runtime::Handle,
    protocol: isize,
) -> io::Result<ConnectionHandle<T>> {
    let _context = runtime.enter();
    let (mut connection, handle, _) = proto::new_connection(protocol)?;
    // Strict checking makes the kernel honour the filters in a dump request.
    connection.socket_mut().socket_mut().set_netlink_get_strict_chk(true)?;
    connection.set_forward_ack(true);
    connection.set_forward_done(true);
    runtime.spawn(connection);
    Ok(handle)
}

impl<T: Message> Channel<T> {
    pub fn open(runtime: Rc<Runtime>, protocol: isize) -> io::Result<Self> {
        Ok(Self { handle: connect(runtime.handle(), protocol)?, runtime })
    }

    pub fn change(&self, message: T, flags: u16) -> io::Result<()> {
        self.exchange(message, NLM_F_ACK | flags).map(drop)
    }

    /// Asks for an acknowledgement too: the library skips a reply that it cannot decode, and the
    /// request would then never end.
    pub fn get(&self, message: T) -> io::Result<T> {
        let reply = self.exchange(message, NLM_F_ACK)?.messages.pop();
        reply.ok_or_else(|| io::Error::other("the kernel's reply could not be decoded"))
    }

    pub fn dump(&self, message: T) -> io::Result<Vec<T>> {
        for attempt in 0..DUMP_TRIES {
            let answer = self.exchange(message.clone(), NLM_F_DUMP)?;
            if !answer.interrupted {
                return Ok(answer.messages);
            }
            thread::sleep(Duration::from_millis(attempt));
        }
        Err(io::Error::other("the table keeps changing"))
    }

    /// Sends the messages in one system call, and waits for each that has `NLM_F_ACK` among its
    /// flags. The first error ends the wait, also one about a message that asked for no answer.
    pub fn batch(&self, messages: Vec<(T, u16)>) -> io::Result<()> {
        let acks = messages.iter().filter(|(_, flags)| flags & NLM_F_ACK != 0).count();
        let requests = messages.into_iter().map(|(message, flags)| request(message, flags));
        let mut replies =
            self.handle.request_batch(requests, SocketAddr::new(0, 0)).map_err(|_| closed())?;
        (0..acks).try_for_each(|_| self.runtime.block_on(gather(&mut replies)).map(drop))
    }

    fn exchange(&self, message: T, flags: u16) -> io::Result<Answer<T>> {
        let request = request(message, flags);
        let replies = self.handle.request(request, SocketAddr::new(0, 0)).map_err(|_| closed())?;
        self.runtime.block_on(gather(replies))
    }
}

fn request<T>(message: T, flags: u16) -> NetlinkMessage<T> {
    let mut request =
        NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
    request.header.flags = NLM_F_REQUEST | flags;
    request
}

async fn gather<T>(
    mut replies: impl Stream<Item = NetlinkMessage<T>> + Unpin,
) -> io::Result<Answer<T>> {
    let mut answer = Answer { messages: Vec::new(), interrupted: false };
    while let Some(reply) = replies.next().await {
        answer.interrupted |= reply.header.flags & NLM_F_DUMP_INTR != 0;
        match reply.payload {
            NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
            NetlinkPayload::Done(done) if done.code < 0 => {
                return Err(io::Error::from_raw_os_error(done.code.saturating_neg()));
            }
            NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(answer),
            NetlinkPayload::InnerMessage(message) => answer.messages.push(message),
            _ => {}
        }
    }
    // Silence must not pass for success, or for an empty table.
    Err(closed())
}

fn closed() -> io::Error {
    io::Error::other("the netlink connection closed")
}
