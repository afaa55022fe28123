//! A guest as a test drives it: its NICs, its boots, and the scripts that run in it.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::time::Duration;
use std::{fs, thread};

use azcni_emulator::{Nic, SUBNET};
use azcni_lab::{Host, Lab, Node, mounts, sealed_within};
use ipnetwork::Ipv4Network;
use serde_json::Value;

use crate::dhcp;
use crate::files::Kernel;
use crate::qemu::{self, Boot, Outcome, Qemu, STAGED, Size};
use crate::relay::{self, ENDPOINTS};

/// An emulated processor is slow, and slower still on a busy machine.
const TEST_DEADLINE: Duration = Duration::from_secs(3600);

/// Like [`sealed`](azcni_lab::sealed), with the time that emulation takes.
pub fn sealed(body: impl FnOnce(&Lab)) {
    sealed_within(TEST_DEADLINE, body);
}

/// A VM that is off until it is booted. Dropping it cuts its power.
pub struct Guest {
    qemu: RefCell<Option<Qemu>>,
    /// Dropped before `node`, whose servers cannot be stopped from one of the relay's tasks.
    _relay: relay::Relay,
    node: Node,
    size: Size,
}

impl Guest {
    /// Makes the lab's one guest, whose NIC has this many secondary addresses.
    pub fn new(lab: &Lab, secondaries: usize) -> Self {
        let node = lab.node_for_guest();
        let relay = relay::start(lab, &node);
        dhcp::serve(lab);
        let files = relay.files.clone();
        let size = Size { processors: 1, mebibytes: 1024 };
        let guest = Self { node, size, qemu: RefCell::default(), _relay: relay };
        guest.add_nic(SUBNET, secondaries);
        guest.node.azure.add_optional_properties();

        for (path, content) in files {
            guest.stage(path, content);
        }
        guest.stage("/init", include_str!("init.sh"));
        guest.stage("/etc/lab/serve", include_str!("serve.sh"));
        for name in ["azcni", "azcni-install", "azcni-agent", "azcni-policy", "azcnictl"] {
            let path = mounts::product_directory().join(name);
            let binary = fs::read(&path).unwrap_or_else(|why| panic!("{}: {why}", path.display()));
            guest.stage(&format!("/opt/azcni/bin/{name}"), binary);
        }
        guest
    }

    /// Gives it the memory for a lab of its own, and two processors, so that calls truly overlap.
    #[must_use]
    pub fn with_room_for_a_lab(mut self) -> Self {
        self.size = Size { processors: 2, mebibytes: 3072 };
        self
    }

    /// The VM as Azure knows it: its NICs, its wireserver and its requests. Nothing runs there.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The VM's own address.
    pub fn address(&self) -> Ipv4Addr {
        self.node.address()
    }

    /// Attaches one more NIC, which the VM finds at its next boot.
    pub fn add_nic(&self, subnet: Ipv4Network, secondaries: usize) -> Nic {
        self.node.add_tap_nic(subnet, secondaries)
    }

    /// Adds a file to the initramfs of [`Guest::boot_kernel`].
    pub fn stage(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = format!("{STAGED}{path}");
        self.node.write(&path, content);
        self.node.run(&format!("chmod 755 {path}"));
    }

    /// Boots a kernel with an initramfs that has a shell, network tools and the product. The
    /// primary NIC is online when this returns.
    pub fn boot_kernel(&self, kernel: Kernel) {
        self.boot(&Boot::Kernel(kernel));
        let nic = self.node.nic();
        let (primary, prefix, gateway) = (nic.primary, nic.subnet.prefix(), nic.gateway());
        self.run(&format!(
            "ip address add {primary}/{prefix} dev eth0
             ip link set eth0 up
             ip route add default via {gateway} dev eth0"
        ));
    }

    /// Gives the VM the disk of a Debian that has never booted. While `customize` runs, the disk is
    /// mounted on `/mnt` under a bare kernel with no NIC, as when an image is built.
    pub fn build_image(&self, customize: impl FnOnce()) {
        qemu::create_disk(&self.node);
        self.stage("/etc/lab/serve.service", include_str!("serve.service"));
        self.boot(&Boot::ImageBuild);
        self.run(&format!(
            "mount /dev/vda /mnt
             cp -r /etc/lab /etc/hosts /mnt/etc/
             cat /etc/lab/serve.service >/mnt/etc/systemd/system/lab-serve.service
             ln -s ../lab-serve.service /mnt/etc/systemd/system/multi-user.target.wants/
             mkdir -p /mnt/etc/systemd/system.conf.d
             (echo [Manager]; sed s/^/DefaultEnvironment=/ {ENDPOINTS}) >/mnt/etc/systemd/system.conf.d/lab.conf"
        ));
        customize();
        self.run("umount /mnt");
        self.qemu.take();
    }

    /// Boots from the disk, and waits until systemd has no job left.
    pub fn boot_system(&self) {
        self.boot(&Boot::System);
        let state = self.try_run("systemctl is-system-running --wait");
        assert!(state.success, "{state}\n{}", self.run("systemctl --failed"));
    }

    /// Has systemd shut the system down, and boots it again.
    pub fn reboot_system(&self) {
        let boot_id = || self.run("cat /proc/sys/kernel/random/boot_id");
        let before = boot_id();
        self.qemu.take().expect("the VM runs").shut_down_with("systemctl reboot");
        self.boot_system();
        assert_ne!(boot_id(), before);
    }

    fn boot(&self, boot: &Boot) {
        self.qemu.take();
        self.qemu.replace(Some(Qemu::start(&self.node, boot, self.size)));
    }

    /// Runs a script under `sh -e`, as root, with every endpoint emulated, whatever its outcome.
    pub fn try_run(&self, script: &str) -> Outcome {
        self.qemu.borrow_mut().as_mut().expect("the VM runs").run(script)
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.try_run(script);
        assert!(outcome.success, "{outcome}");
        outcome.stdout
    }

    /// The objects that `ip -json` lists for these arguments.
    #[track_caller]
    pub fn list(&self, arguments: &str) -> Vec<Value> {
        let listed = self.run(&format!("ip -json {arguments}"));
        let mut objects: Vec<Value> = serde_json::from_str(&listed).unwrap();
        objects.retain(|object| object.as_object().is_some_and(|keys| !keys.is_empty()));
        objects
    }

    /// Writes a small text file, making its directory if need be.
    #[track_caller]
    pub fn write(&self, path: &str, text: &str) {
        let (directory, _) = path.rsplit_once('/').expect("the path is absolute");
        self.run(&format!("mkdir -p {directory}; printf %s {} >{path}", quoted(text)));
    }

    pub fn has(&self, path: &str) -> bool {
        self.try_run(&format!("test -e {path}")).success
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking()
            && let Some(qemu) = self.qemu.get_mut()
        {
            qemu.print_state();
        }
    }
}

/// The text as one word of a script.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
