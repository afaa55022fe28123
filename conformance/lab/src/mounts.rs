//! A node's own file systems. The plugin's paths are fixed, so each node needs its own of each.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, path, process};

use nix::mount::{MsFlags, mount};

/// Holds the plugin under each of its names.
pub(crate) const BIN: &str = "/run/lab/bin";
/// Where a node sees the binaries under test.
pub const PRODUCT: &str = "/run/lab/product";
const MACHINE_ETC: &str = "/run/lab/etc";
pub(crate) const NAMES: [&str; 5] =
    ["azcni", "azcni-ipam", "azure-vnet", "azure-vnet-ipam", "loopback"];

/// Where the binaries under test are.
pub fn product_directory() -> PathBuf {
    static LINKED: Once = Once::new();
    let mut own = env::current_exe().unwrap();
    own.pop();
    if own.ends_with("deps") {
        own.pop();
    }
    let named = env::var_os("AZCNI_LAB_BINARIES").map(|it| path::absolute(it).unwrap());
    let directory = named.unwrap_or(own.clone());
    if directory.canonicalize().is_ok_and(|it| it == own) {
        LINKED.call_once(|| link_daemons(&own));
    }
    directory
}

/// The daemons are names of `azcnictl`, which cargo does not make. A file that has such a name is
/// from an earlier build. Several labs may be doing this at once, hence the rename.
fn link_daemons(directory: &Path) {
    for name in ["azcni-agent", "azcni-controller", "azcni-policy"] {
        let link = directory.join(name);
        if directory.join("azcnictl").exists() && !link.is_symlink() {
            // Each lab has its own process ids, so the inode of its namespace tells them apart.
            let namespace = fs::metadata("/proc/self/ns/pid").unwrap().ino();
            let staged = link.with_extension(format!("{namespace}-{}", process::id()));
            symlink("azcnictl", &staged).and_then(|()| fs::rename(&staged, &link)).unwrap();
        }
    }
}

/// Where the reference plugins are.
pub fn reference_directory() -> PathBuf {
    path::absolute(env::var_os("CNI_PLUGINS_DIR").unwrap_or("/usr/lib/cni".into())).unwrap()
}

/// Sets up the mount namespace of the calling thread.
pub(crate) fn set_up(product: &Path) {
    // Opened first, since a checkout may lie under a directory that is about to be covered.
    let product = File::open(product)
        .unwrap_or_else(|error| panic!("AZCNI_LAB_BINARIES {}: {error}", product.display()));
    for directory in ["/run", "/var/log", "/var/lib"] {
        mount_new("tmpfs", directory);
    }
    mount_new("sysfs", "/sys");
    for directory in [BIN, PRODUCT, MACHINE_ETC, "/run/netns"] {
        fs::create_dir_all(directory).unwrap();
    }
    bind(&format!("/proc/self/fd/{}", product.as_raw_fd()), PRODUCT);
    for name in NAMES {
        symlink(format!("{PRODUCT}/azcni"), format!("{BIN}/{name}")).unwrap();
    }
    private_etc();
}

/// Makes `/etc` a tmpfs of links to the machine's entries. An overlay would be shorter, but a
/// user namespace may not overlay a directory that has mounts in it, as a container's `/etc` has.
fn private_etc() {
    bind("/etc", MACHINE_ETC);
    mount_new("tmpfs", "/etc");
    for own in ["/etc/cni", "/etc/kubernetes"] {
        fs::create_dir(own).unwrap();
    }
    for entry in fs::read_dir(MACHINE_ETC).unwrap().map(Result::unwrap) {
        let link = Path::new("/etc").join(entry.file_name());
        if !link.exists() {
            symlink(fs::read_link(entry.path()).unwrap_or(entry.path()), link).unwrap();
        }
    }
}

pub fn bind(source: &str, target: &str) {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(source), target, None::<&str>, flags, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot bind {source} to {target}: {error}"));
}

fn mount_new(kind: &str, target: &str) {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some(kind), target, Some(kind), flags, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot mount {kind} on {target}: {error}"));
}
