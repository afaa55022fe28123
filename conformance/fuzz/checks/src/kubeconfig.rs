//! A kubeconfig, and what its login command prints. No command is run, and nothing is sent.

use azcni_k8s::parsers::{AuthInfo, Kubeconfig, describe, from_kubeconfig, take_credential};
use serde_json::{Value, json};

const DECOY: &str = "
clusters: [{name: a, cluster: {server: 'https://decoy.test', insecure-skip-tls-verify: true}}]
contexts: [{name: a, context: {cluster: a, user: a, namespace: decoy}}]
users: [{name: a, user: {username: decoy}}]
";

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut file = match Kubeconfig::from_yaml(&text) {
        Ok(file) => file,
        Err(error) => return quotes_nothing(&describe(error)),
    };
    // Longer than the input, so that no name in it is the same.
    let unique = format!("unique{}", "x".repeat(text.len()));
    // A path would have one of this machine's own files read.
    for cluster in file.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()) {
        cluster.certificate_authority = None;
    }
    for user in file.auth_infos.iter_mut().filter_map(|it| it.auth_info.as_mut()) {
        (user.client_certificate, user.client_key, user.token_file) = (None, None, None);
        user.token = Some(unique.clone().into());
    }
    let chosen = choice(file.clone());
    assert!(!chosen.as_ref().is_err_and(|cause| cause.contains(&unique)), "a token is quoted");
    assert_eq!(choice(behind_a_decoy(file, &unique)), chosen, "another context mattered");
}

fn quotes_nothing(cause: &str) {
    let words = cause.replace(|it: char| it.is_ascii_digit(), "");
    let words = words.trim_end_matches(" at line , column ");
    let is_fixed = words == "the kubeconfig is not valid" || words.ends_with("cannot be merged");
    assert!(is_fixed, "{cause}");
}

/// Where requests would go, whom they would trust, and as whom.
fn choice(file: Kubeconfig) -> Result<Value, String> {
    let config = from_kubeconfig(file)?;
    assert!(!config.default_namespace.is_empty());
    Ok(json!({
        "server": config.cluster_url.to_string(),
        "proxy": config.proxy_url.map(|url| url.to_string()),
        "authority": config.root_cert,
        "insecure": config.accept_invalid_certs,
        "namespace": config.default_namespace,
        "user": config.auth_info,
    }))
}

fn behind_a_decoy(mut file: Kubeconfig, name: &str) -> Kubeconfig {
    let mut decoy = Kubeconfig::from_yaml(DECOY).unwrap();
    decoy.clusters.iter_mut().for_each(|it| it.name = name.into());
    decoy.contexts.iter_mut().for_each(|it| it.name = name.into());
    decoy.auth_infos.iter_mut().for_each(|it| it.name = name.into());
    file.clusters = [decoy.clusters, file.clusters].concat();
    file.contexts = [decoy.contexts, file.contexts].concat();
    file.auth_infos = [decoy.auth_infos, file.auth_infos].concat();
    file
}

pub fn check_login(input: &[u8]) {
    let mut user = AuthInfo::default();
    if let Err(cause) = take_credential(&mut user, "kubelogin", input) {
        // What it printed may hold a token.
        assert_eq!(cause, "the login with kubelogin printed no token and no certificate");
        return;
    }
    assert_eq!(user.client_certificate_data.is_some(), user.client_key_data.is_some());
    assert!(user.token.is_some() || user.client_key_data.is_some());
    // We read it as YAML, of which JSON is nearly a subset. They differ on unusual characters.
    let printed: Value = serde_json::from_slice(input).unwrap_or_default();
    if let Some(token) = printed.pointer("/status/token").and_then(Value::as_str)
        && !token.is_empty()
        && token.chars().all(|it| it.is_ascii_graphic())
    {
        assert_eq!(json!(user).get("token"), Some(&json!(token)));
    }
}
