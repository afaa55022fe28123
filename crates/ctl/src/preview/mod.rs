//! `azcnictl preview`: what installing a rendered manifest would do on each node.
//!
//! [`manifest`] finds the DaemonSet, and [`selection`] its nodes. Each node then runs two short pods
//! from the DaemonSet's image, which [`pods`] describes and [`runs`] starts. The first looks at the
//! node ([`survey`]), and the second is the install container with `--dry-run`. [`summary`] groups the
//! nodes by their answers.

mod identity;
pub mod manifest;
mod pods;
mod runs;
pub mod selection;
mod summary;
mod survey;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use azcni_hostfs::dry_run::Report;
use azcni_k8s::HttpsProxy;
use serde_json::Value;

use self::{
    summary::{NodeResult, Summary},
    survey::Survey,
};
use crate::{
    flags::Flags,
    job,
    kubernetes::{
        self,
        api::Api,
        installation::Installation,
        progress,
        scope::{self, Scope},
    },
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, clap::Args)]
pub struct Args {
    /// What `helm template` prints, or a manifest such as deploy/azcni.yaml; - is standard input
    #[arg(long, short = 'f', default_value = "-")]
    manifest: PathBuf,
    /// A label selector for the nodes to look at, in place of those that the DaemonSet would run on
    #[arg(long, short = 'l')]
    on_nodes: Option<String>,
    /// How long each pod may take to pull its image and finish
    #[arg(long, default_value = "2m", value_parser = azcni_config::flags::duration)]
    pod_timeout: Duration,
    /// For the preview's own pod: survey this node, whose root is mounted at /host, for these paths
    #[arg(long, hide = true, num_args = 0..)]
    survey: Option<Vec<PathBuf>>,
}

pub fn run(flags: &Flags, args: &Args) -> Result<(String, bool), String> {
    if let Some(paths) = &args.survey {
        return Ok((survey::run(flags, paths), true));
    }
    let (installation, credential) = manifest::read(&args.manifest)?;
    let work = visit_nodes(installation, args.clone(), kubernetes::login_timeout(flags));
    let summary = Summary::new(job::spawn(Duration::MAX, work).finish()??, credential);
    Ok((flags.render(&summary), summary.passed))
}

async fn visit_nodes(
    installation: Installation,
    args: Args,
    login_timeout: Duration,
) -> Result<BTreeMap<String, NodeResult>, String> {
    let api = Api::connect(HttpsProxy::Obey, login_timeout, REQUEST_TIMEOUT).await?;
    let nodes = selection::nodes(&api, installation.pod_spec(), args.on_nodes.as_deref()).await?;
    let mut results = BTreeMap::new();
    for name in nodes.unreachable {
        let why = "its kubelet does not report to the API server; repair the node, or delete it";
        results.insert(name, NodeResult { identity: None, report: Err(why.into()) });
    }
    let visit = async |scope: &Scope| {
        visit(&api, scope, &installation, &nodes.reachable, args.pod_timeout).await
    };
    let (namespace, image) = (&installation.namespace, installation.image());
    results.extend(scope::run(&api, namespace, "preview", &image, visit).await?);
    Ok(results)
}

async fn visit(
    api: &Api,
    scope: &Scope,
    installation: &Installation,
    nodes: &[String],
    timeout: Duration,
) -> Result<BTreeMap<String, NodeResult>, String> {
    progress::say(format!("Looking at the folders and the identity of {}", summary::count(nodes)));
    let specs = nodes.iter().map(|node| (node.clone(), pods::survey(installation)));
    let surveys = runs::on_nodes::<Survey>(api, scope, "survey", specs.collect(), timeout).await?;

    let mut results = BTreeMap::new();
    let mut specs: Vec<(String, Value)> = Vec::new();
    for (node, survey) in surveys {
        let identity = survey.as_ref().ok().map(|survey| survey.identity.clone());
        let report = match survey.map(|survey| pods::dry_run(installation, &survey.paths)) {
            Ok(Ok(spec)) => {
                specs.push((node.clone(), spec));
                Ok(Report::default())
            }
            Ok(Err(refusal)) => Ok(Report { refusals: vec![refusal], ..Report::default() }),
            Err(why) => Err(why),
        };
        results.insert(node, NodeResult { identity, report });
    }

    progress::say("Running the installer with --dry-run");
    for (node, report) in runs::on_nodes(api, scope, "dry-run", specs, timeout).await? {
        results.entry(node).and_modify(|result| result.report = report);
    }
    Ok(results)
}
