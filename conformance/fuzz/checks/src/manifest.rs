//! The manifest that `azcnictl preview` reads, and the choice of nodes that follows from it.

use azcni_ctl::parsers::{parse_manifest, would_run_on};
use serde_json::{Value, json};

const SECRET: &str = "kind: Secret\nstringData: {password: hunter2}\n---\n";

pub fn check(input: &[u8]) {
    let text = format!("{SECRET}{}", String::from_utf8_lossy(input));
    match parse_manifest(&text) {
        Ok((found, _)) => {
            assert_eq!(found.daemon_set.get("kind"), Some(&json!("DaemonSet")));
            assert!(!found.namespace.is_empty() && found.container("install").is_some());
            // These must not panic.
            let _ = (found.image(), found.selector());
            a_taint_only_keeps_pods_away(found.pod_spec());
        }
        // This one quotes their names, and the input chooses those.
        Err(cause) if cause.starts_with("has several DaemonSets") => {}
        Err(cause) => {
            assert!(!cause.contains("hunter2"), "{cause}");
            crate::is_a_short_line(&cause, 200);
        }
    }
}

fn a_taint_only_keeps_pods_away(spec: &Value) {
    let runs_with = |taints: Value| {
        let labels = json!({"kubernetes.io/os": "linux", "cores": "8"});
        let metadata = json!({"name": "n1", "labels": labels});
        would_run_on(spec, &json!({"metadata": metadata, "spec": {"taints": taints}}))
    };
    let runs = runs_with(json!([]));
    assert!(runs || !runs_with(json!([{"key": "gpu", "value": "a", "effect": "NoSchedule"}])));
    // A node with no network yet has this one.
    let not_ready = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}]);
    assert_eq!(runs_with(not_ready), runs);
}
