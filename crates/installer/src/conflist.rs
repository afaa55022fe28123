//! Decides what our conflist should say. Pure: the caller reads the files and asks the binaries.

use azcni_cni::{Version, is_identifier, json::member};
use azcni_config::{Endpoints, IPAM_NAMES, Mode, Network, delegate_name};
use serde_json::{Map, Value, json};

use crate::wishes::Wishes;

/// After Multus and Cilium's chain, which call us, and before v1.
pub const FILE: &str = "09-azcni.conflist";
pub const PLUGIN: &str = "azcni";
/// Each with the capability that makes the runtime pass its settings.
pub const REFERENCE_PLUGINS: [(&str, &str); 2] =
    [("portmap", "portMappings"), ("bandwidth", "bandwidth")];

/// The installer's own record, which runtimes ignore. Being in the conflist, it changes with it in
/// one rename. `managed` tells our entries from those that others appended, and `inherited` keeps
/// v1's settings after v1's own file has gone.
const RECORD: &str = "azcniInstall";

/// What is known of a chained plugin's binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binary {
    Missing,
    /// It is there, but did not answer VERSION for this reason.
    Mute(String),
    Speaks(Vec<Version>),
}

pub struct Composed {
    pub document: Value,
    pub notices: Vec<String>,
}

/// `current` is our conflist if the node has one. Only without it does `v1` count.
pub fn compose(
    wishes: &Wishes,
    current: Option<&Value>,
    v1: Option<&Value>,
    binary: &dyn Fn(&str) -> Binary,
) -> Composed {
    let record = current.and_then(|current| get(current, RECORD));
    let inherited = if current.is_some() {
        record.and_then(|record| get(record, "inherited")).cloned()
    } else {
        v1.map(inheritance)
    };
    let inherited = inherited.as_ref();
    let mut notices = Vec::new();

    let own = own_chain(wishes, inherited, binary, &mut notices);
    let managed: Vec<_> = own.iter().filter_map(entry_type).collect();
    let managed_before: Vec<_> = match record.and_then(|record| get(record, "managed")?.as_array())
    {
        Some(names) => names.iter().filter_map(Value::as_str).collect(),
        None => REFERENCE_PLUGINS.map(|(name, _)| name).into(),
    };
    let before = current.or(v1).map_or(&[][..], entries).iter().filter(|entry| !is_main(entry));
    let chain =
        merge(&own, before, |name| managed.contains(&name) || managed_before.contains(&name));

    let entry = entry(wishes, inherited.and_then(|v1| entries(v1).first()));
    let chained = chain.iter().filter_map(entry_type).chain(delegate_name(&entry).ok().flatten());
    let proven = inherited.and_then(|v1| get(v1, "cniVersion")?.as_str()?.parse().ok());
    let (version, offers_latest) =
        versions(chained.map(|name| (name, binary(name))), proven, &mut notices);

    let name = wishes
        .network_name
        .as_deref()
        .or_else(|| get(inherited?, "name")?.as_str())
        .unwrap_or("azure");
    let kept = |key| inherited.and_then(|v1| get(v1, key));
    let document = without_nulls(json!({
        "cniVersion": version.as_str(),
        "cniVersions": offers_latest.then_some([version.as_str(), Version::LATEST.as_str()]),
        "name": name,
        "disableCheck": kept("disableCheck"),
        "disableGC": kept("disableGC"),
        "plugins": ([vec![entry], chain].concat()),
        RECORD: without_nulls(json!({"managed": managed, "inherited": inherited})),
    }));
    Composed { document, notices }
}

/// Our own entry: the defaults, or v1's entry, with the operator's keys on top. v1's gets none of
/// the defaults, since its pods may rely on their own address and on the node's identity.
pub fn entry(wishes: &Wishes, v1: Option<&Value>) -> Value {
    let mut entry = json!({"type": PLUGIN, "mode": "transparent", "ipMasq": true, "blockMetadata": true, "ipam": {"type": IPAM_NAMES[0]}});
    if let Some(v1) = v1 {
        entry = v1.clone();
        let mode = get(v1, "mode").and_then(Value::as_str).filter(|mode| !mode.is_empty());
        set(&mut entry, "mode", mode.unwrap_or(Mode::Tunnel.as_str()).to_lowercase().into());
        set(&mut entry, "type", PLUGIN.into());
    }
    for key in &wishes.keys {
        match key.path.split_once('.') {
            None => set(&mut entry, &key.path, key.value.clone()),
            Some((outer, inner)) => {
                let mut block = get(&entry, outer)
                    .filter(|block| block.is_object())
                    .cloned()
                    .unwrap_or_else(|| json!({}));
                set(&mut block, inner, key.value.clone());
                set(&mut entry, outer, block);
            }
        }
    }
    entry
}

/// An entry as the plugin will read it, which is without this process's variables.
pub fn network(entry: &Value) -> Result<Network, azcni_config::Error> {
    Network::parse(entry, Mode::Transparent, &Endpoints::default())
}

/// The part of v1's conflist that becomes our default. Its other entries are carried over once,
/// like any that others appended, so that their owners can take them out again.
fn inheritance(v1: &Value) -> Value {
    let mut entries = entries(v1).iter().cloned();
    let mut main = entries.next().unwrap_or_default();
    // A lone .conf file is its own entry.
    for key in ["name", "cniVersion"] {
        set(&mut main, key, Value::Null);
    }
    let references = entries
        .filter(|entry| REFERENCE_PLUGINS.iter().any(|(name, _)| entry_type(entry) == Some(name)));
    let plugins: Vec<_> = [main].into_iter().chain(references).collect();
    let [version, name, check, gc] =
        ["cniVersion", "name", "disableCheck", "disableGC"].map(|key| get(v1, key));
    without_nulls(
        json!({"cniVersion": version, "name": name, "disableCheck": check, "disableGC": gc, "plugins": plugins}),
    )
}

fn own_chain(
    wishes: &Wishes,
    inherited: Option<&Value>,
    binary: &dyn Fn(&str) -> Binary,
    notices: &mut Vec<String>,
) -> Vec<Value> {
    let v1_entry = |name: &str| {
        inherited.and_then(|v1| entries(v1).iter().find(|entry| entry_type(entry) == Some(name)))
    };
    let mut chain = Vec::new();
    for (name, capability) in REFERENCE_PLUGINS {
        let by_default = inherited.is_none() || v1_entry(name).is_some();
        let wanted = wishes
            .chain
            .as_ref()
            .map_or(by_default, |names| names.iter().any(|wanted| wanted == name));
        if !wanted || wishes.appended.iter().any(|entry| entry_type(entry) == Some(name)) {
            continue;
        }
        if binary(name) == Binary::Missing {
            let loss = if name == "portmap" { "hostPort" } else { "the bandwidth annotations" };
            notices.push(format!("{name} is not on this node, so it is not chained and {loss} will not work; install the reference CNI plugins"));
        } else {
            chain.push(
                v1_entry(name)
                    .cloned()
                    .unwrap_or_else(|| json!({"type": name, "capabilities": {capability: true}})),
            );
        }
    }
    chain.extend(wishes.appended.iter().cloned());
    chain
}

/// Puts `own` where our entries stood before, and leaves the others where they are.
fn merge<'a>(
    own: &[Value],
    before: impl Iterator<Item = &'a Value>,
    is_own: impl Fn(&str) -> bool,
) -> Vec<Value> {
    let (mut own, mut chain, mut after_own) = (own.iter().cloned(), Vec::new(), 0);
    for entry in before {
        match entry_type(entry) {
            Some(name) if is_own(name) => {
                chain.extend(own.next());
                after_own = chain.len();
            }
            Some(_) => chain.push(entry.clone()),
            None => {}
        }
    }
    chain.splice(after_own..after_own, own);
    chain
}

/// The version to write, and whether to offer the latest beside it. A runtime picks the highest
/// that it knows without asking the plugins, and containerd 1.x fails on a `cniVersion` of 1.1.0.
fn versions<'a>(
    chained: impl Iterator<Item = (&'a str, Binary)>,
    proven: Option<Version>,
    notices: &mut Vec<String>,
) -> (Version, bool) {
    let mut common: Vec<_> =
        Version::ALL.into_iter().filter(|&version| version >= Version::V0_3_0).collect();
    for (name, binary) in chained {
        match binary {
            Binary::Speaks(versions) => common.retain(|version| versions.contains(version)),
            Binary::Missing => {
                notices.push(format!("{name} is in the conflist but not on this node, so pods cannot start; install it, or take it out"));
                common.retain(|&version| version < Version::LATEST);
            }
            Binary::Mute(cause) => {
                notices.push(format!("{name} did not say which CNI versions it speaks ({cause}), so {} is not offered", Version::LATEST));
                common.retain(|&version| {
                    version < Version::LATEST && proven.is_none_or(|proven| version <= proven)
                });
            }
        }
    }
    let version = common.iter().copied().filter(|&version| version < Version::LATEST).max();
    (version.unwrap_or(Version::V1_0_0), common.contains(&Version::LATEST))
}

/// The entries of a conflist, or a `.conf` file as its one entry.
pub fn entries(document: &Value) -> &[Value] {
    match get(document, "plugins") {
        Some(plugins) => plugins.as_array().map_or(&[], Vec::as_slice),
        None => std::slice::from_ref(document),
    }
}

/// The name of the entry's binary, which is safe to use as a file name.
pub fn entry_type(entry: &Value) -> Option<&str> {
    get(entry, "type")?.as_str().filter(|name| is_identifier(name))
}

fn is_main(entry: &Value) -> bool {
    matches!(entry_type(entry), Some(PLUGIN | "azure-vnet"))
}

pub fn get<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    member(value.as_object()?, key)
}

/// Replaces `key` in whichever letter case it had. `null` removes it.
fn set(object: &mut Value, key: &str, value: Value) {
    let Some(object) = object.as_object_mut() else { return };
    object.retain(|name, _| !name.eq_ignore_ascii_case(key) || (name == key && !value.is_null()));
    if !value.is_null() {
        object.insert(key.into(), value);
    }
}

fn without_nulls(mut value: Value) -> Value {
    value
        .as_object_mut()
        .into_iter()
        .for_each(|object: &mut Map<_, _>| object.retain(|_, value| !value.is_null()));
    value
}

#[cfg(test)]
mod tests;
