//! Requests and their replies over one blocking netlink socket.
//!
//! Messages come from `rtnetlink`'s builders, but do not go through its async connection. There is
//! nothing to overlap: the kernel has queued its reply when `send` returns, and the next part of a
//! dump when the last has been read. A tokio runtime with two connections adds 0.18 ms to a
//! process that makes 30 requests, which is 7% of an ADD, and 0.5 MiB to its binary.
//!
//! The agent uses this socket too, since other programs fill the kernel's tables. The connection
//! decodes every entry of a dump into an unbounded queue, and ignores `NLM_F_DUMP_INTR`. Here an
//! entry can be skipped undecoded, only one is held at a time, and an interrupted dump is retried.

use std::{
    cell::{Cell, RefCell},
    io,
    marker::PhantomData,
    os::fd::{AsFd, OwnedFd},
    thread,
    time::Duration,
};

use netlink_packet_core::*;
use netlink_packet_netfilter::NetfilterMessage;
use nix::libc::MSG_DONTWAIT;
use nix::sys::socket::{setsockopt, sockopt};

use super::decode::{RawMessage, RawReply, decode, messages};

/// With their pauses, these take about five seconds.
const DUMP_ATTEMPTS: u64 = 100;
/// Twice the largest part of a dump.
pub const MAX_DATAGRAM: usize = 64 << 10;

/// Tells from a reply's raw payload whether it is worth decoding, which is most of a dump's cost.
pub type Prefilter<'a> = &'a dyn Fn(&[u8]) -> bool;
pub const DECODE_ALL: Prefilter = &|_| true;

type Visitor<'a> = &'a mut dyn FnMut(RawMessage);

pub type NetfilterSocket = Socket<NetfilterMessage, RawReply>;

pub struct Socket<Request, Reply = Request> {
    socket: netlink_sys::Socket,
    sequence: Cell<u32>,
    datagram: RefCell<Vec<u8>>,
    protocol: PhantomData<(Request, Reply)>,
}

impl<Request: Clone + NetlinkSerializable, Reply: NetlinkDeserializable> Socket<Request, Reply> {
    /// Opens a socket in the calling thread's namespace, where it stays.
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(protocol)?;
        // Strict checking makes the kernel honour the filters in a dump request.
        socket.set_netlink_get_strict_chk(true)?;
        let datagram = RefCell::new(Vec::with_capacity(MAX_DATAGRAM));
        Ok(Self { socket, sequence: Cell::new(0), datagram, protocol: PhantomData })
    }

    /// By which the kernel's notices name this socket as their cause. It is 0 until the first request.
    pub fn port(&self) -> io::Result<u32> {
        let mut address = netlink_sys::SocketAddr::new(0, 0);
        self.socket.get_address(&mut address).map(|()| address.port_number())
    }

    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.socket.as_fd().try_clone_to_owned()
    }

    pub fn change(&self, request: Request, flags: u16) -> io::Result<()> {
        self.batch(vec![(request, NLM_F_ACK | flags)])
    }

    /// Fails with `EEXIST` if the object is there already.
    pub fn create(&self, request: Request) -> io::Result<()> {
        self.change(request, NLM_F_CREATE | NLM_F_EXCL)
    }

    /// Sends the requests in one system call, and waits for each that has `NLM_F_ACK` among its
    /// flags. The first error ends the wait, also one about a request that asked for no answer.
    pub fn batch(&self, requests: Vec<(Request, u16)>) -> io::Result<()> {
        let acks = requests.iter().filter(|(_, flags)| flags & NLM_F_ACK != 0).count();
        self.send(requests)?;
        self.receive(acks, &mut |_| {}).map(drop)
    }

    pub fn get(&self, request: Request) -> io::Result<Reply> {
        self.send(vec![(request, 0)])?;
        let mut reply = None;
        self.receive(1, &mut |message| reply = decode(message))?;
        reply.ok_or_else(|| io::Error::other("the kernel's reply could not be decoded"))
    }

    /// Lists a kernel table, and collects what `keep` makes of each entry.
    pub fn dump<T>(
        &self,
        request: Request,
        keep: impl Fn(Reply) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        self.fold(request, DECODE_ALL, |kept: &mut Vec<T>, reply| kept.extend(keep(reply)))
    }

    /// Lists a kernel table, and passes each entry that `prefilter` accepts to `visit`. If the table
    /// changes meanwhile, the dump starts again with a fresh state.
    pub fn fold<State: Default>(
        &self,
        request: Request,
        prefilter: Prefilter,
        mut visit: impl FnMut(&mut State, Reply),
    ) -> io::Result<State> {
        for attempt in 0..DUMP_ATTEMPTS {
            let mut state = State::default();
            self.send(vec![(request.clone(), NLM_F_DUMP)])?;
            let interrupted = self.receive(1, &mut |message| {
                if prefilter(message.payload())
                    && let Some(reply) = decode(message)
                {
                    visit(&mut state, reply);
                }
            })?;
            if !interrupted {
                return Ok(state);
            }
            thread::sleep(Duration::from_millis(attempt));
        }
        Err(io::Error::other("the table keeps changing"))
    }

    fn send(&self, requests: Vec<(Request, u16)>) -> io::Result<()> {
        self.sequence.update(|sequence| sequence.wrapping_add(1));
        let mut bytes = Vec::new();
        for (request, flags) in requests {
            let mut header = NetlinkHeader::default();
            header.flags = NLM_F_REQUEST | flags;
            header.sequence_number = self.sequence.get();
            let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
            message.finalize();
            let start = bytes.len();
            bytes.resize(start + message.buffer_len().next_multiple_of(4), 0);
            message.serialize(bytes.get_mut(start..).unwrap_or_default());
        }
        // The kernel takes no message that is larger than the socket's buffer. Where the first
        // option is refused, as in a user namespace, the second gives what `wmem_max` allows.
        if bytes.len() > MAX_DATAGRAM
            && setsockopt(&self.socket, sockopt::SndBufForce, &bytes.len()).is_err()
        {
            setsockopt(&self.socket, sockopt::SndBuf, &bytes.len())?;
        }
        self.socket.send(&bytes, 0).map(drop)
    }

    /// Reads that many answers to the last `send`. Returns whether a dump was interrupted.
    fn receive(&self, answers: usize, visit: Visitor) -> io::Result<bool> {
        self.read_answers(answers, visit).inspect_err(|_| {
            // The rest of this answer would take the room that the next one needs.
            while self.read(&mut self.datagram.borrow_mut()).is_ok() {}
        })
    }

    fn read_answers(&self, mut pending: usize, visit: Visitor) -> io::Result<bool> {
        let mut interrupted = false;
        let mut datagram = self.datagram.borrow_mut();
        while pending > 0 {
            self.read(&mut datagram)?;
            for message in messages(&datagram) {
                if message.sequence_number() != self.sequence.get() {
                    continue;
                }
                if let Some(error) = error_in(&message) {
                    return Err(error);
                }
                interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
                if message.message_type() == NLMSG_DONE || message.flags() & NLM_F_MULTIPART == 0 {
                    pending = pending.saturating_sub(1);
                }
                if message.message_type() > NLMSG_OVERRUN {
                    visit(message);
                }
            }
        }
        Ok(interrupted)
    }

    /// An empty queue is an error: silence must not pass for success, or for an empty table.
    fn read(&self, datagram: &mut Vec<u8>) -> io::Result<()> {
        datagram.clear();
        self.socket.recv(datagram, MSG_DONTWAIT).map(drop)
    }
}

/// An acknowledgement and the end of a dump both start with an error number, which is 0 for success.
fn error_in(message: &RawMessage) -> Option<io::Error> {
    let code = i32::from_ne_bytes(*message.payload().first_chunk()?);
    let is_error = matches!(message.message_type(), NLMSG_ERROR | NLMSG_DONE) && code != 0;
    is_error.then(|| io::Error::from_raw_os_error(code.saturating_abs()))
}
