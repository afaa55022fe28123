//! The plugins that follow azcni in the conflist, and the versions that they allow.

use azcni_conformance::{Host, sealed};
use serde_json::{Value, json};

use super::site::{Site, bin, mentions};

fn offers_1_1(site: &Site) -> bool {
    site.conflist()["cniVersions"].as_array().is_some_and(|all| all.contains(&json!("1.1.0")))
}

#[test]
fn only_plugins_on_the_node_are_chained_and_the_others_are_named() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        mentions(&site.install(""), &["portmap", "bandwidth"]);
        assert!(site.chained().is_empty());

        site.provide(&["portmap"]);
        mentions(&site.install(""), &["bandwidth"]);
        assert_eq!(site.chained(), ["portmap"]);
        assert_eq!(site.conflist()["plugins"][1]["capabilities"], json!({"portMappings": true}));

        site.provide(&["bandwidth"]);
        site.node.run(&format!("rm {}", bin("portmap")));
        site.install("");
        assert_eq!(site.chained(), ["bandwidth"]);
        assert_eq!(site.conflist()["plugins"][1]["capabilities"], json!({"bandwidth": true}));
    });
}

#[test]
fn the_operator_chooses_the_chain() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.provide(&["portmap", "bandwidth"]);
        site.install("--chain bandwidth");
        assert_eq!(site.chained(), ["bandwidth"]);
        site.install("--chain none");
        assert!(site.chained().is_empty());
    });
}

#[test]
fn version_1_1_is_offered_only_when_every_chained_binary_speaks_it() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        let (old, new) = (["0.4.0", "1.0.0"], ["0.4.0", "1.0.0", "1.1.0"]);
        site.plugin_speaking("portmap", &new);
        for (versions, offered) in [(&new[..], true), (&old[..], false), (&new[..], true)] {
            site.plugin_speaking("bandwidth", versions);
            site.install("");
            assert_eq!(offers_1_1(&site), offered, "{versions:?}");
            assert_eq!(site.conflist()["cniVersion"], "1.0.0");
        }

        site.plugin_speaking("linkerd-cni", &old);
        site.append(&json!({"type": "linkerd-cni"}));
        site.install("");
        assert!(!offers_1_1(&site));
    });
}

#[test]
fn a_binary_older_than_1_0_lowers_the_version() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.plugin_speaking("portmap", &["0.3.1", "0.4.0"]);
        site.install("");
        assert_eq!(site.chained(), ["portmap"]);
        assert_eq!(site.conflist()["cniVersion"], "0.4.0");
        assert!(!offers_1_1(&site));
    });
}

#[test]
fn a_binary_that_cannot_tell_its_versions_is_named_and_never_given_1_1() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.plugin_speaking("bandwidth", &["1.0.0", "1.1.0"]);
        site.program(&bin("portmap"), "#!/bin/sh\necho nonsense\n");
        mentions(&site.install(""), &["portmap"]);
        assert!(!offers_1_1(&site) || site.chained() == ["bandwidth"]);
    });
}

#[test]
fn entries_that_a_mesh_appended_outlast_reruns_upgrades_and_shutdown() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.provide(&["portmap"]);
        site.install("");
        let meshes = [
            json!({"type": "istio-cni", "exclude_namespaces": ["kube-system"]}),
            json!({"name": "linkerd-cni", "type": "linkerd-cni", "linkerd": {"proxy-uid": 2102}}),
        ];
        for entry in &meshes {
            site.plugin_speaking(entry["type"].as_str().unwrap(), &["1.0.0", "1.1.0"]);
            site.append(entry);
        }
        let before = site.files();
        site.install("");
        assert_eq!(site.files(), before, "a mesh's own layout of the file is no change");

        let next = site.upgraded();
        let installer = next.start("--mtu 1400");
        installer.until_ready();
        assert_eq!(installer.terminate(), Some(0));
        assert_eq!(site.entry()["mtu"], 1400);
        assert_eq!(site.conflist()["plugins"].as_array().unwrap()[2..], meshes);
    });
}

#[test]
fn the_entries_of_the_operator_come_and_go_with_the_setting() {
    sealed(|lab| {
        let site = Site::new(lab, 1);
        site.provide(&["portmap", "tuning"]);
        let tuning = json!({"type": "tuning", "mtu": 1300});
        let portmap = json!({"type": "portmap", "snat": false});
        let entry = |at: usize| -> Value { site.conflist()["plugins"][at].take() };
        for _ in 0..2 {
            site.install(&format!("--append-plugins {}", json!([portmap, tuning])));
            assert_eq!(site.chained(), ["portmap", "tuning"]);
            assert_eq!((&entry(1)["snat"], &entry(2)), (&json!(false), &tuning));
        }
        let pod = site.node.pod("web");
        site.serve(&pod);
        assert_eq!(pod.inner_link()["mtu"], 1300);

        site.install("");
        assert_eq!(site.chained(), ["portmap"]);
        assert_ne!(entry(1)["snat"], false);
    });
}
