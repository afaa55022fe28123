//! Settings under `/proc/sys/net`, which are those of the calling thread's namespace.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
};

fn path(key: &str) -> String {
    format!("/proc/sys/net/{key}")
}

pub fn holds(key: &str, value: &str) -> io::Result<bool> {
    match fs::read_to_string(path(key)) {
        Ok(text) => Ok(text.trim() == value),
        // With IPv6 off, or an MTU too small for it, there is nothing to set.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(key.starts_with("ipv6/")),
        Err(error) => Err(error),
    }
}

/// Reads first, so that a node that is set up already may keep `/proc/sys` read-only.
pub fn set(key: &str, value: &str) -> io::Result<()> {
    if holds(key, value)? {
        return Ok(());
    }
    File::options().write(true).open(path(key))?.write_all(value.as_bytes())
}
