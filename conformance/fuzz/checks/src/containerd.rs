//! containerd's configuration, in which `doctor` looks up the folders of CNI.

use std::fs;

use azcni_ctl::parsers::containerd;

pub fn check(input: &[u8]) {
    // An import with a path would have one of this machine's own files read.
    let table = String::from_utf8_lossy(input).parse::<toml::Table>().unwrap_or_default();
    if format!("{:?}", table.get("imports")).contains('/') {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.toml");
    fs::write(&path, input).unwrap();
    match containerd("containerd", path.clone()) {
        Ok(runtime) => {
            assert!(runtime.is_none_or(|it| it.conf_dir != *"" && !it.bin_dirs.is_empty()));
        }
        // The file may hold a registry's password.
        Err(cause) if table.is_empty() => {
            assert_eq!(cause, format!("{} is not valid TOML", path.display()));
        }
        Err(_) => assert!(table.contains_key("imports")),
    }
}
