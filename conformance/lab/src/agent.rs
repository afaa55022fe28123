//! The real `azcni-agent`, `azcni-controller`, `azcni-policy` or `azcni-install`, running on a node.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::host::Host;
use crate::mounts;
use crate::node::Node;
use crate::wait::eventually;

const AGENT_LISTEN: &str = "127.0.0.1:9642";
const POLICY_LISTEN: &str = "127.0.0.1:9643";
const CONTROLLER_LISTEN: &str = "127.0.0.1:9644";

/// An agent that has not been started yet.
#[must_use]
pub struct Launch {
    node: Node,
    program: &'static str,
    command: Command,
    listen: String,
}

/// A started agent. Dropping it kills the process, and prints its log if the test is failing.
pub struct Agent {
    node: Node,
    program: &'static str,
    child: Mutex<Child>,
    log: Mutex<File>,
    listen: String,
}

/// A started controller. It has the same pages as an agent, and is handled alike.
pub type Controller = Agent;

/// A started `azcni-policy`, which is handled alike too.
pub type PolicyEngine = Agent;

impl Node {
    /// Prepares the agent with these flags, which are split at white space.
    pub fn agent(&self, flags: &str) -> Launch {
        self.agent_from(mounts::PRODUCT, flags)
    }

    /// The same for the `azcni-agent` in this folder of the node.
    pub fn agent_from(&self, folder: &str, flags: &str) -> Launch {
        self.launch(folder, "azcni-agent", AGENT_LISTEN, flags)
    }

    /// Prepares the controller with these flags, which are split at white space.
    pub fn controller(&self, flags: &str) -> Launch {
        self.launch(mounts::PRODUCT, "azcni-controller", CONTROLLER_LISTEN, flags)
    }

    /// Prepares the policy engine, for the Node that has this VM's name.
    pub fn policy_engine(&self, flags: &str) -> Launch {
        let launch = self.launch(mounts::PRODUCT, "azcni-policy", POLICY_LISTEN, flags);
        launch.env("AZCNI_NODE_NAME", &self.vm().name)
    }

    /// Prepares an installer that stays. It has no pages.
    pub fn installer(&self, flags: &str) -> Launch {
        self.launch(mounts::PRODUCT, "azcni-install", "", flags)
    }

    fn launch(&self, folder: &str, program: &'static str, listen: &str, flags: &str) -> Launch {
        let mut command = self.command(format!("{folder}/{program}"));
        command.args(flags.split_whitespace()).env("AZCNI_LISTEN", listen);
        let mut words = flags.split([' ', '=']).skip_while(|word| *word != "--listen");
        let listen = words.nth(1).unwrap_or(listen).to_owned();
        Launch { node: self.clone(), program, command, listen }
    }
}

impl Launch {
    /// Sets a variable. An endpoint cannot be emptied, as that would bring back its default.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        assert!(!(name.ends_with("_URL") && value.is_empty()), "{name} must stay set");
        if name == "AZCNI_LISTEN" {
            value.clone_into(&mut self.listen);
        }
        self.command.env(name, value);
        self
    }

    /// Starts the process, and waits for nothing.
    pub fn start(self) -> Agent {
        static STARTS: AtomicU32 = AtomicU32::new(1);
        let path = format!("/run/lab/agent-{}.log", STARTS.fetch_add(1, Ordering::Relaxed));
        let Self { node, program, mut command, listen } = self;
        let (child, log) = node.enter(|| {
            let output = File::create(&path).unwrap();
            command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
            let log = File::open(&path).unwrap();
            // Tests that compare a node's files should not have to know of this one.
            fs::remove_file(&path).unwrap();
            (command.spawn(), log)
        });
        let remedy = "run `cargo build -p azcnictl`, or set AZCNI_LAB_BINARIES";
        let child = child.unwrap_or_else(|error| panic!("no {program} ({error}); {remedy}"));
        Agent { node, program, child: Mutex::new(child), log: Mutex::new(log), listen }
    }
}

impl Agent {
    /// All that it has printed so far.
    pub fn log(&self) -> String {
        let (mut log, mut bytes) = (self.log.lock().unwrap(), Vec::new());
        log.rewind().and_then(|()| log.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The status and body of one of its pages, if it answers.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let address: SocketAddr = self.listen.parse().ok()?;
        assert!(address.ip().is_loopback() || address.ip().is_unspecified(), "{address}");
        let mut stream = self.node.enter(|| TcpStream::connect(address)).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
        // Version 1.0 rules out a chunked answer.
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the agent was ready", || matches!(self.get("/readyz"), Some((200, _))));
    }

    /// Its metrics page; empty when it does not answer.
    pub fn metrics(&self) -> String {
        self.get("/metrics").map(|(_, body)| body).unwrap_or_default()
    }

    /// The value of a series, named with its labels as the page writes them.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let value = |line: &str| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok();
        self.metrics().lines().find_map(value)
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    pub fn is_running(&self) -> bool {
        self.child.lock().unwrap().try_wait().unwrap().is_none()
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    /// Sends SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGSTOP.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
        }
    }

    /// Waits until it exits by itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        eventually("the agent exited", || !self.is_running());
        self.child.lock().unwrap().wait().unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- the log of {} {} ---\n{}", self.program, self.pid(), self.log());
        }
    }
}
