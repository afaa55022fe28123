//! Finds azcni's DaemonSet in a rendered manifest, and how it would sign in to Azure.

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::Path,
};

use serde_json::Value;

use super::identity::AgentCredential;
use crate::{
    kubernetes::{
        api::{items, text},
        controller,
        installation::Installation,
    },
    text::some_of,
};

/// A parent chart may bring large CRDs.
const MAX_SIZE: u64 = 16 << 20;
const HOW: &str = "pipe `helm template` into this command, or name a file with --manifest";

pub fn read(path: &Path) -> Result<(Installation, AgentCredential), String> {
    let (name, bytes) = if path != Path::new("-") {
        // It may be a pipe, as from a shell's `<(helm template ...)`.
        let bytes = File::open(path).and_then(|file| azcni_io::read(file, MAX_SIZE));
        (path.display().to_string(), bytes)
    } else if io::stdin().is_terminal() {
        return Err(format!("there is no manifest to preview; {HOW}"));
    } else {
        ("standard input".into(), azcni_io::read(io::stdin(), MAX_SIZE))
    };
    let bytes = bytes.map_err(|error| format!("cannot read {name}: {error}; {HOW}"))?;
    parse(&String::from_utf8_lossy(&bytes)).map_err(|problem| format!("{name} {problem}"))
}

pub fn parse(yaml: &str) -> Result<(Installation, AgentCredential), String> {
    // The parser's own message quotes the text, which may hold a Secret.
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).map_err(|error| {
        let line = error.location().map(|at| format!(" at line {}", at.line()));
        format!("is not valid YAML, or is too complex{}; {HOW}", line.unwrap_or_default())
    })?;
    let objects = || documents.iter().flat_map(|it| items(it, "/items").chain([it]));
    let is_ours = |object: &&Value| {
        text(object, "/kind") == "DaemonSet"
            && text(object, "/metadata/labels/app.kubernetes.io~1name") == "azcni"
    };
    let mut found: Vec<_> = objects().filter(is_ours).map(Installation::read).collect();
    if found.len() > 1 {
        let names = some_of(found.iter().map(|it| &it.name));
        return Err(format!("has several DaemonSets of azcni ({names}); preview one at a time"));
    }
    let mut installation = found.pop().ok_or(format!("has no DaemonSet of azcni; {HOW}"))?;
    if installation.container("install").is_none() {
        return Err("has a DaemonSet that installs nothing; leave the value uninstall out".into());
    }
    if installation.namespace.is_empty() {
        installation.namespace = "kube-system".into();
    }
    let name = format!("{}{}", installation.name, controller::SUFFIX);
    let named = objects().filter(|object| text(object, "/metadata/name") == name);
    let containers = named.flat_map(|object| items(object, "/spec/template/spec/containers"));
    let credential =
        containers.fold(AgentCredential::of(&installation), AgentCredential::with_controller);
    Ok((installation, credential))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SHIPPED: &str = include_str!("../../../../deploy/azcni.yaml");

    #[test]
    fn the_daemon_set_is_found_among_documents_and_in_a_list() {
        let (found, _) = parse(SHIPPED).unwrap();
        assert_eq!((&*found.namespace, &*found.name), ("kube-system", "azcni"));
        let list = json!({"kind": "List", "items": [found.daemon_set]}).to_string();
        assert_eq!(parse(&list).unwrap().0.daemon_set, found.daemon_set);
    }

    #[test]
    fn with_a_controller_the_credential_is_the_controllers() {
        let managed = include_str!("../../../../deploy/azcni-controller.yaml");
        let own = managed.replace("AZCNI_LEASE_NAME", "AZURE_FEDERATED_TOKEN_FILE");
        assert_eq!(parse(SHIPPED).unwrap().1, AgentCredential::Managed(None));
        assert_eq!(parse(managed).unwrap().1, AgentCredential::ControllerManaged);
        assert_eq!(parse(&own).unwrap().1, AgentCredential::ControllerOwn);
    }

    #[test]
    fn anything_else_is_refused_without_being_quoted() {
        for (yaml, problem) in [
            ("", "has no DaemonSet"),
            ("replicas: 3", "has no DaemonSet"),
            ("a: b\npassword: [hunter2", "is not valid YAML"),
            (&SHIPPED.repeat(2), "several"),
            (&SHIPPED.replace("name: install\n", "name: done\n"), "installs nothing"),
        ] {
            let error = parse(yaml).unwrap_err();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{error}");
        }
    }
}
