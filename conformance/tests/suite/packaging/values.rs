//! The chart's values: where they land, and which are refused.

use azcni_conformance::sealed;
use serde_json::json;

use super::chart::{container, pod, render, template, variables};
use super::tools::assert_refused;

#[test]
fn the_schema_refuses_unknown_and_bad_values_by_name() {
    sealed(|_| {
        for (values, name) in [
            ("mdoe: bridge", "mdoe"),
            ("ipam: {subnett: 10.0.0.0/24}", "subnett"),
            ("mode: overlay", "mode"),
            ("mtu: 67", "mtu"),
            ("ipMasq: 'yes'", "ipMasq"),
            ("ipam: {type: azure-cns}", "type"),
            ("ipam: {subnet: 10.0.0.0/33}", "subnet"),
            ("ipam: {ipAddress: 10.0.0.256}", "ipAddress"),
            ("dns: {search: ['a.test,b.test']}", "search"),
            ("wireserverUrl: https://127.0.0.1", "wireserverUrl"),
            ("binDir: opt/cni/bin", "binDir"),
            ("confDir: /", "confDir"),
            ("appendPlugins: [{name: mesh}]", "appendPlugins"),
            ("maxUnavailable: 0", "maxUnavailable"),
            ("nodeSelector: {kubernetes.io/os: windows}", "nodeSelector"),
            ("image: {pullPolicy: Sometimes}", "pullPolicy"),
        ] {
            assert_refused(&template("azcni", values), name);
        }
    });
}

#[test]
fn the_values_for_scheduling_and_pulling_reach_the_daemon_set() {
    sealed(|_| {
        let term = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
        let required = json!({"nodeSelectorTerms": [term]});
        let values = json!({
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
            "imagePullSecrets": [{"name": "registry"}], "maxUnavailable": "10%",
            "image": {"repository": "registry.test/azcni", "tag": "2", "pullPolicy": "Always"},
            "extraEnv": [{"name": "AZURE_CNI_MODE", "value": "bridge"}],
        });
        let daemon_set = render("azcni", &values);
        for key in ["affinity", "imagePullSecrets"] {
            assert_eq!(pod(&daemon_set)[key], values[key]);
        }
        assert_eq!(daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"], "10%");
        assert_eq!(container(&daemon_set)["image"], "registry.test/azcni:2");
        assert_eq!(container(&daemon_set)["imagePullPolicy"], "Always");
        assert!(variables(&daemon_set).contains(&("AZURE_CNI_MODE".into(), "bridge".into())));
    });
}

#[test]
fn two_releases_share_no_name_and_select_only_their_own_pods() {
    sealed(|_| {
        let releases = [("azcni", "blue"), ("azcni-green", "green")].map(|(release, pool)| {
            let daemon_set = render(release, &json!({"nodeSelector": {"pool": pool}}));
            let nodes = json!({"kubernetes.io/os": "linux", "pool": pool});
            assert_eq!(pod(&daemon_set)["nodeSelector"], nodes);
            assert_eq!(daemon_set["metadata"]["name"], release);
            daemon_set
        });
        for owner in &releases {
            let selector = owner["spec"]["selector"]["matchLabels"].as_object().unwrap();
            for other in &releases {
                let labels = &other["spec"]["template"]["metadata"]["labels"];
                assert_eq!(
                    selector.iter().all(|(key, value)| labels[key] == *value),
                    owner == other
                );
            }
        }
    });
}

#[test]
fn a_changed_value_rolls_the_pods_and_keeps_the_selector() {
    sealed(|_| {
        let [before, after] = [json!({}), json!({"ipMasq": false})].map(|v| render("azcni", &v));
        assert_ne!(before["spec"]["template"], after["spec"]["template"]);
        assert_eq!(before["spec"]["selector"], after["spec"]["selector"]);
    });
}
