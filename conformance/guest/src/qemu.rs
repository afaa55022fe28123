//! The QEMU process of a guest, and the channel to the shell in it.
//!
//! The channel is a virtio port on QEMU's standard streams, and `serve.sh` is its other end.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fmt, thread};

use azcni_lab::{Host, Node, fabric_port};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nix::sched::{CloneFlags, setns};

use crate::files::{Kernel, downloaded};

/// Becomes the root of a kernel's initramfs, over the tools and the modules.
pub(super) const STAGED: &str = "/run/lab/initramfs";
const CONSOLE: &str = "/run/lab/console.log";
const INITRD: &str = "/run/lab/initrd";
const DISK: &str = "/run/lab/disk.qcow2";
/// For a boot, a shutdown or one script.
const TIMEOUT: Duration = Duration::from_secs(900);
/// The firmware's chassis tag, by which cloud-init knows Azure.
const AZURE_ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";
/// cloud-init takes this for the instance's ID, so it must be the same at each boot.
const UUID: &str = "00c0ffee-0000-4000-8000-000000000001";
/// The second line saves time. Without `norandmaps`, QEMU translates a program anew at each start.
const KERNEL_ARGUMENTS: &str = "quiet panic=-1 no_timer_check \
    norandmaps mitigations=off init_on_alloc=0 cryptomgr.notests random.trust_cpu=on";

pub(super) enum Boot {
    /// An initramfs and the NICs.
    Kernel(Kernel),
    /// An initramfs and the disk.
    ImageBuild,
    /// The disk and the NICs.
    System,
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub processors: usize,
    pub mebibytes: usize,
}

pub(super) struct Qemu {
    node: Node,
    process: Child,
    lines: Receiver<String>,
}

impl Qemu {
    /// Returns once the guest's shell answers. QEMU's files are among those of `node`.
    pub(super) fn start(node: &Node, boot: &Boot, size: Size) -> Self {
        let is_arm64 = matches!(boot, Boot::Kernel(Kernel::Arm64));
        let mut command = if is_arm64 { arm64_machine() } else { x86_machine() };
        add_common_devices(&mut command);
        command.args(["-smp", &size.processors.to_string(), "-m", &size.mebibytes.to_string()]);
        match boot {
            Boot::Kernel(kernel) => load_kernel(&mut command, node, *kernel),
            Boot::ImageBuild => load_kernel(&mut command, node, Kernel::Linux6_1),
            Boot::System => load_system(&mut command),
        }
        if !matches!(boot, Boot::Kernel(_)) {
            command.args(["-drive", &format!("file={DISK},if=virtio,format=qcow2,cache=unsafe")]);
        }
        if !matches!(boot, Boot::ImageBuild) {
            attach_nics(&mut command, node);
        }
        let fabric = File::open(node.fabric_path()).unwrap();
        let process = node.enter(|| {
            setns(fabric, CloneFlags::CLONE_NEWNET).unwrap();
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        });
        let mut process = process.expect("hack/vm has fetched QEMU");
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(process.stdout.take().unwrap());
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        let qemu = Self { node: node.clone(), process, lines };
        assert_eq!(qemu.receive("the boot"), "ready");
        qemu
    }

    pub(super) fn run(&mut self, script: &str) -> Outcome {
        self.send(script);
        let answer = self.receive(script);
        parse(&answer, script).unwrap_or_else(|| panic!("`{script}` was answered with {answer}"))
    }

    /// Runs a script that ends the system, and waits until QEMU has exited.
    pub(super) fn shut_down_with(mut self, script: &str) {
        self.send(script);
        // The shell may be stopped before it has answered.
        while self.lines.recv_timeout(TIMEOUT).is_ok() {}
        let (ended, console) = (self.lines.recv_timeout(Duration::ZERO), self.node.read(CONSOLE));
        let is_clean = ended == Err(RecvTimeoutError::Disconnected) && console.contains("reboot: ");
        assert!(is_clean, "`{script}` did not end the system:\n{console}");
    }

    /// Prints what helps to understand a failed test. It must not panic.
    pub(super) fn print_state(&mut self) {
        self.send(include_str!("state.sh"));
        let answer = self.lines.recv_timeout(Duration::from_secs(120)).unwrap_or_default();
        let state = parse(&answer, "").map(|outcome| outcome.stdout).unwrap_or_default();
        eprintln!("--- the console ---\n{}\n{state}", self.node.read(CONSOLE));
    }

    fn send(&mut self, script: &str) {
        // If QEMU has gone, the missing answer says so.
        let _ =
            writeln!(self.process.stdin.as_mut().unwrap(), "{}", BASE64_STANDARD.encode(script));
    }

    fn receive(&self, awaited: &str) -> String {
        self.lines.recv_timeout(TIMEOUT).unwrap_or_else(|why| {
            panic!("no answer to {awaited}: {why}\n{}", self.node.read(CONSOLE))
        })
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn parse(answer: &str, script: &str) -> Option<Outcome> {
    let [status, stdout, stderr] = answer.split(' ').collect::<Vec<_>>()[..] else { return None };
    let text = |field| Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(field).ok()?).into());
    let status = status.parse().ok()?;
    let (stdout, stderr) = (text(stdout)?, text(stderr)?);
    Some(Outcome { success: status == 0, status, stdout, stderr, script: script.to_owned() })
}

/// Makes a disk that keeps its changes in memory, over the image that all tests share.
pub(super) fn create_disk(node: &Node) {
    let mut command = unpacked("qemu", "qemu-img");
    command.args(["create", "-q", "-f", "qcow2", "-F", "raw", "-b"]);
    command.arg(downloaded("system/disk.raw")).arg(DISK);
    assert!(node.enter(|| command.status()).unwrap().success());
}

/// One of QEMU's programs, with the libraries that were unpacked beside it.
fn unpacked(folder: &str, program: &str) -> Command {
    let root = downloaded(folder).join("root");
    let [lib, usr_lib] = ["lib", "usr/lib"].map(|lib| root.join(lib).join("x86_64-linux-gnu"));
    let mut command = Command::new(lib.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(format!("{}:{}", lib.display(), usr_lib.display()));
    command.arg(root.join("usr/bin").join(program));
    command.env_clear().env("QEMU_MODULE_DIR", usr_lib.join("qemu"));
    command
}

fn x86_machine() -> Command {
    let mut command = unpacked("qemu", "qemu-system-x86_64");
    for firmware in ["qemu", "seabios"] {
        command.arg("-L").arg(downloaded("qemu/root/usr/share").join(firmware));
    }
    command.args(["-cpu", "qemu64,+rdrand"]);
    command
}

/// Azure's Ampere Altra VMs have this core.
fn arm64_machine() -> Command {
    let mut command = unpacked("qemu-arm64", "qemu-system-aarch64");
    command.args(["-machine", "virt", "-cpu", "neoverse-n1"]);
    command
}

/// With `-nodefaults` and `-nic none`, a machine has no network until a tap is attached.
fn add_common_devices(command: &mut Command) {
    let options = format!(
        "-accel tcg -nodefaults -no-user-config -nic none -display none
         -no-reboot -uuid {UUID} -smbios type=3,asset={AZURE_ASSET_TAG} -serial file:{CONSOLE}
         -chardev stdio,id=shell,signal=off -device virtio-serial-pci
         -device virtserialport,chardev=shell"
    );
    command.args(options.split_whitespace());
}

fn load_kernel(command: &mut Command, node: &Node, kernel: Kernel) {
    let parts = [kernel.tools(), kernel.folder().join("modules.cpio")];
    let mut archive = Command::new("sh");
    archive.args(["-c", r#"cat "$1" "$2" && find . | "$0" cpio -o -H newc 2>/dev/null"#]);
    archive.arg(downloaded("initramfs/busybox")).args(parts).current_dir(STAGED);
    let status = node.enter(|| archive.stdout(File::create(INITRD)?).status());
    assert!(status.unwrap().success(), "cannot make the initramfs");
    command.arg("-kernel").arg(kernel.folder().join("vmlinuz"));
    let console = if kernel == Kernel::Arm64 { "ttyAMA0" } else { "ttyS0" };
    command.args(["-initrd", INITRD, "-append", &format!("console={console} {KERNEL_ARGUMENTS}")]);
}

fn load_system(command: &mut Command) {
    command.arg("-kernel").arg(downloaded("system/vmlinuz"));
    command.arg("-initrd").arg(downloaded("system/initrd"));
    // Azure's NICs keep the kernel's names too. On a busy machine, 90 s is too short for a unit.
    let system = "root=/dev/vda rw net.ifnames=0 systemd.default_timeout_start_sec=600";
    command.args(["-append", &format!("console=ttyS0 {KERNEL_ARGUMENTS} {system}")]);
}

fn attach_nics(command: &mut Command, node: &Node) {
    for nic in node.vm().nics {
        let (port, mac) = (fabric_port(&nic), nic.mac());
        let tap = format!("tap,id={port},ifname={port},script=no,downscript=no,vnet_hdr=off");
        let device = format!("virtio-net-pci,netdev={port},mac={mac},romfile=");
        command.args(["-netdev", &tap, "-device", &device]);
    }
}

/// How a script ended.
pub struct Outcome {
    pub success: bool,
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
    script: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { script, status, stdout, stderr, .. } = self;
        write!(f, "script: {script}\nstatus: {status}\nstdout: {stdout}\nstderr: {stderr}")
    }
}
