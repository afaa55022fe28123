//! `azcnictl uninstall` takes azcni off every node, and then out of the cluster.
//!
//! It gives each node a Job that is made from the DaemonSet's own pod ([`job`]), deletes the
//! DaemonSet, and starts each Job once the node's installer and agent have ended ([`rollout`]).
//! Editing the DaemonSet instead would leave fields in it that Helm and kubectl do not own, and that
//! they would keep through a later install.
//!
//! A node with running pods cannot be cleared in one go. Its Job stays, and holds the settings for
//! the next run ([`target`]), so the command can be repeated or interrupted at any point. The other
//! objects go last ([`objects`]), since a Job may need the agent's service account, and the
//! [`controller`].

mod controller;
mod job;
mod node;
mod objects;
pub mod report;
mod rollout;
mod target;

use std::time::Duration;

use azcni_k8s::HttpsProxy;

use self::{
    report::{Report, State},
    target::Target,
};
use crate::{
    flags::Flags,
    job::spawn,
    kubernetes::{self, api::Api, installation::Choice},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Leave the agent's addresses on the NICs, for Azure CNI v1 to use
    #[arg(long)]
    keep_addresses: bool,
    /// Delete azcni's objects even if something is left on a node
    #[arg(long)]
    force: bool,
    /// How long to wait for the nodes
    #[arg(long, default_value = "15m", value_parser = azcni_config::flags::duration)]
    node_timeout: Duration,
}

pub fn run(flags: &Flags, args: &Args) -> Result<(String, bool), String> {
    let work = uninstall(args.clone(), kubernetes::login_timeout(flags));
    // The login, each request and the wait for the nodes have their own timeouts.
    let report = spawn(Duration::MAX, work).finish()??;
    Ok((flags.render(&report), report.finished))
}

async fn uninstall(args: Args, login_timeout: Duration) -> Result<Report, String> {
    let api = Api::connect(HttpsProxy::Obey, login_timeout, REQUEST_TIMEOUT).await?;
    let target = Target::find(&api, &args.choice, args.force).await?;
    let outcome = carry_out(&api, &target, &args).await;
    outcome.map_err(|error| format!("{error}. Run this command again to go on from here"))
}

async fn carry_out(api: &Api, target: &Target, args: &Args) -> Result<Report, String> {
    let jobs = rollout::prepare(api, target, args.keep_addresses).await?;
    let nodes = rollout::run(api, target, &jobs, args.node_timeout).await?;
    let finished = args.force || nodes.iter().all(|node| node.state == State::Clear);
    let left_to_do = if finished { objects::delete(api, target).await? } else { None };
    if finished && left_to_do.is_none() {
        controller::delete_remains(api, target).await?;
    }
    for (job, node) in jobs.iter().zip(&nodes) {
        if finished || node.state == State::Clear {
            api.delete(target.within(job::JOBS), &job.name).await?;
        }
    }
    Ok(Report { daemon_set: target.to_string(), finished, nodes, left_to_do })
}
