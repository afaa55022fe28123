//! Finds the API server, the credential for it, and the proxy on the way there.
//!
//! kube's own loader would do, but for the proxy. It cannot tell a kubeconfig's `proxy-url` from
//! `HTTPS_PROXY`, and it fails on a `NO_PROXY` that ends in a comma.

use std::{
    env,
    io::ErrorKind,
    net::IpAddr,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use azcni_https::{
    errors::{with_causes, yaml_position},
    proxy,
};
use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// A kubeconfig for a thousand clusters takes less than half of this.
const MAX_FILE_SIZE: u64 = 16 << 20;

/// Whether `HTTPS_PROXY` applies to the API server. A kubeconfig's `proxy-url` always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpsProxy {
    /// On a node, where it is meant for Azure.
    Ignore,
    /// Where kubectl would be run. A pod's service account still goes direct.
    Obey,
}

/// From `KUBECONFIG`, `~/.kube/config` or the pod's service account. A kubeconfig that is there but
/// wrong is an error: the service account would be another identity, and maybe another cluster.
pub fn load(https_proxy: HttpsProxy) -> Result<Config, String> {
    kubeconfig_paths().iter().try_for_each(check_file)?;
    let in_cluster = |first: String| {
        Config::incluster().map_err(|second| {
            let second = with_causes(&second);
            format!("{first}; and there is no service account: {second}; set KUBECONFIG")
        })
    };
    let mut config = match Kubeconfig::read() {
        Ok(file) if file.contexts.is_empty() => {
            return in_cluster("the kubeconfig has no context".into());
        }
        Ok(file) => from_kubeconfig(file)?,
        Err(error) if is_absent(&error) => return in_cluster(describe(error)),
        Err(error) => return Err(describe(error)),
    };
    if config.proxy_url.is_none() && https_proxy == HttpsProxy::Obey {
        let url = proxy_from_variables(&config).map(|url| url.parse());
        // The value is not quoted, since it may hold a password.
        config.proxy_url = url.transpose().map_err(|_| "HTTPS_PROXY is no URL")?;
    }
    Ok(config)
}

/// Where kube will look.
fn kubeconfig_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => env::split_paths(&paths).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    }
}

/// kube reads each file whole. A pipe is left to it, since the shell's `<(…)` is one.
fn check_file(path: impl AsRef<Path>) -> Result<(), String> {
    let path = path.as_ref();
    let Ok(file) = path.metadata() else { return Ok(()) };
    let problem = if file.len() > MAX_FILE_SIZE {
        format!("is larger than {} MiB; check the kubeconfig's paths", MAX_FILE_SIZE >> 20)
    } else if file.file_type().is_char_device() && path != Path::new("/dev/null") {
        "is a device; check the kubeconfig's paths".into()
    } else if file.len() % 2 == 1 && starts_as_utf16(path) {
        // kube would panic. An editor that takes the file for bytes adds a newline of one.
        "starts as UTF-16, but ends in half a character; save it as UTF-8".into()
    } else {
        return Ok(());
    };
    Err(format!("{} {problem}", path.display()))
}

fn starts_as_utf16(path: &Path) -> bool {
    let bytes = azcni_io::read_file(path, MAX_FILE_SIZE).unwrap_or_default();
    matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        // The home folder of a container's user may be out of its reach.
        KubeconfigError::ReadConfig(cause, _) => {
            cause.kind() == ErrorKind::NotFound || env::var_os("KUBECONFIG").is_none()
        }
        other => matches!(other, KubeconfigError::FindPath),
    }
}

pub fn from_kubeconfig(file: Kubeconfig) -> Result<Config, String> {
    let name = file.current_context.ok_or("the kubeconfig has no current-context")?;
    let context = file.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
    let context = context.ok_or(format!("the kubeconfig has no context {name}"))?;
    let cluster = file.clusters.into_iter().find(|it| it.name == context.cluster);
    let cluster = cluster.and_then(|it| it.cluster);
    let cluster = cluster.ok_or(format!("the kubeconfig has no cluster {}", context.cluster))?;
    let user = file.auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref());
    if let (None, Some(name)) = (&user, context.user.filter(|name| !name.is_empty())) {
        return Err(format!("the kubeconfig has no user {name}"));
    }
    let user = user.and_then(|it| it.auth_info).unwrap_or_default();
    let files = [
        &cluster.certificate_authority,
        &user.client_certificate,
        &user.client_key,
        &user.token_file,
    ];
    files.into_iter().flatten().try_for_each(check_file)?;
    // This form has the authority's certificates, whether they were inline or in a file.
    let loaded = ExecAuthCluster::try_from(&cluster).map_err(describe)?;

    let server = cluster.server.and_then(|url| url.parse().ok());
    let mut config = Config::new(server.ok_or("the kubeconfig's server is no URL")?);
    config.root_cert =
        loaded.certificate_authority_data.as_deref().map(certificates).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    let proxy_url = cluster.proxy_url.filter(|url| !url.is_empty()).map(|url| url.parse());
    config.proxy_url = proxy_url.transpose().map_err(|_| "the kubeconfig's proxy-url is no URL")?;
    if let Some(namespace) = context.namespace.filter(|namespace| !namespace.is_empty()) {
        config.default_namespace = namespace;
    }
    config.auth_info = user;
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok(config)
}

fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let all = CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec()));
    all.collect::<Result<_, _>>().map_err(|_| "the kubeconfig's authority is not PEM".into())
}

/// As kubectl chooses: for HTTPS only, never for loopback, and subject to `NO_PROXY`.
fn proxy_from_variables(config: &Config) -> Option<String> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let host = config.cluster_url.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return None;
    }
    let url = proxy::url(&variable)?;
    let matcher = Matcher::builder().https(&url).no(proxy::exemptions(&variable)).build();
    matcher.intercept(&config.cluster_url)?;
    Some(if url.contains("://") { url } else { format!("http://{url}") })
}

/// The parser's own message quotes the lines around a mistake, which may hold a token.
pub fn describe(error: KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(error) => {
            format!("the kubeconfig is not valid{}", yaml_position(&error))
        }
        other => with_causes(&other),
    }
}
