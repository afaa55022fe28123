//! Settings under `/proc/sys/net`, which are those of the calling thread's namespace.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::FileExt,
};

use nix::sys::resource::{Resource, getrlimit};

/// A container's `/proc/sys` is read-only, so the agent's has the host's `/proc/sys/net` here.
/// Netlink can set only some of a link's values, and none of the node's.
const HOST_MOUNT: &str = "/run/host/proc/sys/net";

pub const FORWARDING: &str = "ipv4/ip_forward";
/// The kernel copies a change of [`FORWARDING`] to this and to every link.
const DEFAULT_FORWARDING: &str = "ipv4/conf/default/forwarding";
const FORWARDING_TRIES: usize = 10;

fn path(key: &str) -> String {
    format!("/proc/sys/net/{key}")
}

pub fn holds(key: &str, value: &str) -> io::Result<bool> {
    match File::open(path(key)).and_then(|file| file_holds(&file, value)) {
        // With IPv6 off, or an MTU too small for it, there is nothing to set.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(key.starts_with("ipv6/")),
        outcome => outcome,
    }
}

fn file_holds(file: &File, value: &str) -> io::Result<bool> {
    let mut text = [0; 32];
    let length = file.read_at(&mut text, 0)?;
    Ok(text.get(..length).map(<[u8]>::trim_ascii) == Some(value.as_bytes()))
}

pub fn number(key: &str) -> Option<u32> {
    fs::read_to_string(path(key)).ok()?.trim().parse().ok()
}

/// Reads first, so that a node that is set up already may keep `/proc/sys` read-only.
pub fn set(key: &str, value: &str) -> io::Result<()> {
    if holds(key, value)? {
        return Ok(());
    }
    write(key, value)?;
    if (key, value) == (FORWARDING, "1") { finish_forwarding() } else { Ok(()) }
}

/// If another program turns forwarding on at the same moment, the kernel can take both writes for
/// no change. It then reads 1, and yet no link forwards until it really changes.
fn finish_forwarding() -> io::Result<()> {
    for _ in 0..FORWARDING_TRIES {
        if holds(DEFAULT_FORWARDING, "1")? {
            break;
        }
        write(FORWARDING, "0")?;
        write(FORWARDING, "1")?;
    }
    Ok(())
}

fn write(key: &str, value: &str) -> io::Result<()> {
    let open = |path| File::options().write(true).open(path);
    let mut file = open(path(key)).or_else(|error| match error.kind() {
        ErrorKind::ReadOnlyFilesystem => open(format!("{HOST_MOUNT}/{key}")).map_err(|_| error),
        _ => Err(error),
    })?;
    file.write_all(value.as_bytes())
}

/// Polls the sysctls whose changes the kernel does not announce. Most of a read's cost is finding
/// the file, so the files stay open.
#[derive(Debug, Default)]
pub struct SysctlWatch(Vec<Watched>);

#[derive(Debug)]
struct Watched {
    key: String,
    value: &'static str,
    file: Option<File>,
}

impl SysctlWatch {
    pub fn add(&mut self, key: &str, value: &'static str) {
        self.0.push(Watched { key: key.into(), value, file: None });
    }

    /// Whether each has its value. One that cannot be read does not.
    pub fn all_hold(&mut self) -> bool {
        // Half of the process's descriptors are left for other uses.
        let max_open = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft / 2);
        (0..).zip(&mut self.0).all(|(position, Watched { key, value, file })| {
            if position < max_open && file.is_none() {
                *file = File::open(path(key)).ok();
            }
            match file {
                Some(file) => file_holds(file, value).unwrap_or(false),
                None => holds(key, value).unwrap_or(false),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread};

    use nix::sys::resource::setrlimit;

    use super::*;
    use crate::test_namespace::{in_own_namespace, sh};

    #[test]
    fn forwarding_reaches_the_links_though_another_program_turns_it_on_at_the_same_time() {
        in_own_namespace(|_| {
            thread::scope(|scope| {
                // The writes collide only while they wait for the lock that this keeps taking.
                let churn = scope.spawn(|| {
                    sh("for n in $(seq 150); do
                        echo link add v0 type veth peer name v1; echo link del v0; done | ip -batch -")
                });
                let start = Barrier::new(2);
                while !churn.is_finished() {
                    write(FORWARDING, "0").unwrap();
                    thread::scope(|scope| {
                        scope.spawn(|| {
                            start.wait();
                            write(FORWARDING, "1").unwrap();
                        });
                        start.wait();
                        set(FORWARDING, "1").unwrap();
                    });
                    assert!(holds(DEFAULT_FORWARDING, "1").unwrap());
                    assert!(holds(FORWARDING, "1").unwrap());
                }
            });
        });
    }

    #[test]
    fn one_reading_notices_a_change_to_any_of_more_sysctls_than_may_be_open() {
        in_own_namespace(|_| {
            sh(
                "for n in $(seq 0 39); do echo link add a$n type veth peer name b$n; done | ip -batch -",
            );
            let keys: Vec<_> = (0..40).map(|n| format!("ipv4/neigh/a{n}/proxy_delay")).collect();
            let mut watch = SysctlWatch::default();
            keys.iter().for_each(|key| watch.add(key, "80"));
            setrlimit(Resource::RLIMIT_NOFILE, 32, 32).unwrap();
            for key in &keys {
                assert!(watch.all_hold());
                set(key, "0").unwrap();
                assert!(!watch.all_hold(), "{key}");
                set(key, "80").unwrap();
            }
            sh("ip link del a0");
            assert!(!watch.all_hold());
        });
    }
}
