//! An API server that is silent, refuses, or is out of reach. The cluster suite has a real one.

use azcni_lab::Host;

use super::*;
use crate::harness::api_server::{ApiServer, Failure, KUBECONFIG, write_kubeconfig};
use crate::harness::commands::{Answer, command, run};

pub(super) const STARTUP_TAINT: &str = "readiness.k8s.io/azcni-not-ready";
const EXHAUSTION_TAINT: &str = "readiness.k8s.io/azcni-exhausted";

/// A server that has the Node `here`, with these taints.
pub(super) fn serve_node(node: &Node, taints: &[&str]) -> ApiServer {
    let api = ApiServer::start(node);
    api.apply("nodes", tainted(taints));
    api
}

pub(super) fn tainted(keys: &[&str]) -> Value {
    let taints = Vec::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})));
    json!({"metadata": {"name": "here", "uid": "node-uid"}, "spec": {"taints": taints}})
}

pub(super) fn waiting_pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "default", "uid": name},
        "spec": {"nodeName": "here", "containers": []},
    })
}

pub(super) fn join(node: &Node, flags: &str, variables: &[(&str, &str)]) -> Agent {
    let variables = [variables, &[("KUBECONFIG", KUBECONFIG)]].concat();
    start_with(node, &format!("{FOUR} --node-name here {flags}"), &variables)
}

/// Runs `azcnictl` as from a workstation.
pub(super) fn ctl_with_cluster(node: &Node, arguments: &str) -> Answer {
    let mut command = command(node, arguments);
    command.env("KUBECONFIG", KUBECONFIG);
    run(node, command)
}

/// Waits until the Node's condition has this reason, and returns its message.
#[track_caller]
pub(super) fn reports(api: &ApiServer, reason: &str) -> String {
    let mut condition = Value::Null;
    until(&format!("the Node reported {reason}"), || {
        condition = api.objects("nodes")[0]["status"]["conditions"][0].clone();
        condition["reason"] == reason
    });
    condition["message"].as_str().unwrap().to_owned()
}

#[track_caller]
pub(super) fn has_taints(api: &ApiServer, keys: &[&str]) {
    until(&format!("the taints were {keys:?}"), || {
        api.objects("nodes")[0]["spec"] == tainted(keys)["spec"]
    });
}

#[track_caller]
pub(super) fn is_watching(api: &ApiServer, times: usize) {
    until("both watches were open", || {
        ["watch nodes", "watch pods"].iter().all(|action| api.requests(action).len() >= times)
    });
}

#[test]
fn the_startup_taint_goes_in_one_patch_that_the_condition_does_not_get_ahead_of() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let api = serve_node(&node, &[STARTUP_TAINT]);
        let _agent = join(&node, "", &[]);
        has_taints(&api, &[]);
        reports(&api, "Healthy");
        assert_eq!(api.requests("patch nodes").len(), 1);
    });
}

/// As when the agent starts before kube-proxy, whose rules do not apply to a connection that has begun.
#[test]
fn a_connection_that_can_never_be_made_is_replaced_before_its_request_runs_out_of_time() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let api = serve_node(&node, &[STARTUP_TAINT]);
        let port = api.port;
        let rules = format!(
            "table ip early {{
                chain begun {{ type filter hook output priority 1; }}
                chain new {{ type filter hook output priority 0; }}
                set ports {{ type inet_service; flags dynamic; }}
            }}
            add rule ip early new tcp dport {port} add @ports {{ tcp sport }}
            add rule ip early begun tcp dport {port} tcp sport @ports drop"
        );
        node.feed("nft -f -", &rules);
        let agent = join(&node, "", &[]);
        until("a connection had begun", || {
            node.run("nft list set ip early ports").contains("elements")
        });
        node.run("nft flush chain ip early new");
        has_taints(&api, &[]);
        is_watching(&api, 1);
        mentions(&agent.log(), &["cannot watch"]);
        assert!(!agent.log().contains("did not answer in time"), "{}", agent.log());
    });
}

#[test]
fn a_request_that_is_never_answered_is_reported_and_made_again() {
    in_quick_lab(|lab| {
        let actions =
            ["list nodes", "list pods", "patch nodes", "patch nodes/status", "create events"];
        in_parallel(actions, |action| {
            let node = lab.node(0);
            let api = serve_node(&node, &[STARTUP_TAINT]);
            api.fail(action, Failure::Silence, 1);
            let agent = join(&node, "", &[]);
            settles_at(&node, 4);
            until("it had asked again", || api.requests(action).len() > 1);
            mentions(&agent.log(), &["the API server did not answer in time"]);
            has_taints(&api, &[]);
            until("an event had come", || !api.objects("events").is_empty());
        });
    });
}

#[test]
fn a_refused_pool_size_annotation_holds_up_nothing_and_is_written_once_it_is_allowed() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let api = serve_node(&node, &[STARTUP_TAINT]);
        api.refuse_annotations(true);
        let agent = join(&node, "--max-pods 20", &[]);
        let here = || api.objects("nodes").remove(0);
        has_taints(&api, &[]);
        until("the condition showed the pool", || {
            let message = here()["status"]["conditions"][0]["message"].clone();
            message.as_str().is_some_and(|it| it.starts_with("4 addresses held, of at most 20; "))
        });
        until("the refusal was logged", || agent.log().contains("cannot annotate the Node"));

        api.refuse_annotations(false);
        // As when the kubelet reports.
        api.apply("nodes", here());
        until("the Node was annotated", || {
            let size = here()["metadata"]["annotations"]["status.azcni.io/pool-size"].take();
            size.as_str().is_some_and(|it| it.starts_with(r#"{"held":4,"ceiling":20,"#))
        });
        let log = agent.log();
        assert_eq!(log.matches("cannot annotate the Node").count(), 1, "{log}");
        assert!(!log.contains("BadAnnotation"), "{log}");
    });
}

#[test]
fn watches_that_died_with_an_unanswered_patch_are_opened_again() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let api = serve_node(&node, &[]);
        let _agent = join(&node, "", &[]);
        settles_at(&node, 4);
        is_watching(&api, 1);
        api.fail("patch nodes", Failure::Silence, 1);
        api.apply("nodes", tainted(&[STARTUP_TAINT]));
        until("the patch was taken", || !api.requests("patch nodes").is_empty());
        api.silence_watches();
        api.apply("nodes", tainted(&["other", STARTUP_TAINT]));
        has_taints(&api, &["other"]);
        is_watching(&api, 2);
    });
}

#[test]
fn pods_are_listed_once_from_the_servers_cache_and_unused_fields_are_not_decoded() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let api = serve_node(&node, &[]);
        for n in 0..30 {
            let mut pod = waiting_pod(&format!("web-{n}"));
            // A decoder of whole pods would fail on these.
            pod["metadata"]["annotations"] = json!(["of a later Kubernetes"]);
            pod["spec"]["volumes"] = json!("of a later Kubernetes");
            api.apply("pods", pod);
        }
        let _agent = join(&node, "", &[]);
        settles_at(&node, 30 + 4);
        api.end_watches(410);
        is_watching(&api, 2);
        let lists = api.requests("list pods");
        assert_eq!(lists.len(), 2, "{lists:?}");
        for list in lists {
            let query = ["resourceVersion", "limit", "fieldSelector"].map(|name| list.get(name));
            assert_eq!(query, ["0", "", "spec.nodeName=here"]);
        }
    });
}

#[test]
fn a_list_or_watch_that_keeps_failing_backs_off_and_is_logged_once() {
    in_quick_lab(|lab| {
        let lists = [401, 403, 429, 500, 503].map(|code| ("list pods", code));
        in_parallel(lists.into_iter().chain([("watch pods", 403)]), |(action, code)| {
            let node = lab.node(0);
            let api = serve_node(&node, &[]);
            api.fail(action, Failure::Status(code), 4);
            let agent = join(&node, "", &[]);
            until("the fifth try had come", || api.requests(action).len() == 5);
            let tries = api.requests(action);
            for (pair, least) in tries.windows(2).zip([1, 2, 4, 8]) {
                assert!((pair[1].at - pair[0].at).as_secs() >= least, "{tries:?}");
            }
            let log = agent.log();
            assert_eq!(log.matches("cannot watch pods").count(), 1, "{log}");
            assert_eq!(
                (log.contains("ERROR"), log.contains("RBAC")),
                (false, code == 403),
                "{log}"
            );
            api.apply("pods", waiting_pod("late"));
            until("it saw the pod", || addresses(&agent, "wanted") == Some(5.0));
        });
    });
}

#[test]
fn an_expired_watch_is_no_warning_and_each_outage_is_one() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let api = serve_node(&node, &[]);
        let agent = join(&node, "", &[]);
        is_watching(&api, 1);
        api.fail("watch pods", Failure::Status(410), 1);
        api.end_watches(410);
        until("both kinds of expiry had passed", || api.requests("watch pods").len() == 3);
        assert_eq!(api.requests("list pods").len(), 3);
        assert!(!agent.log().contains("cannot watch"), "{}", agent.log());

        for outage in 1..=2 {
            api.fail("list pods", Failure::Status(500), 2);
            api.end_watches(410);
            until("it had recovered", || api.requests("watch pods").len() == 3 + outage);
            for line in ["cannot watch pods", "watching pods again"] {
                assert_eq!(agent.log().matches(line).count(), outage, "{}", agent.log());
            }
        }
    });
}

#[test]
fn a_refused_event_is_dropped_and_one_that_met_a_passing_failure_is_sent_again() {
    in_quick_lab(|lab| {
        in_parallel([(401, 2), (403, 1), (404, 1), (429, 2), (500, 2)], |(code, tries)| {
            let node = lab.node(0);
            let api = serve_node(&node, &[]);
            api.fail("create events", Failure::Status(code), 1);
            let _agent = join(&node, "", &[]);
            until("an event was tried", || !api.requests("create events").is_empty());
            let mut annotated = api.objects("nodes").remove(0);
            annotated["metadata"]["annotations"] = json!({"azcni.io/warm": "many"});
            api.apply("nodes", annotated);
            until("the next event had come", || {
                api.objects("events").iter().any(|event| event["reason"] == "BadAnnotation")
            });
            let sent = api.requests("create events");
            let first = sent.iter().filter(|request| request.body == sent[0].body);
            assert_eq!(first.count(), tries, "{sent:?}");
        });
    });
}

#[test]
fn the_reason_why_the_api_server_cannot_be_reached_is_named() {
    in_quick_lab(|lab| {
        in_parallel(["connection refused", "certificate"], |cause| {
            let node = lab.node(0);
            let tls = node.serve_tls();
            // The certificate is for other names than `localhost`.
            let port = if cause == "certificate" { 8443 } else { 1 };
            let server = format!("https://localhost:{port}");
            write_kubeconfig(
                &node,
                json!({"server": server, "certificate-authority": tls.ca_file}),
            );
            let agent = join(&node, "", &[]);
            until("it had warned", || agent.log().contains("cannot watch nodes"));
            mentions(&agent.log(), &[cause]);
            assert!(!agent.log().contains("ERROR"), "{}", agent.log());
        });
    });
}

#[test]
fn the_kubeconfigs_proxy_leads_to_the_api_server_and_the_one_for_azure_does_not() {
    in_quick_lab(|lab| {
        in_parallel([false, true], |has_proxy_url| {
            let node = lab.node(0);
            let (api, proxy) = (serve_node(&node, &[STARTUP_TAINT]), node.serve_proxy());
            if has_proxy_url {
                let server = format!("http://api.lab.test:{}", api.port);
                write_kubeconfig(&node, json!({"server": server, "proxy-url": proxy.url}));
            }
            let variables = [("HTTPS_PROXY", proxy.url.as_str()), ("NO_PROXY", ".lab.test,")];
            let _agent = join(&node, "", &variables);
            has_taints(&api, &[]);
            assert_eq!(!proxy.targets().is_empty(), has_proxy_url);
        });
    });
}

#[test]
fn a_bad_kubeconfig_stops_the_agent_and_its_token_is_not_quoted() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        for user in ["{token: hush-hush", "{token: [hush-hush]}"] {
            node.write(KUBECONFIG, format!("users:\n- name: a\n  user: {user}\n"));
            let agent = join(&node, "", &[]);
            assert_eq!(agent.wait().code(), Some(1));
            mentions(&agent.log(), &["kubeconfig is not valid at line"]);
            assert!(!agent.log().contains("hush-hush"), "{}", agent.log());
        }
    });
}

#[test]
fn with_the_autoscalers_keys_the_taint_under_the_default_key_does_not_stay_behind() {
    in_quick_lab(|lab| {
        let startup = "startup-taint.cluster-autoscaler.kubernetes.io/azcni-not-ready";
        let status = "status-taint.cluster-autoscaler.kubernetes.io/azcni-exhausted";
        let flags =
            format!("--startup-taint {startup} --exhaustion-taint {status} --taint-when-exhausted");
        in_parallel([(0, vec![startup, status]), (1, vec![])], |(addresses, left)| {
            let node = lab.node(addresses);
            let api = serve_node(&node, &[startup, EXHAUSTION_TAINT]);
            let _agent = join(&node, &format!("{flags} --pool static"), &[]);
            has_taints(&api, &left);
        });
    });
}

#[test]
fn the_warm_annotation_lowers_the_first_claim_but_lets_the_node_turn_ready() {
    in_quick_lab(|lab| {
        in_parallel([("0", 1), ("2", 2)], |(warm, count)| {
            let node = lab.node(0);
            let (api, mut here) = (ApiServer::start(&node), tainted(&[STARTUP_TAINT]));
            here["metadata"]["annotations"] = json!({"azcni.io/warm": warm});
            api.apply("nodes", here);
            let _agent = join(&node, "", &[]);
            has_taints(&api, &[]);
            assert_eq!(held(&node).len(), count);
        });
    });
}
