//! What the agent still owes Kubernetes after the API server, or the Node, has been away.

use super::kubernetes::{
    STARTUP_TAINT, has_taints, is_watching, join, serve_node, tainted, waiting_pod,
};
use super::*;
use crate::harness::api_server::{ApiServer, Failure, KUBECONFIG};
use crate::harness::commands::doctor;

const READS: [&str; 4] = ["list nodes", "list pods", "watch nodes", "watch pods"];

#[track_caller]
fn is_told(api: &ApiServer, uid: &str, reason: &str) {
    until(&format!("{uid} had the event {reason}"), || {
        let events = api.objects("events");
        events.iter().any(|it| it["reason"] == reason && it["involvedObject"]["uid"] == uid)
    });
}

fn refuse(api: &ApiServer, actions: &[&'static str], code: u16, times: usize) {
    actions.iter().for_each(|action| api.fail(action, Failure::Status(code), times));
}

/// A Uniform instance cannot claim an address back, so its pod is cut off at once.
fn cut_off(node: &Node, agent: &Agent, address: Ipv4Addr) {
    node.azure.other_writer().wipe(address);
    until("the pod was cut off", || agent.log().contains("default/victim"));
}

#[test]
fn a_node_that_is_made_again_is_served_at_once_and_with_its_warnings() {
    in_quick_lab(|lab| {
        in_parallel([true, false], |is_deletion_seen| {
            let node = lab.node(0);
            let api = serve_node(&node, &[]);
            let register = |uid: &str| {
                let mut member = tainted(&[STARTUP_TAINT]);
                member["metadata"]["uid"] = uid.into();
                member["metadata"]["annotations"] = json!({"azcni.io/warm": "many"});
                member["status"] = json!({"allocatable": {"pods": "1k"}});
                api.apply("nodes", member);
            };
            register("first");
            let agent = join(&node, "", &[]);
            has_taints(&api, &[]);
            is_told(&api, "first", "MaxPodsTooHigh");
            is_watching(&api, 1);

            if !is_deletion_seen {
                api.silence_watches();
            }
            api.delete("nodes", "here");
            // The pool grows, which the agent has nowhere to report.
            let pods = node.pods(4);
            pods.iter().for_each(|pod| _ = add_with_retries(pod));
            until("the pool had grown", || held(&node).len() > 4 && pool_matches_nic(&node));
            wait_for_polls(&node, 10);
            register("second");
            api.close_silent();
            has_taints(&api, &[]);
            for reason in ["Healthy", "BadAnnotation", "MaxPodsTooHigh"] {
                is_told(&api, "second", reason);
            }
            let log = agent.log();
            assert!(!log.contains("cannot update the Node") && !log.contains("RBAC"), "{log}");
            assert_eq!(log.contains("there is no Node here"), is_deletion_seen, "{log}");
        });
    });
}

#[test]
fn a_pod_that_is_cut_off_during_an_outage_is_told_once_the_server_is_back() {
    in_quick_lab(|lab| {
        in_parallel([(500, 5), (401, 1), (403, 1)], |(code, tries)| {
            let node = boot(lab, Kind::Uniform);
            let api = serve_node(&node, &[]);
            api.apply("pods", waiting_pod("victim"));
            let agent = join(&node, "", &[]);
            let pod = node.pod("victim");
            let address = add_with_retries(&pod);
            wait_for_polls(&node, 10);
            is_told(&api, "node-uid", "Healthy");
            is_watching(&api, 1);
            refuse(&api, &READS, code, usize::MAX);
            api.end_watches(code);
            until("it had noticed", || agent.log().contains("cannot watch nodes"));
            refuse(&api, &["create events"], code, usize::MAX);

            cut_off(&node, &agent, address);
            until("the event had been tried", || {
                let sent = api.requests("create events");
                sent.iter().filter(|it| it.body["reason"] == "AddressLost").count() >= tries
            });
            refuse(&api, &["create events"], code, 0);
            is_told(&api, "victim", "AddressLost");
        });
    });
}

#[test]
fn an_agent_that_started_during_an_outage_names_the_pod_by_its_uid() {
    in_quick_lab(|lab| {
        let node = boot(lab, Kind::Uniform);
        let api = serve_node(&node, &[]);
        api.apply("pods", waiting_pod("victim"));
        refuse(&api, &READS, 503, usize::MAX);
        let agent = join(&node, "", &[]);
        settles_at(&node, 4);
        let pod = node.pod("victim");
        cut_off(&node, &agent, pod.add());
        refuse(&api, &READS, 503, 0);
        is_told(&api, "victim", "AddressLost");
    });
}

#[test]
fn an_agent_that_cannot_read_its_node_says_that_releases_have_stopped() {
    in_quick_lab(|lab| {
        let cases = [(Some(403), "RBAC"), (Some(500), "answered 500"), (None, "--node-name")];
        in_parallel(cases, |(code, cause)| {
            let node = lab.node(0);
            let api = ApiServer::start(&node);
            code.into_iter().for_each(|code| refuse(&api, &READS, code, usize::MAX));
            let variables = [("KUBECONFIG", KUBECONFIG)];
            let agent = start_with(&node, &format!("{SHRINKING} --node-name here"), &variables);
            settles_at(&node, 6);
            until("it had reported", || node.ledger()["agent"]["releasesStopped"].is_string());
            let log = agent.log();
            let line = log.lines().find(|line| line.contains("releases have stopped"));
            mentions(line.unwrap_or_else(|| panic!("{log}")), &[cause]);
            let finding = doctor(&node).finding("agent", "warning", "releases have stopped");
            mentions(finding["saw"].as_str().unwrap(), &[cause]);

            api.apply("nodes", tainted(&[]));
            refuse(&api, &READS, 403, 0);
            settles_at(&node, 2);
            doctor(&node).finding("agent", "ok", "no obstacle");
        });
    });
}
