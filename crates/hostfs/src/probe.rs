//! Runs a plugin's binary to learn whether it works, and which CNI versions it supports.
//!
//! This may happen in a container, so a binary counts as broken only if it would fail on the host too.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{self, ErrorKind},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::Path,
    process::{Command, ExitStatus, Output},
    time::Duration,
};

use azcni_cni::Version;
use azcni_config::conflist::get;
use azcni_io::run_with_timeout;
use nix::{errno::Errno, sys::signal::Signal};
use serde_json::{Value, json};

use crate::binary::{elf_length, is_noexec};

/// The exit code of a loader or shell that misses a library or a command.
const NOT_FOUND: i32 = 127;

/// Major, minor and patch.
pub type Release = (u32, u32, u32);

/// What is known of a plugin's binary. Each text is a cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    Missing,
    /// It would fail for the runtime too.
    Broken(String),
    /// It needs a file that is not here. Seen from a container, that file may well be on the host.
    MissingDependency(String),
    /// It did not answer VERSION, but nothing shows that it is broken.
    Inconclusive(String),
    Supports(Vec<Version>),
}

/// The runtime's folder of binaries, as the installer sees it. Each is asked for its versions once.
pub struct BinDir<'a> {
    pub path: &'a Path,
    probes: RefCell<BTreeMap<String, Probe>>,
}

impl<'a> BinDir<'a> {
    /// How long a binary may take to answer.
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    /// The binaries in `known` are not run.
    pub fn new(path: &'a Path, known: BTreeMap<String, Probe>) -> Self {
        Self { path, probes: known.into() }
    }

    pub fn probe(&self, name: &str) -> Probe {
        let run = || versions(&self.path.join(name), Self::TIMEOUT);
        self.probes.borrow_mut().entry(name.into()).or_insert_with(run).clone()
    }

    pub fn is_missing(&self, name: &str) -> bool {
        self.probe(name) == Probe::Missing
    }

    /// With no `CNI_COMMAND`, a reference plugin prints a line such as `CNI bandwidth plugin v1.9.1`.
    pub fn release(&self, name: &str) -> Option<Release> {
        let mut command = Command::new(self.path.join(name));
        let output = run_with_timeout(command.env_remove("CNI_COMMAND"), "", Self::TIMEOUT).ok()?;
        release_in(&String::from_utf8_lossy(&[output.stderr, output.stdout].concat()))
    }
}

pub fn release_in(printed: &str) -> Option<Release> {
    let (_, release) = printed.lines().next()?.split_once(" plugin ")?;
    let release = release.trim_start_matches("version ").trim_start_matches('v');
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Runs the binary with the verb VERSION.
pub fn versions(program: &Path, timeout: Duration) -> Probe {
    let mut command = Command::new(program);
    command.env("CNI_COMMAND", "VERSION");
    // What libcni sends, for plugins that check their variables first.
    command.envs(["CNI_NETNS", "CNI_IFNAME", "CNI_PATH"].map(|name| (name, "dummy")));
    let request = json!({"cniVersion": Version::V1_0_0.as_str()}).to_string();
    defect(program).unwrap_or_else(|| run(&mut command, &request, timeout, supported_versions))
}

/// Runs a copy of azcni to see that it starts. It is given no verb, which it would write to its log.
pub fn own_versions(program: &Path, timeout: Duration) -> Probe {
    let mut command = Command::new(program);
    command.arg("--version").env_remove("CNI_COMMAND");
    defect(program).unwrap_or_else(|| run(&mut command, "", timeout, |_| Some(Version::ALL.into())))
}

pub fn is_missing(program: &Path) -> bool {
    defect(program) == Some(Probe::Missing)
}

/// What shows without running it, and so even where it cannot be run.
fn defect(program: &Path) -> Option<Probe> {
    let broken = |cause: &str| Some(Probe::Broken(cause.into()));
    match program.metadata() {
        Err(_) if program.is_symlink() => {
            Some(Probe::MissingDependency("it is a link to a file that is not here".into()))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Some(Probe::Inconclusive(error.to_string()))
        }
        Err(_) => Some(Probe::Missing),
        Ok(file) if !file.is_file() => Some(Probe::Missing),
        Ok(file) if file.len() == 0 => broken("it is empty"),
        Ok(file) if file.permissions().mode() & 0o111 == 0 => broken("it is not executable"),
        Ok(_) if is_noexec(program) => broken("its folder is mounted noexec"),
        Ok(file) if elf_length(program) > Some(file.len()) => broken("it is cut short"),
        Ok(_) => None,
    }
}

type Parser = fn(&Output) -> Option<Vec<Version>>;

fn run(command: &mut Command, input: &str, timeout: Duration, parse: Parser) -> Probe {
    match run_with_timeout(command, input, timeout) {
        Ok(output) if output.status.success() => match parse(&output) {
            Some(versions) => Probe::Supports(versions),
            None => Probe::Inconclusive("its answer lists no versions".into()),
        },
        Ok(output) => failed(output.status),
        Err(error) => not_run(&error, timeout),
    }
}

fn supported_versions(output: &Output) -> Option<Vec<Version>> {
    let reply: Value = serde_json::from_slice(&output.stdout).ok()?;
    let versions = get(&reply, "supportedVersions")?.as_array()?;
    Some(versions.iter().filter_map(|version| version.as_str()?.parse().ok()).collect())
}

fn failed(status: ExitStatus) -> Probe {
    let cause = format!("it ended with {status}");
    match status.signal().map(Signal::try_from) {
        // A container's memory limit or seccomp profile does not bind the runtime.
        Some(Ok(Signal::SIGKILL | Signal::SIGSYS)) => Probe::Inconclusive(cause),
        _ if status.code() == Some(NOT_FOUND) => {
            Probe::MissingDependency("it needs a library or command that is not here".into())
        }
        _ => Probe::Broken(cause),
    }
}

fn not_run(error: &io::Error, timeout: Duration) -> Probe {
    match error.kind() {
        ErrorKind::NotFound => {
            Probe::MissingDependency("it needs a loader or shell that is not here".into())
        }
        ErrorKind::TimedOut => Probe::Inconclusive(format!("it did not answer within {timeout:?}")),
        _ if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
            Probe::Broken("it is no program for this machine".into())
        }
        _ => Probe::Inconclusive(format!("it cannot be run: {error}")),
    }
}
