//! The engine, the API server or the ruleset fails, or a policy cannot be compiled.

use std::time::Instant;

use azcni_cluster::paths;
use azcni_lab::json::{items, text};
use azcni_lab::{Host, eventually, within};
use serde_json::{Value, json};

use crate::drops;
use crate::packets::Port::{Sctp, Tcp, Udp};
use crate::pods::{TestPod, manifest, policy_keys};
use crate::probes::{End, Probe, all_allowed, allowed, check, check_during, denied, hold};
use crate::specs::{app, block, deny_all, egress, ingress};
use crate::testbed::{Testbed, await_ready, on_testbed};

/// `x/server` is on the first node. It takes TCP 80 from clients, and nothing else.
pub struct Scene {
    pub server: TestPod,
    pub near: TestPod,
    pub far: TestPod,
    /// They show that the first node's rules are in force, in each direction.
    probes: Vec<Probe>,
}

#[test]
fn verdicts_stand_through_faults_and_drops_are_shown() {
    on_testbed(|bed| {
        let scene = Scene::new(bed);
        drops::counted(bed, &scene);
        drops::logged(bed, &scene);
        restarts(bed, &scene);
        changes_under_probes(bed, &scene);
        engine_down(bed, &scene);
        damaged_ruleset(bed, &scene);
        uncompilable_policy(bed, &scene);
        api_server_down(bed, &scene);
    });
}

impl Scene {
    pub fn new(bed: &Testbed) -> Self {
        let server = bed.pod(0, "x/server", "server");
        let (near, far) = (bed.pod(0, "y/near", "client"), bed.pod(1, "y/far", "client"));
        let probes = vec![
            allowed(&near, &server, Tcp(80)),
            allowed(&far, &server, Tcp(80)),
            denied(&near, &server, Udp(80)),
            denied(&far, &server, Sctp(80)),
            denied(&bed.outside, &server, Tcp(80)),
            denied(&server, &far, Udp(53)),
            denied(&server, &bed.host(0), Udp(53)),
        ];
        let from_clients = json!({"from": [app("client")], "ports": [{"port": 80}]});
        bed.check_under(&[deny_all(), ingress("server", from_clients)], &probes);
        Self { server, near, far, probes }
    }
}

fn restarts(bed: &Testbed, scene: &Scene) {
    bed.step("restarts change no packet's verdict");
    // A table that is made anew drops packets for so short a time that the probes can miss it.
    let handle = || {
        let table = bed.nodes[0].run("nft --handle list table inet azcni-policy");
        table.lines().next().unwrap().to_owned()
    };
    let before = handle();
    check_during(&scene.probes, || {
        for _ in 0..2 {
            assert!(bed.engine(0).terminate().success());
            bed.restart_engine(0, "--log-drops");
            bed.restart_engine(0, "");
        }
    });
    assert_eq!(handle(), before);
}

fn changes_under_probes(bed: &Testbed, scene: &Scene) {
    bed.step("nor do changes to other rules of the same pod, or to other members of a set");
    check_during(&scene.probes, || {
        for last in 81..84 {
            let ports = json!([{"port": 79, "endPort": last}]);
            let rule = json!({"from": [app("client"), block("192.0.2.0/24")], "ports": ports});
            bed.add_policy("x/passing", &ingress("server", rule));
            let client = bed.pod(0, "y/passing", "client");
            bed.marker.await_policies();
            check(&[allowed(&client, &scene.server, Tcp(last))]);
            client.delete();
            bed.api.delete(&format!("{}/passing", paths::policies_in("x")));
            bed.marker.await_policies();
        }
    });
}

fn engine_down(bed: &Testbed, scene: &Scene) {
    bed.step("while the engine is down the rules stand, and ADD is refused and leaves nothing");
    let node = &bed.nodes[0];
    bed.engine(0).kill();
    check(&scene.probes);
    let held = || (node.ledger()["attachments"].take(), node.list("link show type veth").len());
    let before = held();
    let mut refused = bed.api.schedule_pod(node, manifest("y/refused", json!({"app": "client"})));
    refused.keys = policy_keys();
    refused.call("ADD").run().error(11, &["azcni-policy"]);
    assert_eq!(held(), before);

    bed.step("a pod whose ADD did not wait is closed until the engine is back");
    let hasty = bed.api.schedule_pod(node, manifest("y/hasty", json!({})));
    let hasty = TestPod::start_with(hasty, json!({"ipMasq": true}));
    let peers: [&End; 3] = [&scene.near, &scene.far, &bed.outside];
    let both_ways = |peer| [denied(peer, &hasty, Tcp(80)), denied(&hasty, peer, Tcp(80))];
    let probes =
        [&peers.map(both_ways).concat()[..], &[denied(&hasty, &bed.host(0), Udp(53))]].concat();
    check(&probes);

    bed.step("the next engine takes in what it missed");
    bed.add_policy("x/missed", &ingress("server", json!({"ports": [{"port": 90}]})));
    bed.restart_engine(0, "");
    check(&all_allowed(&probes));
    let started = TestPod::start_with(refused, policy_keys());
    check(&[allowed(&started, &scene.server, Tcp(80)), allowed(&hasty, &scene.server, Tcp(90))]);
    check(&scene.probes);
}

fn damaged_ruleset(bed: &Testbed, scene: &Scene) {
    for damage in [
        "flush ruleset",
        "delete table inet azcni-policy",
        "flush table inet azcni-policy",
        "flush map inet azcni-policy ingress",
        "add table inet azcni-policy { flags dormant; }",
        "add chain inet azcni-policy from_pod { policy drop; }",
        "add chain inet azcni-policy theirs { type filter hook forward priority 0; policy drop; }",
        "flush table inet azcni-policy; delete chain inet azcni-policy to_pod; \
         add chain inet azcni-policy to_pod { type filter hook input priority 0; }",
    ] {
        // The pause lets the test see that the damage mattered.
        bed.engine(0).pause();
        bed.nodes[0].feed("nft -f -", damage);
        assert!(!hold(&scene.probes), "`{damage}` changed no verdict");
        let began = Instant::now();
        bed.engine(0).resume();
        eventually(&format!("`{damage}` was repaired"), || hold(&scene.probes));
        bed.step(&format!("`{damage}` was repaired in {} ms", began.elapsed().as_millis()));
        bed.settle();
        check(&scene.probes);
    }
}

fn uncompilable_policy(bed: &Testbed, scene: &Scene) {
    bed.step("a policy that cannot be compiled closes only its own pods, and has an event");
    let (victim, bystander) =
        (bed.pod(0, "z/victim", "victim"), bed.pod(0, "z/bystander", "other"));
    // The API server takes this, though programs disagree on whether it is octal.
    let ambiguous = "010.0.0.0/8";
    bed.add_policy("z/broken", &egress("victim", json!({"to": [block(ambiguous), app("client")]})));
    bed.settle();
    check(&[denied(&victim, &scene.far, Tcp(80)), allowed(&bystander, &scene.far, Tcp(80))]);
    check(&scene.probes);
    let is_about_it = |event: &Value| {
        let object = &event["involvedObject"];
        (object["kind"] == "NetworkPolicy" && object["name"] == "broken")
            && (event["type"] == "Warning" && text(&event["message"]).contains(ambiguous))
    };
    within(30, "the policy had its event", || {
        items(&bed.api.get("/api/v1/namespaces/z/events")["items"]).any(is_about_it)
    });

    let mended = json!({"spec": egress("victim", json!({"to": [app("client")]}))});
    bed.api.patch(&format!("{}/broken", paths::policies_in("z")), &mended);
    bed.marker.await_policies();
    check(&[allowed(&victim, &scene.far, Tcp(80))]);
}

fn api_server_down(bed: &Testbed, scene: &Scene) {
    bed.step("while the API server is down the rules stand, and a known pod starts");
    let known = bed.api.schedule_pod(&bed.nodes[0], manifest("x/known", json!({"app": "server"})));
    let successor = bed.api.policy_engine(&bed.nodes[0], "");
    bed.settle();
    bed.api.stop();
    let known = TestPod::start_with(known, policy_keys());
    check(&[allowed(&scene.far, &known, Tcp(80)), denied(&scene.far, &known, Tcp(81))]);
    bed.nodes[0].run("nft flush ruleset");
    eventually("the ruleset was restored from memory", || hold(&scene.probes));

    bed.step("an engine that starts meanwhile leaves the table alone until it has the cluster");
    check_during(&scene.probes, || {
        bed.engine(0).kill();
        bed.set_engine(0, successor.start());
        eventually("the engine was alive", || {
            matches!(bed.engine(0).get("/healthz"), Some((200, _)))
        });
        bed.api.restart();
        await_ready(&bed.engine(0));
    });

    bed.step("both engines follow the API server again");
    bed.add_policy("y/deny-all", &deny_all());
    bed.settle();
    check(&[denied(&bed.outside, &scene.near, Tcp(80)), denied(&bed.outside, &scene.far, Tcp(80))]);
}
