//! CRI-O's configuration, in which `doctor` looks up the folders of CNI.

use std::{fs, path::PathBuf};

use azcni_ctl::parsers::crio;

const LAST: &str = "[crio.network]\nnetwork_dir = '/last'\n";

pub fn check(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (main, drop_ins) = (folder.path().join("crio.conf"), folder.path().join("crio.conf.d"));
    let folders = || crio(main.clone(), &drop_ins).map(|it| (it.conf_dir, it.bin_dirs));
    fs::write(&main, input).unwrap();
    let (conf_dir, bin_dirs) = match folders() {
        Ok(found) => found,
        // The file may hold a registry's password.
        Err(cause) => return assert_eq!(cause, format!("{} is not valid TOML", main.display())),
    };
    assert!(conf_dir != *"" && !bin_dirs.is_empty());

    fs::create_dir(&drop_ins).unwrap();
    fs::rename(&main, drop_ins.join("10-input.conf")).unwrap();
    assert_eq!(folders(), Ok((conf_dir, bin_dirs.clone())), "a drop-in is read differently");

    // A later drop-in overrules only the keys that it has.
    fs::write(drop_ins.join("20-last.conf"), LAST).unwrap();
    assert_eq!(folders(), Ok((PathBuf::from("/last"), bin_dirs)));
}
