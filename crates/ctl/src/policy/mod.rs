//! `azcnictl policy explain`: whether NetworkPolicy allows a connection, and what decides that.
//!
//! It needs only a kubeconfig. `azcni_netpol` judges, from the same reading of the policies that the
//! engine compiles. [`question`] reads the arguments, and [`warnings`] says where the packets may
//! fare otherwise than the policies say.

pub mod question;
mod report;
mod warnings;

use std::net::IpAddr;

use azcni_netpol::{Cluster, End, Pod};
use serde_json::Value;

use self::{
    question::{Party, Port},
    report::Report,
};
use crate::{
    flags::Flags,
    kubernetes::{
        api::{self, Api, UNFINISHED, within},
        policies::{self, decode},
    },
    nodes::with_cluster,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether a connection is allowed, and which policy and rule decide that at each end
    Explain(Question),
}

#[derive(Clone, clap::Args)]
pub struct Question {
    /// The client: NAMESPACE/POD, or an address
    from: Party,
    /// The server: NAMESPACE/POD, or an address
    to: Party,
    /// The server's port, such as 80, udp/53 or the name of a container's port
    port: Port,
}

pub fn run(flags: &Flags, Command::Explain(question): &Command) -> Result<(String, bool), String> {
    let question = question.clone();
    Ok((flags.render(&with_cluster(flags, |api| explain(api, question))?), true))
}

async fn explain(api: Api, Question { from, to, port }: Question) -> Result<Report, String> {
    let (clients, servers) = (pods_of(&api, &from).await?, pods_of(&api, &to).await?);
    let cluster = policies::around(&api, [clients, servers].concat()).await?;
    let [from, to] = ends(&cluster, [&from, &to])?;
    let (protocol, port) = port.on(to.pod)?;
    let explanation = cluster.explain(from, to, protocol, port);
    Ok(Report::new([from, to], protocol, port, explanation, warnings::all(&api, from, to).await))
}

/// The pod of that name, or all that claim that address.
async fn pods_of(api: &Api, party: &Party) -> Result<Vec<Pod>, String> {
    match party {
        Party::Pod { namespace, name } => {
            api.get(within(namespace, "pods"), name).await?.iter().map(decode).collect()
        }
        Party::Address(address) => {
            // A field selector would find only a pod's first address.
            let claimant = |pod: &Value| {
                decode::<Pod>(pod).ok().filter(|it| it.addresses.contains(address)).map(Box::new)
            };
            let pods = api.list("pods", api::paged(UNFINISHED), claimant).await?;
            Ok(pods.into_iter().flatten().map(|pod| *pod).collect())
        }
    }
}

/// An address sets the family. Between two pods it is that of the server's first address.
fn ends<'a>(cluster: &'a Cluster, parties: [&Party; 2]) -> Result<[End<'a>; 2], String> {
    let given = parties.map(Party::address);
    if let [Some(from), Some(to)] = given
        && from.is_ipv6() != to.is_ipv6()
    {
        return Err(format!("{from} cannot connect to {to}; give two addresses of one family"));
    }
    let of_server = match parties[1] {
        Party::Pod { namespace, name } => cluster.pod(namespace, name),
        Party::Address(_) => None,
    };
    let of_server = of_server.and_then(|pod| pod.addresses.first().copied());
    let is_ipv6 = matches!(given[0].or(given[1]).or(of_server), Some(IpAddr::V6(_)));
    let [from, to] = parties.map(|party| match party {
        Party::Address(address) => Ok(cluster.end_at(*address)),
        Party::Pod { namespace, name } => match cluster.pod(namespace, name) {
            Some(pod) if !pod.is_finished => Ok(End::pod(pod, is_ipv6)),
            Some(_) => Err(format!("the pod {namespace}/{name} has finished; name one that runs")),
            None => Err(format!(
                "there is no pod {namespace}/{name}; see kubectl -n {namespace} get pods"
            )),
        },
    });
    Ok([from?, to?])
}
