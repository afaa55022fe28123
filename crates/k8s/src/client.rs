//! Makes the client, within a deadline.

use std::{thread, time::Duration};

use kube::{Client, Config};
use tokio::{runtime::Handle, sync::oneshot, time};

use crate::{
    config::{self, HttpsProxy},
    error::describe,
    login,
};

/// For a login that has run out of time to say so itself.
const GRACE: Duration = Duration::from_secs(2);
/// A connection to the Service's address that begins before kube-proxy has written its rules is
/// never translated, however often its SYN is repeated. So on a new node, only a new one can succeed.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How often the kubeconfig's login command, if it has one, is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    Once,
    /// Again whenever its token expires.
    Renewed,
}

/// It sends nothing yet. `timeout` is for reading the kubeconfig and for its login.
pub async fn connect(
    https_proxy: HttpsProxy,
    login: Login,
    timeout: Duration,
) -> Result<Client, String> {
    let prepare = move || {
        let mut config = config::load(https_proxy)?;
        match login {
            Login::Once => login::run(&mut config.auth_info, timeout)?,
            // Such a caller backs off by itself. kube would first try a 503 ten times in five seconds.
            Login::Renewed => {
                config.default_retry = false;
                // The limit would cover a name's look-up, which takes as long to give up on one server.
                if config.cluster_url.host().is_some_and(is_address) {
                    config.connect_timeout = Some(CONNECT_TIMEOUT);
                }
            }
        }
        client(config)
    };
    // On a thread that nobody waits for, since kube runs a login with no deadline.
    let (runtime, (sender, receiver)) = (Handle::current(), oneshot::channel());
    let started = thread::Builder::new().spawn(move || {
        let _context = runtime.enter();
        let _ = sender.send(prepare());
    });
    started.map_err(|error| format!("cannot start a thread: {error}"))?;
    let prepared =
        time::timeout(timeout.saturating_add(GRACE), receiver).await.ok().and_then(Result::ok);
    prepared.ok_or_else(|| {
        format!("the kubeconfig gave no credential within {timeout:?}; check its login command")
    })?
}

fn client(config: Config) -> Result<Client, String> {
    azcni_https::init();
    Client::try_from(config).map_err(|error| match error {
        // Its own text quotes the URL, which may hold a password.
        kube::Error::ProxyProtocolUnsupported { .. } => {
            "the proxy's URL must start with http://, https:// or socks5://".into()
        }
        other => describe(&other),
    })
}

fn is_address(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_no_address() {
        let found = ["10.96.0.1", "[fd00::1]", "api.example"].map(super::is_address);
        assert_eq!(found, [true, true, false]);
    }
}
