//! Other networks in the same folder. A runtime uses the file whose name sorts first.

use azcni_conformance::{Host, sealed};
use serde_json::json;

use super::site::{CONF, CONFLIST, Site, conf, mentions, network_of};

#[test]
fn a_conflist_that_sorts_first_is_reported_and_left_alone() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        let multus = json!({"cniVersion": "0.3.1", "name": "multus", "type": "multus"}).to_string();
        site.node.write(&conf("00-multus.conf"), &multus);
        mentions(&site.install(""), &["00-multus.conf"]);
        assert_eq!(site.node.read(&conf("00-multus.conf")), multus);
        assert!(site.has(CONFLIST));
    });
}

#[test]
fn a_conflist_that_comes_to_sort_first_is_reported_by_the_sleeper() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        let installer = site.start("");
        installer.until_ready();
        site.node.write(&conf("05-cilium.conflist"), network_of("cilium-cni"));
        installer.until_it_says("05-cilium.conflist");
    });
}

#[test]
fn displacing_another_cluster_network_needs_take_over() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.node.write(&conf("10-calico.conflist"), network_of("calico"));
        let before = site.files();
        mentions(&site.fails(""), &["10-calico.conflist", "--take-over"]);
        assert_eq!(site.files(), before);

        let installer = site.start("");
        installer.until_it_says("--take-over");
        assert!(!site.is_ready());
        assert_eq!(installer.terminate(), Some(0));
        assert_eq!(site.files(), before);

        site.install("--take-over");
        assert_eq!(site.names(CONF)[0], "09-azcni.conflist");
        site.serve(&site.node.pod("web"));
    });
}

#[test]
fn a_network_in_a_single_plugin_file_is_guarded_too_until_it_is_removed() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        let flannel = json!({"cniVersion": "0.3.1", "name": "cbr0", "type": "flannel"});
        site.node.write(&conf("10-flannel.conf"), flannel.to_string());
        let installer = site.start("");
        installer.until_it_says("10-flannel.conf");
        assert!(!site.has(CONFLIST));

        site.node.run(&format!("rm {}", conf("10-flannel.conf")));
        installer.until_ready();
    });
}

#[test]
fn stock_bridges_and_files_that_no_runtime_loads_need_no_take_over() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        for (file, name) in [
            ("10-containerd-net.conflist", "containerd-net"),
            ("11-crio-ipv4-bridge.conflist", "crio"),
            ("87-podman-bridge.conflist", "podman"),
        ] {
            let bridge = json!({"type": "bridge", "ipam": {"type": "host-local"}});
            let stock = json!({"cniVersion": "1.0.0", "name": name, "plugins": [bridge]});
            site.node.write(&conf(file), stock.to_string());
        }
        let loopback = json!({"cniVersion": "0.3.1", "name": "lo", "type": "loopback"});
        site.node.write(&conf("99-loopback.conf"), loopback.to_string());
        site.node.write(&conf("10-calico.conflist.bak"), network_of("calico"));
        site.install("");
        assert!(site.has(CONFLIST));
    });
}
