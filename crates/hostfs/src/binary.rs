//! What a plugin's file shows without running it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use azcni_config::{IPAM_NAMES, PLUGIN_MARK, conflist::V1_PLUGIN};
use nix::sys::statvfs::{FsFlags, statvfs};

/// Binaries are read in pieces, so that the installer sleeps without a binary's worth of memory.
pub const CHUNK: usize = 64 << 10;
/// Under these names, only the file can tell whether it is azcni or Azure CNI v1.
pub const V1_NAMES: [&str; 2] = [V1_PLUGIN, IPAM_NAMES[1]];

/// Whether this is our plugin, of any release.
pub fn is_azcni(path: &Path) -> io::Result<bool> {
    let (mut file, mut window) = (File::open(path)?, Vec::new());
    while file.by_ref().take(CHUNK as u64).read_to_end(&mut window)? > 0 {
        if memchr::memmem::find(&window, PLUGIN_MARK.as_bytes()).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(PLUGIN_MARK.len()));
    }
    Ok(false)
}

pub fn is_program(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut start)?;
    Ok(start.starts_with(b"\x7fELF") || start.starts_with(b"#!"))
}

pub fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC))
}

/// Where the last segment of a 64-bit, little-endian ELF file ends. Offsets are as in `elf(5)`.
pub fn elf_length(program: &Path) -> Option<u64> {
    const SEGMENT_HEADER: usize = 56;
    let mut start = Vec::new();
    File::open(program).ok()?.take(4096).read_to_end(&mut start).ok()?;
    let long = |bytes: &[u8], at| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let table = long(&start, 32).filter(|_| start.starts_with(b"\x7fELF\x02\x01"))?;
    let count = u16::from_le_bytes(*start.get(56..)?.first_chunk()?);
    let segments = start.get(table.try_into().ok()?..)?.chunks(SEGMENT_HEADER).take(count.into());
    segments.filter_map(|segment| long(segment, 8)?.checked_add(long(segment, 32)?)).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_found_across_the_edge_of_a_chunk() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let content = [&vec![0; CHUNK - 3], PLUGIN_MARK.as_bytes()].concat();
        std::fs::write(file.path(), content).unwrap();
        assert!(is_azcni(file.path()).unwrap());
        std::fs::write(file.path(), vec![0; 3 * CHUNK]).unwrap();
        assert!(!is_azcni(file.path()).unwrap());
    }
}
