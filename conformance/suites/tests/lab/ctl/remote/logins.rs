//! Kubeconfigs: their login commands, and those that are wrong.

use azcni_lab::{Host, Node, sealed};
use serde_json::{Value, json};

use super::{Answer, ctl_with};
use crate::harness::api_server::{ApiServer, Failure, KUBECONFIG};

fn serve(node: &Node) -> ApiServer {
    let api = ApiServer::start(node);
    api.apply("nodes", json!({"metadata": {"name": "here"}}));
    api
}

fn edit_kubeconfig(node: &Node, edit: impl FnOnce(&mut Value)) {
    let mut config = serde_json::from_str(&node.read(KUBECONFIG)).unwrap();
    edit(&mut config);
    node.write(KUBECONFIG, config.to_string());
}

fn log_in_with(node: &Node, script: &str) {
    edit_kubeconfig(node, |config| {
        config["contexts"][0]["context"]["user"] = "me".into();
        config["users"] = json!([{"name": "me", "user": {"exec": {
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "sh", "args": ["-c", script], "env": [{"name": "WHO", "value": "me"}],
        }}}]);
    });
}

fn ask(node: &Node, arguments: &str) -> Answer {
    ctl_with(node, arguments, &[("KUBECONFIG", KUBECONFIG)])
}

#[test]
fn a_login_is_run_once_and_its_token_is_sent() {
    sealed(|lab| {
        let node = lab.node(0);
        let api = serve(&node);
        for credential in
            [r#"{\"status\": {\"token\": \"of-$WHO\"}}"#, r"status:\n  token: of-$WHO"]
        {
            node.write("/run/runs", "");
            let script =
                format!(r#"echo "$KUBERNETES_EXEC_INFO" >>/run/runs; printf "{credential}""#);
            log_in_with(&node, &script);
            let answer = ask(&node, "nodes");
            assert!(answer.code == 0 && answer.stdout.contains("here"), "{answer:?}");
            assert_eq!(api.requests("list nodes").pop().unwrap().token, "of-me");
            let only_run: Value = serde_json::from_str(&node.read("/run/runs")).unwrap();
            assert_eq!(only_run["spec"]["interactive"], false);
        }
    });
}

#[test]
fn a_login_that_does_not_finish_is_ended_and_its_prompt_is_shown() {
    sealed(|lab| {
        let node = lab.node(0);
        serve(&node);
        for wait in ["exec sleep 40", "sleep 40; touch /run/finished", "exec sleep 40 >&-"] {
            log_in_with(&node, &format!("echo $$ >/run/pid; echo enter the code >&2; {wait}"));
            let answer = ask(&node, "nodes --login-timeout 1s");
            for words in ["enter the code", "the login with sh did not finish within 1s"] {
                assert!(answer.code == 1 && answer.stderr.contains(words), "{answer:?}");
            }
            let status = node.read(&format!("/proc/{}/status", node.read("/run/pid").trim()));
            assert_eq!([status, node.read("/run/finished")], ["", ""]);
        }
        ask(&node, "doctor --output json --node-name here").finding("node-labels", "skipped", "");
        assert_eq!(node.read(&format!("/proc/{}/status", node.read("/run/pid").trim())), "");
    });
}

#[test]
fn a_login_that_fails_is_named_and_what_it_printed_is_not_quoted() {
    sealed(|lab| {
        let node = lab.node(0);
        serve(&node);
        for (script, cause) in [
            ("echo hush-hush; exit 3", "exit status: 3"),
            ("echo '{hush-hush'", "no token"),
            ("head -c 2000000 /dev/zero", "larger than 1 MiB"),
        ] {
            log_in_with(&node, script);
            let Answer { code, stderr, .. } = ask(&node, "nodes");
            assert!(
                code == 1 && stderr.contains(cause) && !stderr.contains("hush"),
                "{stderr:.500}"
            );
        }
    });
}

#[test]
fn a_wrong_kubeconfig_is_an_error_and_not_taken_as_absent_or_anonymous() {
    sealed(|lab| {
        let node = lab.node(0);
        let api = serve(&node);
        let refuses = |cause: &str| {
            let Answer { code, stderr, .. } = ask(&node, "nodes");
            assert!(code == 1 && stderr.contains(cause), "{stderr:.500}");
            assert!(!stderr.contains("service account"), "{stderr}");
        };
        node.run("truncate -s 17M /run/token");
        edit_kubeconfig(&node, |config| {
            config["contexts"][0]["context"]["user"] = "me".into();
            config["users"] = json!([{"name": "me", "user": {"tokenFile": "/run/token"}}]);
        });
        refuses("/run/token is larger than 16 MiB");
        edit_kubeconfig(&node, |config| {
            config["users"][0]["user"]["tokenFile"] = "/dev/zero".into()
        });
        refuses("/dev/zero is a device");
        edit_kubeconfig(&node, |config| config["contexts"][0]["context"]["user"] = "gone".into());
        refuses("no user gone");
        node.write(KUBECONFIG, "contexts: [");
        refuses("not valid");
        for cut_short in [b"\xff\xfea\0\n", b"\xfe\xff\0a\n"] {
            node.write(KUBECONFIG, cut_short);
            refuses("ends in half a character");
        }
        node.run(&format!("truncate -s 17M {KUBECONFIG}"));
        refuses("larger than 16 MiB");
        assert!(api.requests("list nodes").is_empty());
    });
}

#[test]
fn nodes_are_shown_though_events_may_not_be_listed() {
    sealed(|lab| {
        let node = lab.node(0);
        serve(&node).fail("list events", Failure::Status(403), usize::MAX);
        for arguments in ["nodes", "nodes --output json"] {
            let Answer { code, stdout, .. } = ask(&node, arguments);
            assert!(code == 0 && stdout.contains("here") && stdout.contains("cannot list events"));
        }
    });
}
