//! A VM with an operating system: a [`Node`]'s network, and its own root, processes and cgroups.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;

use azcni_lab::{Host, LEDGER, Node};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, sethostname};

use crate::cgroups::{Hierarchy, MachineCgroups};
use crate::share::{SHARE, TOOLS};
use crate::{pki, root};

/// First on `PATH`, for the programs in which machines differ.
pub(super) const OWN_BIN: &str = "/var/lib/lab/bin";
/// Process 1 says that it is there, and then only reaps orphans.
const INIT: &str = "echo; while :; do sleep 3600 & wait; done";
/// Each namespace, as `nsenter` and as `/proc` call it.
const NAMESPACES: [(&str, &str); 6] = [
    ("cgroup", "cgroup"),
    ("ipc", "ipc"),
    ("net", "net"),
    ("pid", "pid_for_children"),
    ("uts", "uts"),
    ("mount", "mnt"),
];

/// As a [`Host`], it has the files and the network that kubelet sees. It ends with the seal.
pub struct Machine {
    pub name: String,
    /// The same VM as Azure knows it, with its NICs, its wireserver and the plugin's ledger.
    pub node: Node,
    /// The `unshare` that is the parent of process 1, and holds the namespaces.
    unshare_process: Child,
    cgroups: MachineCgroups,
    daemons: Mutex<BTreeMap<String, Child>>,
}

impl Machine {
    pub(super) fn boot(node: Node) -> Self {
        let name = node.vm().name;
        let cgroups = MachineCgroups::create(&name);
        let mut unshare_process = node
            .command("sh")
            .args(cgroups.in_roots())
            .args(["nsenter", &format!("--net={}", node.network_path())])
            .args(["unshare", "--cgroup", "--ipc", "--mount", "--pid", "--uts"])
            .args(["--kill-child", "--mount-proc", "sh", "-c", INIT])
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let greeting = BufReader::new(unshare_process.stdout.take().unwrap()).lines().next();
        assert!(greeting.is_some(), "{name} did not boot");
        cgroups.vacate_roots();
        let machine = Self { name, node, unshare_process, cgroups, daemons: Mutex::default() };
        let hierarchies = Hierarchy::all();
        machine.enter(|| {
            sethostname(&machine.name).unwrap();
            root::replace(&machine.name, &hierarchies);
        });
        let state = Path::new(LEDGER).parent().unwrap();
        let real_state = machine.path(state.to_str().unwrap());
        machine.node.enter(|| symlink(real_state, state)).unwrap();
        machine
    }

    /// The path by which the test reaches one of this machine's files.
    pub fn path(&self, absolute: &str) -> PathBuf {
        format!("/proc/{}/root{absolute}", self.unshare_process.id()).into()
    }

    /// Starts a command line, split at white space, that must keep running.
    pub fn start_daemon(&self, line: &str) {
        let name = line.split_whitespace().next().unwrap();
        let log = File::options().create(true).append(true).open(self.log_path(name)).unwrap();
        let namespaces =
            NAMESPACES.map(|(flag, file)| format!("--{flag}={}", self.namespace(file)));
        let daemon = self
            .command("sh")
            .args(self.cgroups.among_daemons())
            .arg("nsenter")
            .args(namespaces)
            .args(line.split_whitespace())
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.daemons.lock().unwrap().insert(name.to_owned(), daemon.unwrap());
    }

    /// Starts a tool, with a pipe on each of its streams.
    pub(super) fn spawn(&self, line: &str) -> Child {
        let mut words = line.split_whitespace();
        let mut command = self.command(words.next().expect("a command line names a tool"));
        command.args(words).env("KUBECONFIG", pki::kubeconfig(pki::ADMIN));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.enter(|| command.spawn()).unwrap_or_else(|error| panic!("`{line}`: {error}"))
    }

    /// Kills a daemon that [`Self::start_daemon`] started.
    pub fn stop_daemon(&self, name: &str) {
        let mut daemon = self.daemons.lock().unwrap().remove(name).expect("it was started");
        killpg(Pid::from_raw(daemon.id().try_into().unwrap()), Signal::SIGKILL).unwrap();
        daemon.wait().unwrap();
    }

    pub(super) fn stop_daemons(&self) {
        let names: Vec<_> = self.daemons.lock().unwrap().keys().cloned().collect();
        names.iter().for_each(|name| self.stop_daemon(name));
    }

    /// The IDs that the machine knows its processes by, but for process 1 and its `sleep`.
    pub(super) fn processes(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("/proc")).unwrap().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let is_init = |id: &u32| {
            let line = fs::read_to_string(self.path(&format!("/proc/{id}/cmdline")));
            *id == 1 || line.is_ok_and(|line| line == "sleep\x003600\0")
        };
        ids.filter(|id| !is_init(id)).map(|id| id.to_string()).collect()
    }

    pub(super) fn exited_daemons(&self) -> Vec<String> {
        let mut daemons = self.daemons.lock().unwrap();
        let exited = |(name, daemon): (&String, &mut Child)| {
            daemon.try_wait().unwrap().map(|_| format!("{name} on {}", self.name))
        };
        daemons.iter_mut().filter_map(exited).collect()
    }

    /// What each daemon has printed, by its name, and the plugin's log.
    pub fn logs(&self) -> BTreeMap<String, String> {
        let daemons = self.daemons.lock().unwrap();
        let files = daemons.keys().map(|name| (name.clone(), self.log_path(name)));
        let files = files.chain([("azcni".to_owned(), self.path("/var/log/azcni/azcni.log"))]);
        files.filter_map(|(name, file)| Some((name, fs::read_to_string(file).ok()?))).collect()
    }

    fn log_path(&self, daemon: &str) -> PathBuf {
        format!("{SHARE}/{}-{daemon}.log", self.name).into()
    }

    fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.unshare_process.id())
    }

    /// containerd hands this environment, with its emulated endpoints, on to the plugin.
    fn command(&self, program: &str) -> Command {
        let mut command = self.node.command(program);
        command
            .env_remove("CNI_PATH")
            .env("PATH", format!("{OWN_BIN}:{TOOLS}:/usr/sbin:/usr/bin:/sbin:/bin"))
            .env("HOME", "/run/home");
        command
    }
}

impl Host for Machine {
    fn join(&self) {
        let namespaces = NAMESPACES.map(|(_, file)| File::open(self.namespace(file)).unwrap());
        unshare(CloneFlags::CLONE_FS).unwrap();
        for namespace in namespaces {
            setns(namespace, CloneFlags::empty()).unwrap();
        }
    }

    /// Runs with the machine's environment, in which kubectl and helm know only this cluster.
    fn try_run(&self, line: &str, stdin: &str) -> Output {
        let mut child = self.spawn(line);
        // A tool that exits without reading says why through its status.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        child.wait_with_output().unwrap()
    }
}
