//! Runs a kubeconfig's login command, such as kubelogin, for a program that needs it only once.
//!
//! kube would run it three times, with no deadline and no way to end it. The protocol is
//! client-go's `ExecCredential`.

use std::{
    io::{self, ErrorKind, IsTerminal},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};

const MAX_CREDENTIAL_SIZE: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// For the last of its standard error to be passed on. A process that it started may keep the pipe open.
const STDERR_WAIT: Duration = Duration::from_millis(200);

/// Replaces the user's login command, if one is needed, with the credential that it gives.
pub fn run(user: &mut AuthInfo, timeout: Duration) -> Result<(), String> {
    let has_other_way =
        user.token.is_some() || user.token_file.is_some() || user.username.is_some();
    let Some(exec) = user.exec.take().filter(|_| !has_other_way) else { return Ok(()) };
    let program = exec.command.as_deref().ok_or("the kubeconfig's login has no command")?;
    let printed = output(command(program, &exec), timeout).map_err(|error| match error.kind() {
        ErrorKind::TimedOut => format!(
            "the login with {program} did not finish within {timeout:?}; log in first, as with `kubectl get nodes`"
        ),
        _ => format!("the login with {program} failed: {error}"),
    })?;
    take_credential(user, program, &printed)
}

pub fn take_credential(user: &mut AuthInfo, program: &str, printed: &[u8]) -> Result<(), String> {
    // The parser's message could quote a token.
    let credential = serde_saphyr::from_slice::<Value>(printed).ok();
    let field = |name: &str| {
        let text = credential.as_ref()?.get("status")?.get(name)?.as_str();
        text.filter(|text| !text.is_empty())
    };
    let (token, identity) =
        (field("token"), field("clientCertificateData").zip(field("clientKeyData")));
    if token.is_none() && identity.is_none() {
        return Err(format!("the login with {program} printed no token and no certificate"));
    }
    user.token = token.map(|token| token.to_owned().into());
    if let Some((certificate, key)) = identity {
        user.client_certificate_data = Some(STANDARD.encode(certificate));
        user.client_key_data = Some(STANDARD.encode(key).into());
    }
    Ok(())
}

fn command(program: &str, exec: &ExecConfig) -> Command {
    let interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let spec = match &exec.cluster {
        Some(cluster) => json!({"interactive": interactive, "cluster": cluster}),
        None => json!({"interactive": interactive}),
    };
    let request = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = exec.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    let mut command = Command::new(program);
    command
        .args(exec.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        // A process that outlived the login would keep whoever reads our own pipe waiting.
        .stderr(if io::stderr().is_terminal() { Stdio::inherit() } else { Stdio::piped() });
    command
}

fn output(mut command: Command, timeout: Duration) -> io::Result<Vec<u8>> {
    let mut child = command.spawn()?;
    let stderr = child.stderr.take();
    let relayed = in_thread(move || stderr.map(|mut pipe| io::copy(&mut pipe, &mut io::stderr())));
    let printed = wait(&mut child, timeout);
    let _ = child.kill().and_then(|()| child.wait());
    let _ = relayed.map(|relayed| relayed.recv_timeout(STDERR_WAIT));
    printed
}

fn wait(child: &mut Child, timeout: Duration) -> io::Result<Vec<u8>> {
    let started = Instant::now();
    let stdout = child.stdout.take().ok_or(ErrorKind::BrokenPipe)?;
    let printed = in_thread(move || azcni_io::read(stdout, MAX_CREDENTIAL_SIZE))?;
    let printed = printed.recv_timeout(timeout).map_err(|_| ErrorKind::TimedOut)??;
    while started.elapsed() < timeout {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(printed),
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => thread::sleep(POLL_INTERVAL),
        }
    }
    Err(ErrorKind::TimedOut.into())
}

fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<mpsc::Receiver<T>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work()))).map(|_| receiver)
}
