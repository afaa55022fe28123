//! All that somebody who helps would ask for, as one JSON document that can be read before it is
//! sent. Being text, it also leaves a pod that has no `tar` for `kubectl cp`.
//!
//! Secrets are kept out by taking only what is listed here. Messages can still quote one, so the
//! whole is then scrubbed.

use std::{
    env,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use azcni_hostfs::conf_dir::{ConfDir, Unusable};
use azcni_kernel::{Namespace, Object, monitor::Scope, nft::Family};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::{doctor, flags::Flags, status::Status};

const LOG: &str = "/var/log/azcni/azcni.log";
const LOG_TAIL: u64 = 256 << 10;
const WITHHELD: &str = "(withheld)";
/// A shorter value would match ordinary words.
const MIN_SECRET_LENGTH: usize = 6;
/// The conflist keys whose text is shown. Other plugins' keys can hold tokens.
const SHOWN_KEYS: &str = "cniVersion cniVersions name type mode master bridge ipsToRouteViaHost \
    nonMasqueradeCIDRs metadataNamespaces wireserverUrl imdsUrl logLevel nameservers domain search \
    options environment subnet ipAddress exclude queryInterval interfacesFile managed clusterNetwork";
/// By the start of their names.
const SHOWN_VARIABLES: &str = "AZCNI_ AZURE_CLIENT_ID AZURE_CLIENT_SECRET AZURE_TENANT_ID \
    AZURE_AUTHORITY_HOST AZURE_FEDERATED_TOKEN_FILE KUBERNETES_SERVICE_ SSL_CERT_";
/// These hold other plugins' settings.
const OPAQUE_VARIABLES: [&str; 2] = ["AZCNI_APPEND_PLUGINS", "AZCNI_IPAM_EXTRA"];
const SECRET_NAMES: [&str; 6] = ["secret", "password", "token", "key", "credential", "assertion"];

pub fn gather(flags: &Flags) -> Value {
    let (facts, report) = doctor::run(flags);
    let mut secrets = Vec::new();
    let mut bundle = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time": azcni_ledger::unix_time(),
        "linux": fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim(),
        "status": Status::of(&facts),
        "doctor": report,
        "ledger": facts.ledger.as_ref().map_or_else(|why| json!(why.to_string()), |it| json!(it)),
        "record": facts.record,
        "conflists": conflists(flags, &mut secrets),
        "binaries": binaries(&flags.bin_dir),
        "kernel": kernel().unwrap_or_else(|error| error.to_string().into()),
        "environment": environment(&mut secrets),
        "log": log().unwrap_or_else(|error| format!("cannot read {LOG}: {error}").into()),
    });
    secrets.retain(|secret| secret.len() >= MIN_SECRET_LENGTH);
    each_text(&mut bundle, "", &mut |_, text| *text = scrub(text, &secrets));
    bundle
}

/// Calls `edit` with each string, and the key that it or its list is under.
fn each_text(value: &mut Value, key: &str, edit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => edit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, key, edit)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| each_text(item, key, edit)),
        _ => {}
    }
}

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|word| name.contains(word)) && !name.ends_with("file")
}

fn conflists(flags: &Flags, secrets: &mut Vec<String>) -> Value {
    let mut withhold = |key: &str, text: &mut String| {
        if !SHOWN_KEYS.split(' ').any(|shown| shown.eq_ignore_ascii_case(key)) {
            let value = std::mem::replace(text, WITHHELD.into());
            if is_secret(key) {
                secrets.push(value);
            }
        }
    };
    let show = |(name, content): (String, Result<Value, Unusable>)| match content {
        Ok(mut document) => {
            each_text(&mut document, "", &mut withhold);
            (name, document)
        }
        Err(cause) => (name, cause.to_string().into()),
    };
    match ConfDir::read(&flags.conf_dir) {
        Ok(dir) => dir.files.into_iter().map(show).collect::<Map<_, _>>().into(),
        Err(error) => error.to_string().into(),
    }
}

/// Their sizes, by name.
fn binaries(dir: &Path) -> Value {
    let size = |entry: fs::DirEntry| {
        let size = entry.path().metadata().map(|metadata| metadata.len()).ok();
        (entry.file_name().to_string_lossy().into_owned(), json!(size))
    };
    match fs::read_dir(dir) {
        Ok(entries) => entries.flatten().map(size).collect::<Map<_, _>>().into(),
        Err(error) => format!("cannot read {}: {error}", dir.display()).into(),
    }
}

fn kernel() -> Result<Value, azcni_kernel::Error> {
    fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
        lines.sorted().collect()
    }
    let host = Namespace::current()?;
    let kernel = host.snapshot(&Scope { link: &|_| true, prefix: &|_| true })?;
    let on = |object: Object, link: u32| {
        format!("{object} on {}", kernel.links.get(&link).map_or("no link", |link| &link.name))
    };
    Ok(json!({
        "links": sorted(kernel.links.values().map(|link| format!("{link:?}"))),
        "addresses": sorted(kernel.addresses.iter().map(|&it| on(Object::Address(it), it.link))),
        "routes": sorted(kernel.routes.keys().map(|&it| on(Object::Route(it), it.link))),
        "neighbours": sorted(kernel.neighbours.iter().map(|&it| on(Object::Neighbour(it), it.link))),
        "rules": sorted(kernel.rules.iter().map(ToString::to_string)),
        "elements": sorted(kernel.elements.iter().map(|it| Object::Element(it.clone()).to_string())),
        "inetRules": host.rule_comments(Family::Inet)?,
        "ipRules": host.rule_comments(Family::Ip)?,
        "ip6Rules": host.rule_comments(Family::Ip6)?,
        "bridgeRules": host.rule_comments(Family::Bridge)?,
    }))
}

fn environment(secrets: &mut Vec<String>) -> Value {
    let mut shown = Map::new();
    for (name, value) in env::vars_os() {
        let (name, mut value) = (name.to_string_lossy(), value.to_string_lossy().into_owned());
        if is_secret(&name) || OPAQUE_VARIABLES.contains(&&*name) {
            secrets.push(std::mem::replace(&mut value, WITHHELD.into()));
        }
        let is_proxy = name.to_lowercase().ends_with("_proxy");
        if let Some((credentials, host)) = value.rsplit_once('@').filter(|_| is_proxy) {
            secrets.extend(credentials.rsplit(':').next().map(Into::into));
            value = format!("{WITHHELD}@{host}");
        }
        if is_proxy || SHOWN_VARIABLES.split(' ').any(|prefix| name.starts_with(prefix)) {
            shown.insert(name.into(), value.into());
        }
    }
    shown.into()
}

fn log() -> std::io::Result<Value> {
    let (mut file, mut tail) = (File::open(LOG)?, Vec::new());
    let start = file.metadata()?.len().saturating_sub(LOG_TAIL);
    file.seek(SeekFrom::Start(start))?;
    file.take(LOG_TAIL).read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    let entry = |line: &str| serde_json::from_str(line).unwrap_or_else(|_| json!(line));
    Ok(tail.lines().skip((start > 0).into()).map(entry).collect())
}

/// Takes out known secrets, and the user, password and query of any URL.
pub fn scrub(text: &str, secrets: &[String]) -> String {
    let text = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, WITHHELD));
    let scrub_url = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
        let rest =
            rest.rsplit_once('@').map_or(rest.into(), |(_, host)| format!("{WITHHELD}@{host}"));
        match rest.split_once('?') {
            Some((place, _)) => format!("{scheme}://{place}?{WITHHELD}"),
            None => format!("{scheme}://{rest}"),
        }
    };
    text.split(' ').map(scrub_url).join(" ")
}
