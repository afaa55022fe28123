//! The least that a routed pod can cost: only the netlink messages of an ADD or a DEL.
//!
//! It keeps no state and picks nothing. Its input is `detach` or `wait`, and a number that gives
//! the link its index and the pod its address. A DEL that waits sends one message, and the kernel
//! keeps it long after the link has gone. One that detaches has a copy send that message, and
//! returns once the link has gone.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::libc::{self, c_int};
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{ForkResult, close, fork};

const FIRST_HOST_INDEX: u32 = 1000;
const POD_INDEX: u32 = 100;
const GATEWAY: [u8; 4] = [169, 254, 1, 1];
const HOST_MAC: [u8; 6] = [0xaa; 6];
const INET: u8 = libc::AF_INET as u8;
const CREATE: c_int = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
const VETH_INFO_PEER: u16 = 1;
const RTNH_F_ONLINK: u32 = 4;

fn main() -> io::Result<()> {
    let input = io::read_to_string(io::stdin())?;
    let parsed = input.split_once(' ').and_then(|(how, pod)| Some((how, pod.parse().ok()?)));
    let (how, pod): (_, u16) = parsed.ok_or_else(|| io::Error::other("send `detach|wait N`"))?;
    let index = FIRST_HOST_INDEX + u32::from(pod);
    match (env::var("CNI_COMMAND").as_deref(), how) {
        (Ok("ADD"), _) => add(pod, index),
        (Ok("DEL"), "wait") => delete(index),
        (Ok("DEL"), _) => detach(index),
        _ => Err(io::Error::other("set CNI_COMMAND to ADD or DEL")),
    }
}

fn add(pod: u16, index: u32) -> io::Result<()> {
    let sandbox = File::open(env::var_os("CNI_NETNS").unwrap_or_default())?;
    let [high, low] = pod.to_be_bytes();
    let address = [10, 255, high, low];
    let end = |name: &str| {
        let queues = [libc::IFLA_NUM_TX_QUEUES, libc::IFLA_NUM_RX_QUEUES];
        let queues = queues.map(|kind| attribute(kind, &1u32.to_ne_bytes())).concat();
        [attribute(libc::IFLA_IFNAME, name.as_bytes()), queues].concat()
    };
    let namespace = attribute(libc::IFLA_NET_NS_FD, &sandbox.as_raw_fd().to_ne_bytes());
    let peer =
        attribute(VETH_INFO_PEER, &[link(POD_INDEX, false), end("eth0"), namespace].concat());
    let kind = [attribute(libc::IFLA_INFO_KIND, b"veth"), attribute(libc::IFLA_INFO_DATA, &peer)];
    let pair = [
        link(index, true),
        end(&format!("floor{pod}")),
        attribute(libc::IFLA_ADDRESS, &HOST_MAC),
        attribute(libc::IFLA_LINKINFO, &kind.concat()),
    ];
    let mut host = Netlink::open()?;
    host.ask(libc::RTM_NEWLINK, CREATE, &pair)?;
    let to_pod = [route(32, libc::RT_SCOPE_LINK, 0, index), attribute(libc::RTA_DST, &address)];
    host.ask(libc::RTM_NEWROUTE, CREATE, &to_pod)?;

    setns(&sandbox, CloneFlags::CLONE_NEWNET)?;
    let mut inside = Netlink::open()?;
    inside.ask(libc::RTM_SETLINK, 0, &[link(POD_INDEX, true)])?;
    let on_link = |prefix| [[INET, prefix, 0, 0], POD_INDEX.to_ne_bytes()].concat();
    inside.ask(libc::RTM_NEWADDR, CREATE, &[on_link(32), attribute(libc::IFA_LOCAL, &address)])?;
    let gateway = [
        on_link(0),
        [libc::NUD_PERMANENT.to_ne_bytes(), [0, 0]].concat(),
        attribute(libc::NDA_DST, &GATEWAY),
        attribute(libc::NDA_LLADDR, &HOST_MAC),
    ];
    inside.ask(libc::RTM_NEWNEIGH, CREATE, &gateway)?;
    let default = route(0, libc::RT_SCOPE_UNIVERSE, RTNH_F_ONLINK, POD_INDEX);
    inside.ask(libc::RTM_NEWROUTE, CREATE, &[default, attribute(libc::RTA_GATEWAY, &GATEWAY)])
}

fn delete(index: u32) -> io::Result<()> {
    Netlink::open()?.ask(libc::RTM_DELLINK, 0, &[link(index, false)])
}

#[allow(unsafe_code)]
fn detach(index: u32) -> io::Result<()> {
    // SAFETY: the program has one thread.
    if let ForkResult::Child = unsafe { fork() }? {
        [libc::STDOUT_FILENO, libc::STDERR_FILENO].into_iter().try_for_each(close)?;
        return delete(index);
    }
    let (mut host, began) = (Netlink::open()?, Instant::now());
    while began.elapsed() < Duration::from_secs(30) {
        thread::sleep(began.elapsed() / 8);
        match host.ask(libc::RTM_GETLINK, 0, &[link(index, false)]) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
            present => present?,
        }
    }
    Err(io::Error::other("the copy did not delete the link"))
}

/// An `ifinfomsg`.
fn link(index: u32, up: bool) -> Vec<u8> {
    [0, index, up.into(), up.into()].map(u32::to_ne_bytes).concat()
}

/// An `rtmsg` for the main table, and the link that the route leaves by.
fn route(prefix: u8, scope: u8, flags: u32, link: u32) -> Vec<u8> {
    let head =
        [INET, prefix, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, scope, libc::RTN_UNICAST];
    [&head[..], &flags.to_ne_bytes(), &attribute(libc::RTA_OIF, &link.to_ne_bytes())].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

struct Netlink(File);

impl Netlink {
    fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        Ok(Self(socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?.into()))
    }

    /// Sends one message, and reads the one that answers it.
    fn ask(&mut self, kind: u16, flags: c_int, parts: &[Vec<u8>]) -> io::Result<()> {
        let acknowledge = if kind == libc::RTM_GETLINK { 0 } else { libc::NLM_F_ACK };
        let flags = (libc::NLM_F_REQUEST | acknowledge | flags) as u16;
        let body = parts.concat();
        let length = (16 + body.len() as u32).to_ne_bytes();
        let head = [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
        self.0.write_all(&[head, body].concat())?;
        // The kernel drops what does not fit.
        let mut answer = [0; 20];
        self.0.read_exact(&mut answer)?;
        let [_, _, _, _, kind_0, kind_1, .., a, b, c, d] = answer;
        let is_verdict = c_int::from(u16::from_ne_bytes([kind_0, kind_1])) == libc::NLMSG_ERROR;
        match i32::from_ne_bytes([a, b, c, d]) {
            code if is_verdict && code != 0 => Err(io::Error::from_raw_os_error(-code)),
            _ => Ok(()),
        }
    }
}
