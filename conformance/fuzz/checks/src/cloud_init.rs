//! cloud-init's configuration and its version, as the installer reads them.

// The installer is no library, and this module needs nothing else of it.
#[allow(dead_code)]
#[path = "../../../../crates/installer/src/cloud_init.rs"]
mod installer;

use std::fs;

pub fn check(input: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    for file in ["etc/cloud/cloud.cfg", "usr/lib/python3/dist-packages/cloudinit/version.py"] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, input).unwrap();
    }
    let drop_in = installer::pending(root.path()).expect("no content stops the installer");
    // Leaving the drop-in out takes one of two keys, which only an escape could hide.
    let text = String::from_utf8_lossy(input);
    let may_be_off = ["apply_network_config", "disabled", "\\"].iter().any(|it| text.contains(it));
    assert!(drop_in.is_some() || may_be_off);
}
