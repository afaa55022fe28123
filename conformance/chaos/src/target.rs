//! One node of the run: its daemons, the calls that it gets, and its journal.

use std::fmt::Display;
use std::mem;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::{Duration, Instant, SystemTime};

use azcni_cluster::{ApiClient, ApiServer};
use azcni_emulator::{SUBNET, Spec};
use azcni_lab::json::text;
use azcni_lab::{Agent, Call, DURABLE, Host, Lab, Node, Pod, Running, mounts};
use ipnetwork::Ipv4Network;
use serde_json::{Value, json};

use crate::layout::Layout;
use crate::node_policy::NodePolicy;
use crate::other_programs;
use crate::plan::Plan;
use crate::policies::Access;
use crate::prober::Prober;
use crate::sandboxes::{PTP, RunningPod, Sandboxes, is_of_ptp};

/// The agent's `--warm`.
pub(super) const WARM: usize = 6;
/// The addresses of a node with no agent: few enough to run out.
const PROVIDED: usize = 12;
/// What the primary NIC of two can hold, so that pods spill to the second.
const ON_FIRST_OF_TWO: usize = 5;
/// The folders of the installer and of `azcnictl`.
const FOLDERS: [(&str, &str); 3] = [
    ("AZCNI_BIN_DIR", "/run/host/bin"),
    ("AZCNI_CONF_DIR", "/run/host/net.d"),
    ("AZCNI_HOST_ROOT", "/run/host"),
];
/// What an installer that stays must put back.
pub(super) const INSTALLED: [&str; 2] =
    ["/run/host/net.d/09-azcni.conflist", "/run/host/bin/azcni"];
/// Of a daemon's log, in a dump.
const LAST_LINES: usize = 2000;

/// What a node is told of the run when it boots.
pub(super) struct Surroundings<'a> {
    pub api: Option<&'a ApiServer>,
    pub observer: &'a Node,
    pub imds_url: &'a Value,
    pub calls_left: Arc<AtomicIsize>,
    pub plan: Plan,
}

pub(super) struct Target {
    pub name: String,
    pub layout: Layout,
    /// Read over each step, and written by a reboot.
    pub node: RwLock<Node>,
    pub agent: Mutex<Option<Agent>>,
    /// One that stays, on a spared node.
    pub installer: Mutex<Option<Agent>>,
    pub policy: Option<NodePolicy>,
    /// In its round. The nodes of the main cluster share the count.
    pub calls_left: Arc<AtomicIsize>,
    /// Addresses of its NIC that a machine outside the lab holds until its next audit has passed.
    pub taken_outside: Mutex<Vec<Ipv4Addr>>,
    /// The times in which the run may have undone a write to its NICs.
    pub undoings: Mutex<Vec<Range<Instant>>>,
    /// Held over a GC and to make a sandbox, so no list lacks a sandbox that is being started.
    pub gc_lock: Mutex<()>,
    /// The NIC as another writer read it some time ago.
    pub old_copy: Mutex<Value>,
    /// Held while another program changes something.
    pub others: Mutex<()>,
    /// How many of its processes are stopped just now.
    pub stopped: AtomicUsize,
    pub prober: Prober,
    /// Its agent's, if that asks a controller.
    account: Option<ApiClient>,
    metadata_interval: Duration,
    keys: Value,
    sandboxes: Mutex<Sandboxes>,
    /// Of the last round, and of this one.
    journal: Mutex<[Vec<String>; 2]>,
}

impl Target {
    pub fn boot(lab: &Lab, layout: Layout, around: Surroundings) -> Self {
        let Surroundings { api, observer, imds_url, calls_left, plan } = around;
        let node = boot_vm(lab, layout);
        let name = node.vm().name;
        other_programs::start(&node, layout, plan.flows().start);
        let account = api.filter(|_| layout.controller).map(|api| {
            api.register(&node);
            api.as_agent(&name)
        });
        let policy = api.filter(|_| layout.policy).map(|it| NodePolicy::start(it, &node, observer));
        let target = Self {
            name,
            layout,
            agent: Mutex::default(),
            installer: Mutex::default(),
            policy,
            calls_left,
            taken_outside: Mutex::default(),
            account,
            metadata_interval: plan.metadata_interval(),
            undoings: Mutex::default(),
            gc_lock: Mutex::default(),
            old_copy: node.azure.other_writer().read().into(),
            keys: json!({
                "mode": layout.mode, "ipMasq": true, "blockMetadata": true, "imdsUrl": imds_url,
                "networkPolicy": layout.policy,
            }),
            others: Mutex::default(),
            stopped: AtomicUsize::default(),
            prober: Prober::default(),
            sandboxes: Mutex::default(),
            journal: Mutex::default(),
            node: node.clone().into(),
        };
        *target.agent.lock().unwrap() = target.new_agent(&node);
        *target.installer.lock().unwrap() = layout.spared.then(|| {
            let launch = node.installer(&target.installer_flags());
            FOLDERS.iter().fold(launch, |launch, (name, path)| launch.env(name, path)).start()
        });
        target
    }

    /// What the policies allow this pod, on a node that enforces them.
    pub fn access(&self, pod: &Pod) -> Option<Access> {
        self.layout.policy.then(|| Access::of(&pod.name))
    }

    /// For use between rounds, when no reboot can come.
    pub fn node(&self) -> Node {
        self.node.read().unwrap().clone()
    }

    pub fn sandboxes(&self) -> MutexGuard<'_, Sandboxes> {
        self.sandboxes.lock().unwrap()
    }

    pub fn new_agent(&self, node: &Node) -> Option<Agent> {
        let flags = format!(
            "--pool elastic --warm {WARM} --first-claim 20 --max-pods 32 --release-after 2s \
             --metadata-interval {}ms",
            self.metadata_interval.as_millis()
        );
        let Some(account) = &self.account else {
            return self.layout.agent.then(|| node.agent(&flags).start());
        };
        let agent = node.agent(&format!("{flags} --controller --node-name {}", self.name));
        Some(agent.env("KUBECONFIG", &account.write_kubeconfig(node, "agent")).start())
    }

    /// Runs another writer's change to the NIC, and notes its time.
    pub fn undoing<T>(&self, change: impl FnOnce() -> T) -> T {
        let (began, outcome) = (Instant::now(), change());
        self.undoings.lock().unwrap().push(began..Instant::now());
        outcome
    }

    /// An installer that exits when it is done.
    pub fn start_installer(&self, node: &Node) -> Running {
        let flags = format!("--once --timeout 1s {}", self.installer_flags());
        self.start_product(node, "azcni-install", &flags)
    }

    /// The settings that the calls have.
    fn installer_flags(&self) -> String {
        let (mode, imds) = (self.layout.mode, text(&self.keys["imdsUrl"]));
        let policy = if self.layout.policy { "--network-policy" } else { "" };
        format!("--mode {mode} --imds-url {imds} {policy}")
    }

    pub fn start_product(&self, node: &Node, binary: &str, arguments: &str) -> Running {
        let mut command = node.command(format!("{}/{binary}", mounts::PRODUCT));
        command.args(arguments.split_whitespace()).envs(FOLDERS);
        Running::start(node, command, &[])
    }

    /// A call to the plugin whose pod this is.
    pub fn call(&self, verb: &str, pod: &Pod) -> Call {
        pod.call(verb).with(self.keys(is_of_ptp(pod)))
    }

    pub fn check(&self, RunningPod { pod, result, .. }: &RunningPod) -> Call {
        let mut keys = self.keys(is_of_ptp(pod));
        keys["prevResult"] = result.clone();
        pod.call("CHECK").with(keys)
    }

    /// A GC of one of the two networks. `ptp` has none, so that one goes straight to its IPAM.
    pub fn gc(&self, node: &Node, of_ptp: bool, valid: Option<Value>) -> Call {
        let mut keys = self.keys(of_ptp);
        keys["cniVersion"] = json!("1.1.0");
        if let Some(valid) = valid {
            keys["cni.dev/valid-attachments"] = valid;
        }
        node.call("GC").with(keys).plugin(if of_ptp { "azcni-ipam" } else { "azcni" })
    }

    fn keys(&self, of_ptp: bool) -> Value {
        if of_ptp {
            json!({"cniVersion": "1.0.0", "name": PTP, "type": PTP, "ipam": {"type": "azcni-ipam"}})
        } else {
            self.keys.clone()
        }
    }

    /// Writes to the journal, with the time of day as the agent's log has it.
    pub fn note(&self, what: impl Display) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let (seconds, millis) = (now.as_secs(), now.subsec_millis());
        let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        let line = format!("{hour:02}:{minute:02}:{second:02}.{millis:03} {what}");
        self.journal.lock().unwrap()[1].push(line);
    }

    /// Keeps the last round's too, since a finding can come just after this one has begun.
    pub fn begin_journal(&self) {
        let [last, current] = &mut *self.journal.lock().unwrap();
        *last = mem::take(current);
    }

    /// All that helps to explain a finding.
    pub fn dump(&self) -> String {
        let node = self.node();
        let nics: Vec<_> = node.vm().nics.into_iter().map(|nic| nic.secondaries).collect();
        let mut parts = vec![
            ("the last two rounds", self.journal.lock().unwrap().concat().join("\n")),
            ("the agent's log", end_of_log(&self.agent)),
            ("the installer's log", end_of_log(&self.installer)),
            ("the engine's log", self.policy.iter().map(|it| end_of_log(&it.engine)).collect()),
            ("the NICs in Azure", format!("{nics:?}")),
            ("the ledger", node.read(azcni_lab::LEDGER)),
            ("the record", node.read(&record_path())),
        ];
        let tools = [
            "ip address",
            "ip -4 route show table all",
            "ip rule",
            "ip -4 neighbour",
            "grep -r . /proc/sys/net/ipv4/conf --include=forwarding",
            "nft list ruleset",
        ];
        parts.extend(tools.map(|line| (line, node.run(line))));
        let Self { name, layout, .. } = self;
        let titled = parts.iter().map(|(title, text)| format!("--- {name}: {title}\n{text}\n"));
        format!("=== {name}: {layout}\n{}", titled.collect::<String>())
    }
}

fn boot_vm(lab: &Lab, layout: Layout) -> Node {
    let provided = if layout.agent { 0 } else { PROVIDED };
    if !layout.two_nics {
        return lab.node(provided);
    }
    let third = u8::try_from(8 + lab.vnet().vms.len()).unwrap();
    let subnet = Ipv4Network::new(Ipv4Addr::new(10, 0, third, 0), 24).unwrap();
    let secondaries = provided.min(ON_FIRST_OF_TWO);
    let node = lab.node_with(Spec { subnet, secondaries, ..Spec::default() });
    lab.azure.leave_free(subnet, ON_FIRST_OF_TWO - secondaries);
    node.add_nic(SUBNET, provided - secondaries);
    node
}

fn end_of_log(daemon: &Mutex<Option<Agent>>) -> String {
    let log = daemon.lock().unwrap().as_ref().map(Agent::log).unwrap_or_default();
    log.split_inclusive('\n').skip(log.lines().count().saturating_sub(LAST_LINES)).collect()
}

/// The agent's record of its claims and releases.
pub(super) fn record_path() -> String {
    format!("{DURABLE}/addresses.json")
}
