//! The CNI plugin. Its file name decides its role, and standard output carries only the CNI reply.
//!
//! It reads the call, puts the operations of `azcni_node` together with `azcni_migrate`, and gives
//! errors their CNI codes. It needs no daemon, never calls Resource Manager, and links no TLS.
//! Start with `network`, which has a function for each verb.

mod capabilities;
mod codes;
mod command_line;
mod invocation;
mod ipam;
mod log;
mod loopback;
mod metrics;
mod network;
mod result;

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use azcni_cni::{Call, Request, Result, Verb, Version};
use azcni_config::Endpoints;
use azcni_ledger::now;

use crate::invocation::{Invocation, Role, Served};

fn main() -> ExitCode {
    let program = env::args_os().next().unwrap_or_default();
    let started = now();
    let call = Call::from_variables(|name| env::var_os(name));
    if call.command.is_empty() && (env::args_os().len() > 1 || call.is_by_hand()) {
        return command_line::run();
    }
    let variable = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    let invocation = Invocation {
        role: Role::of(&PathBuf::from(program)),
        request: Request::read(io::stdin().lock()),
        endpoints: Endpoints {
            wireserver: variable("AZCNI_WIRESERVER_URL"),
            imds: variable("AZCNI_IMDS_URL"),
        },
        call,
    };
    log::start(invocation.log_level());

    let outcome = serve(&invocation);
    let reply = match &outcome {
        Ok(served) => served.reply.clone(),
        Err(error) => Some(error.to_json(invocation.error_version().as_str())),
    };
    let delivered = reply.is_none_or(|reply| writeln!(io::stdout().lock(), "{reply}").is_ok());
    metrics::count(&invocation, &outcome, started);
    log::call(&invocation, &outcome, now().since(started));
    if outcome.is_ok() && delivered { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve(invocation: &Invocation) -> Result<Served> {
    let verb = invocation.call.verb()?;
    let outcome = match (verb, invocation.role) {
        (Verb::Version, _) => {
            let asked = invocation.request.as_ref().ok().and_then(Request::version_text);
            Ok(Served { reply: Some(Version::reply(asked)), ..Served::default() })
        }
        (_, Role::Network | Role::V1Network) => network::serve(verb, invocation),
        (_, Role::Ipam | Role::V1Ipam) => ipam::serve(verb, invocation),
        (_, Role::Loopback) => loopback::serve(verb, invocation),
    };
    outcome.map_err(|error| if verb == Verb::Del { error.needing_retry() } else { error })
}
