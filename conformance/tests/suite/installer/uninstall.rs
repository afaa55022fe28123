//! `uninstall` gives the node back as it was.

use azcni_conformance::{Host, sealed};
use serde_json::json;

use super::cloud_init::plant_cloud_init;
use super::site::{BIN, CONF, CONFLIST, ROOT, Site, bin, conf, network_of};
use super::v1::plant_v1;

#[test]
fn a_bare_node_is_bare_again_and_a_second_run_is_harmless() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.uninstall();
        site.install("--v1-names");
        site.node.write(CONFLIST, "{");
        site.install("--v1-names");
        // A later release must know an earlier one's files.
        let next = site.upgraded();
        for _ in 0..2 {
            next.uninstall();
            assert_eq!(site.files(), [].into());
            assert!(site.has(CONF), "containerd watches the folder, and must not lose it");
        }
    });
}

#[test]
fn what_was_displaced_is_restored_and_nothing_else_is_touched() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        plant_v1(&site, &json!({"mode": "transparent"}));
        plant_cloud_init(&site, "24.1");
        site.provide(&["loopback"]);
        site.node.write(&conf("10-calico.conflist"), network_of("calico"));
        let before = site.files();

        site.install("--v1-names --take-over");
        site.upgraded().install("--v1-names --take-over");
        let mut command = site.node.command(site.installer());
        command.args(["--bin-dir", BIN, "uninstall", "--conf-dir", CONF, "--host-root", ROOT]);
        site.exits(0, &mut command);
        assert_eq!(site.files(), before);
    });
}

#[test]
fn a_binary_that_another_has_since_put_over_ours_stays() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        plant_v1(&site, &json!({"mode": "transparent"}));
        site.install("--v1-names");
        for name in ["loopback", "azure-vnet"] {
            site.program(&bin(name), "a newer one");
        }
        site.uninstall();
        for name in ["loopback", "azure-vnet"] {
            assert_eq!(site.node.read(&bin(name)), "a newer one", "{name}");
        }
    });
}
