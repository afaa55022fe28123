//! A disk that is full or read-only leaves the previous files whole and working.

use azcni_conformance::{Host, Lab, eventually, sealed};

use super::site::{BIN, CONF, Site, mentions};

/// An installed node on which `folder` is a file system of its own.
fn installed_on_a_disk(lab: &Lab, folder: &str) -> Site {
    let site = Site::new(lab, 1);
    site.node.run(&format!("mount --mkdir -t tmpfs disk {folder}"));
    site.install("");
    site
}

fn fill(site: &Site, folder: &str) {
    let usage = site.node.run(&format!("df -k --output=used {folder}"));
    let used = usage.split_whitespace().last().unwrap();
    site.node.run(&format!("mount -o remount,size={used}k {folder}"));
}

fn freeze(site: &Site, folder: &str) {
    site.node.run(&format!("mount -o remount,ro {folder}"));
}

fn an_upgrade_fails_cleanly(lab: &Lab, folder: &str, spoil: fn(&Site, &str), cause: &str) {
    let site = installed_on_a_disk(lab, folder);
    spoil(&site, folder);
    let before = site.files();
    site.install("");
    mentions(&site.upgraded().fails("--mtu 1400"), &[folder, cause]);
    assert_eq!(site.files(), before);
    site.serve(&site.node.pod("web"));
}

#[test]
fn a_full_disk_under_the_binaries_changes_nothing() {
    sealed(|lab| an_upgrade_fails_cleanly(lab, BIN, fill, "No space"));
}

#[test]
fn a_full_disk_under_the_conflist_changes_nothing() {
    sealed(|lab| an_upgrade_fails_cleanly(lab, CONF, fill, "No space"));
}

#[test]
fn a_read_only_disk_under_the_binaries_changes_nothing() {
    sealed(|lab| an_upgrade_fails_cleanly(lab, BIN, freeze, "Read-only"));
}

#[test]
fn a_read_only_disk_under_the_conflist_changes_nothing() {
    sealed(|lab| an_upgrade_fails_cleanly(lab, CONF, freeze, "Read-only"));
}

#[test]
fn the_sleeper_is_unready_on_a_full_disk_and_finishes_once_there_is_room() {
    sealed(|lab| {
        let site = installed_on_a_disk(lab, BIN);
        fill(&site, BIN);
        let next = site.upgraded();
        let installer = next.start("");
        installer.until_it_says("No space");
        assert!(!next.is_ready());

        site.node.run(&format!("mount -o remount,size=1g {BIN}"));
        eventually("the upgrade is done", || next.is_ready() && next.is_ours("azcni"));
    });
}
