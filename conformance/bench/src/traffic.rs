//! TCP between two pods of one node, with each end pinned to a core.
//!
//! The machine's speed drifts by more than the differences that are judged. So the nodes take many
//! short turns, and each ratio is the median of the ratios within a round.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use azcni_lab::{Host, Lab, Pod};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::candidate::{Candidate, Kind};
use crate::report::{Bound, Report, heading, row};
use crate::sizes::Sizes;
use crate::turns::{median, medians, take_turns};

/// Any node with kube-proxy has a NAT rule. That makes the kernel track connections, which
/// masquerade does on ours.
const ONE_SERVICE: &str = "add table ip services
    add chain ip services in { type nat hook prerouting priority dstnat; }
    add rule ip services in ip daddr 10.96.0.1 dnat to 10.0.0.4\n";
/// A check of each packet's reverse path and no more, to show what that alone costs.
const SOURCE_CHECK: &str = "add table ip sources
    add chain ip sources in { type filter hook prerouting priority raw; }
    add rule ip sources in fib saddr . iif oif 0 drop\n";
/// Like azcni's rule that keeps a VPN from taking the packets for pods.
const POLICY_RULE: &str = "rule add priority 1000 lookup main suppress_prefixlength 31";

/// The columns that are judged. Those of a full node come next to each.
const OURS: usize = 0;
const BASELINE: usize = 2;
const STREAM: Duration = Duration::from_millis(10);
const EXCHANGE: Duration = Duration::from_millis(3);
const TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK: usize = 128 * 1024;
const THIS_THREAD: Pid = Pid::from_raw(0);

/// A node's first pod and its last.
pub struct Route {
    name: String,
    pub client: Pod,
    pub server: Pod,
    pub address: Ipv4Addr,
}

pub fn prepare(lab: &Lab, sizes: Sizes) -> [Route; 9] {
    let route = |name: &str, kind, count, tables: &[&str]| {
        let candidate = Candidate::new(lab, kind, count);
        let pods = candidate.fill(count);
        tables.iter().for_each(|table| drop(candidate.node.feed("nft -f -", table)));
        // Or thousands of closed connections would slow the later sections' searches for flows.
        candidate.node.write("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_time_wait", "1");
        let suffix = if count > 2 { format!(", {count}") } else { String::new() };
        Route::across(format!("{name}{suffix}"), &pods)
    };
    let with_rule = route("and a rule", Kind::Ptp, 2, &[ONE_SERVICE, SOURCE_CHECK]);
    with_rule.client.node().ip(POLICY_RULE);
    [
        route("azcni", Kind::Transparent, 2, &[]),
        route("azcni", Kind::Transparent, sizes.full, &[]),
        route("ptp, NAT", Kind::Ptp, 2, &[ONE_SERVICE]),
        route("ptp, NAT", Kind::Ptp, sizes.full, &[ONE_SERVICE]),
        route("with a check", Kind::Ptp, 2, &[ONE_SERVICE, SOURCE_CHECK]),
        with_rule,
        route("ptp", Kind::Ptp, 2, &[]),
        route("azcni bridge", Kind::Bridged, 2, &[]),
        route("bridge", Kind::Bridge, 2, &[]),
    ]
}

/// The first and the last that this process may use.
pub fn two_cores() -> [usize; 2] {
    let allowed = sched_getaffinity(THIS_THREAD).expect("this thread's cores");
    let cores: Vec<_> = (0..CpuSet::count()).filter(|&n| allowed.is_set(n) == Ok(true)).collect();
    [cores[0], cores[cores.len() - 1]]
}

pub fn measure(routes: &[Route; 9], sizes: Sizes, report: &mut Report) {
    let apart = two_cores();
    let together = [apart[0]; 2];
    heading("Pod to pod", &routes.each_ref().map(|route| &route.name));
    let mut compare = |what: &str, unit, turns, bound, probe: &dyn Fn(&Route) -> f64| {
        let samples = take_turns(routes, turns, |route, _| probe(route));
        let ratio = |a: usize, b: usize| {
            median(samples[a].iter().zip(&samples[b]).map(|(ours, theirs)| ours / theirs))
        };
        row(&format!("{what}, {unit}"), &medians(&samples, |&figure| figure));
        let ratios: Vec<_> = (0..routes.len()).map(|route| ratio(route, BASELINE)).collect();
        row("  median ratio to ptp's with NAT", &ratios);
        let Some(bound) = bound else { return };
        let full = format!("{what} with {} pods", sizes.full);
        report.must(&format!("{what}, of ptp's with NAT"), ratios[OURS], bound);
        report.must(&format!("{full}, of ptp's with NAT"), ratio(OURS + 1, BASELINE + 1), bound);
        report.must(&format!("{full}, of that with 2"), ratio(OURS + 1, OURS), bound);
    };
    let turns = 25 * sizes.turns;
    compare("Throughput", "Gbit/s", turns, Some(Bound::AtLeast(0.98)), &|it| it.throughput(apart));
    compare("Round trip", "µs", turns, Some(Bound::AtMost(1.02)), &|it| it.round_trip(apart));
    // With no sleeping core to wake, the path's own cost is most of the figure, which varies little.
    compare("Round trip on one core", "µs", turns / 5, None, &|it| it.round_trip(together));
}

impl Route {
    pub fn across(name: String, pods: &[Pod]) -> Self {
        let (client, server) = (pods[0].clone(), pods[pods.len() - 1].clone());
        // A machine's default may be BBR, whose pacing would set the speed of so short a stream.
        // Reno is the one algorithm that every namespace may choose.
        for pod in [&client, &server] {
            pod.write("/proc/sys/net/ipv4/tcp_congestion_control", "reno");
        }
        let address = server.inner_link()["addr_info"][0]["local"].as_str().map(str::parse);
        let address = address.and_then(Result::ok).expect("the pod has an address");
        Self { name, client, server, address }
    }

    /// In thousands a second. One thread plays both ends, so that no wait hides the path's own cost.
    pub fn new_connections(&self) -> f64 {
        let listener = self.server.enter(|| TcpListener::bind((self.address, 0))).expect("a port");
        let to = listener.local_addr().expect("it is bound");
        let connect = || {
            let (mut count, began) = (0, Instant::now());
            while began.elapsed() < EXCHANGE {
                let mut near = TcpStream::connect_timeout(&to, TIMEOUT)?;
                near.write_all(&[0])?;
                // Closing with that byte unread resets the connection, so no port stays taken.
                drop(listener.accept()?);
                count += 1;
            }
            io::Result::Ok(f64::from(count) / began.elapsed().as_secs_f64() / 1000.0)
        };
        self.client.enter(connect).expect("the pods reach each other")
    }

    /// In Gbit/s.
    pub fn throughput(&self, cores: [usize; 2]) -> f64 {
        let send = |mut stream: TcpStream| {
            let (chunk, began) = (vec![0x5a; CHUNK], Instant::now());
            while began.elapsed() < STREAM {
                stream.write_all(&chunk)?;
            }
            Ok(())
        };
        let receive = |mut stream: TcpStream| {
            let (mut chunk, mut bytes) = (vec![0; CHUNK], 0);
            stream.read_exact(&mut [0])?;
            let began = Instant::now();
            while let count @ 1.. = stream.read(&mut chunk)? {
                bytes += count;
            }
            Ok(8.0 * bytes as f64 / began.elapsed().as_nanos() as f64)
        };
        self.converse(cores, send, receive).1
    }

    /// The median time of one byte there and back, in microseconds.
    fn round_trip(&self, cores: [usize; 2]) -> f64 {
        let ask = |mut stream: TcpStream| {
            let (mut trips, began) = (Vec::new(), Instant::now());
            while trips.is_empty() || began.elapsed() < EXCHANGE {
                let sent = Instant::now();
                stream.write_all(&[0])?;
                stream.read_exact(&mut [0])?;
                trips.push(sent.elapsed());
            }
            Ok(median(trips.iter().map(|trip| trip.as_secs_f64() * 1e6)))
        };
        let answer = |mut stream: TcpStream| {
            while stream.read(&mut [0])? == 1 {
                stream.write_all(&[0])?;
            }
            Ok(())
        };
        self.converse(cores, ask, answer).0
    }

    /// Runs the two ends of a new connection, each on its core.
    fn converse<A: Send, B: Send>(
        &self,
        cores: [usize; 2],
        client: impl FnOnce(TcpStream) -> io::Result<A> + Send,
        server: impl FnOnce(TcpStream) -> io::Result<B> + Send,
    ) -> (A, B) {
        let listener = self.server.enter(|| TcpListener::bind((self.address, 0))).expect("a port");
        let to = listener.local_addr().expect("it is bound");
        let near = self.client.enter(|| TcpStream::connect_timeout(&to, TIMEOUT));
        let near = near.expect("the pods reach each other");
        let (far, _) = listener.accept().expect("the connection arrives");
        thread::scope(|scope| {
            let client = scope.spawn(|| pinned(cores[0], near).and_then(client));
            let server = scope.spawn(|| pinned(cores[1], far).and_then(server));
            let (client, server) =
                (client.join().expect("it ends"), server.join().expect("it ends"));
            (client.expect("the client's traffic flows"), server.expect("the server's flows"))
        })
    }
}

fn pinned(core: usize, stream: TcpStream) -> io::Result<TcpStream> {
    let mut only = CpuSet::new();
    only.set(core)?;
    sched_setaffinity(THIS_THREAD, &only)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}
