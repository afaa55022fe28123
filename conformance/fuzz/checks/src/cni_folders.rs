//! A file in the runtime's folders: a conflist, or the header of a plugin's binary. None is run.

use std::fs;

use azcni_config::{conflist, validate};
use azcni_hostfs::{binary::elf_length, conf_dir::ConfDir};
use azcni_migrate::installation::conflist::other_network;
use serde_json::{Value, json};

pub fn check(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("10-other.conflist");
    fs::write(&path, input).unwrap();
    let dir = ConfDir::read(folder.path()).unwrap();
    // These must not panic.
    let _ = (elf_length(&path), other_network(&dir), dir.active_entry(folder.path()).is_some());

    for file in dir.usable() {
        let plugin = file.plugin();
        assert!(!plugin.is_empty() && !plugin.contains('/') && !plugin.starts_with('.'));
        let is_valid = validate::conflist(file.conflist).is_ok();
        for entry in conflist::entries(file.conflist).iter().filter(|it| it.is_object()) {
            let _ = validate::host_local(entry);
            if is_valid && conflist::entry_type(entry) == Some(conflist::PLUGIN) {
                conflist::parse_entry(entry).expect("the plugin takes what the installer does");
            }
            an_edit_holds(entry.clone());
        }
    }
}

/// Whichever letter cases the entry has the key in.
fn an_edit_holds(mut entry: Value) {
    for value in [json!("10.0.0.0/24"), Value::Null] {
        conflist::set(&mut entry, "ipam.subnet", value.clone());
        let read = conflist::get(conflist::get(&entry, "ipam").unwrap(), "subnet");
        assert_eq!(read.unwrap_or(&Value::Null), &value);
    }
}
