//! Sends what the policies deny, to and from a node's sandboxes, from before each ADD until the
//! sandbox ends. Nothing may arrive.
//!
//! No probe is ever answered, so the kernel judges each one as the first packet of a connection.
//! A flush of the ruleset opens the pods. So none is sent from the start of a flush until the table is
//! back, and each bears the count of flushes, which excuses one that the kernel had put off.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Mutex, MutexGuard};

use azcni_lab::{Node, Pod};

use crate::datagrams::{arrivals, port_of, send, socket};
use crate::policies::{Access, FIRST_OPEN_PORT};
use crate::sandboxes::label;

/// No policy opens it.
const DENIED_PORT: u16 = 7000;
/// How often a working engine may be seen not to have put its table back, before the excuse ends.
const MOST_LOOKS: u32 = 30;

pub(super) struct Denials {
    /// Both are the observer's. With only one, the probes of the two directions would answer each other.
    sender: UdpSocket,
    inbox: UdpSocket,
    inbox_address: SocketAddr,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By container.
    sandboxes: BTreeMap<String, Sandbox>,
    /// How many flushes are under way, and how many have begun.
    flushing: usize,
    flushes: u64,
    /// Set while the table may be missing, to how often it has been looked for.
    looks: Option<u32>,
    sent: usize,
    breaches: Vec<String>,
}

struct Sandbox {
    label: String,
    /// It keeps the namespace alive.
    socket: UdpSocket,
    is_closed: bool,
    addresses: BTreeSet<Ipv4Addr>,
}

impl Denials {
    pub fn new(observer: &Node) -> Self {
        let (sender, inbox) = (socket(observer, 0), socket(observer, 0));
        let inbox_address = (observer.address(), port_of(&inbox)).into();
        Self { sender, inbox, inbox_address, state: Mutex::default() }
    }

    /// A closed pod is probed where an open one would hear, which shows if it has another's rules.
    pub fn add(&self, pod: &Pod) {
        let is_closed = Access::of(&pod.name) == Access::Closed;
        let socket = socket(pod, if is_closed { FIRST_OPEN_PORT } else { DENIED_PORT });
        let sandbox = Sandbox { label: label(pod), socket, is_closed, addresses: BTreeSet::new() };
        self.state().sandboxes.insert(pod.container.clone(), sandbox);
    }

    /// Probes one sandbox at once, and from now on, at the addresses that it has or may be getting.
    pub fn aim(&self, pod: &Pod, addresses: BTreeSet<Ipv4Addr>) {
        let state = &mut *self.state();
        let Some(sandbox) = state.sandboxes.get_mut(&pod.container) else { return };
        sandbox.addresses = addresses;
        if state.looks.is_none() {
            state.sent += self.send_for(sandbox, state.flushes);
        }
    }

    /// Call it before the sandbox's namespace ends.
    pub fn remove(&self, container: &str) {
        let state = &mut *self.state();
        let sandbox = state.sandboxes.remove(container);
        state.breaches.extend(sandbox.and_then(|it| it.breach(state.flushes)));
    }

    /// Probes every sandbox once. Returns how many probes were sent since the last call, and what passed.
    pub fn probe(&self) -> (usize, Vec<String>) {
        let state = &mut *self.state();
        if state.looks.is_none() {
            let sandboxes = state.sandboxes.values();
            state.sent += sandboxes.map(|it| self.send_for(it, state.flushes)).sum::<usize>();
        }
        self.listen(state);
        (mem::take(&mut state.sent), mem::take(&mut state.breaches))
    }

    /// Runs a flush of the ruleset.
    pub fn excusing(&self, flush: impl FnOnce()) {
        {
            let state = &mut *self.state();
            self.listen(state);
            (state.flushing, state.flushes) = (state.flushing + 1, state.flushes + 1);
            state.looks = Some(0);
        }
        flush();
        self.state().flushing -= 1;
    }

    /// Ends the excuse of a flush, if there is one and it is due. `has_table` returns `None` while
    /// there is no engine that could restore the table.
    pub fn follow_flush(&self, has_table: impl FnOnce() -> Option<bool>) {
        let State { looks: Some(looks), flushing: 0, flushes, .. } = *self.state() else { return };
        let Some(has_table) = has_table() else { return };
        let mut state = self.state();
        if state.flushes == flushes {
            state.looks = (!has_table && looks < MOST_LOOKS).then_some(looks + 1);
        }
    }

    fn send_for(&self, sandbox: &Sandbox, stamp: u64) -> usize {
        let port = port_of(&sandbox.socket);
        sandbox.addresses.iter().for_each(|&address| send(&self.sender, stamp, (address, port)));
        if sandbox.is_closed {
            send(&sandbox.socket, stamp, self.inbox_address);
        }
        sandbox.addresses.len() + usize::from(sandbox.is_closed)
    }

    fn listen(&self, State { sandboxes, flushes, breaches, .. }: &mut State) {
        breaches.extend(sandboxes.values().filter_map(|it| it.breach(*flushes)));
        let escaped = arrivals(&self.inbox).filter(|(stamp, _)| stamp == flushes);
        let describe = |sender| format!("the closed pod at {sender} reached another node");
        breaches.extend(escaped.map(|(_, sender)| describe(sender.ip())));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Sandbox {
    fn breach(&self, flushes: u64) -> Option<String> {
        let heard = arrivals(&self.socket).filter(|(stamp, _)| *stamp == flushes).count();
        (heard > 0).then(|| format!("{} heard a denied probe", self.label))
    }
}
