//! `azcnictl check` tests a cluster's network with real pods and real traffic.
//!
//! [`nodes`] chooses where to test, and [`trial`] starts the pods there. Those run [`probe`], which
//! is this program again, since our image holds nothing else. [`judge`] turns what they saw into
//! findings, one for each cause, and [`report`] prints them.
//!
//! A pod gets its orders as arguments, and answers in its termination message. Both pass through
//! the API server alone. Logs and `exec` would not do: on some clusters they need the very pod
//! network that may be broken.

pub mod judge;
mod manifests;
mod nodes;
pub mod observed;
mod probe;
pub mod protocol;
pub mod report;
pub mod settings;
mod trial;

use std::{net::IpAddr, time::Duration};

use azcni_k8s::HttpsProxy;
use clap::builder::RangedU64ValueParser;

use self::{protocol::Target, report::Report, settings::Settings, trial::Trial};
use crate::{
    flags::Flags,
    job::spawn,
    kubernetes::{
        self,
        api::Api,
        installation::{Choice, Installation, namespace_name},
        scope,
    },
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Test these nodes [default: a random sample]
    #[arg(long, value_delimiter = ',')]
    nodes: Vec<String>,
    /// The most nodes to test; 0 means all
    #[arg(long, default_value = "30", value_parser = RangedU64ValueParser::<usize>::new().range(0..=5000))]
    sample: usize,
    /// Also test that pods can connect to this HOST:PORT outside the cluster
    #[arg(long)]
    egress: Option<Target>,
    /// The namespace for the test's pods [default: the DaemonSet's]
    #[arg(long, value_parser = namespace_name)]
    test_namespace: Option<String>,
    #[command(flatten)]
    choice: Choice,
    /// How long to wait for a node to be Ready, and for a pod to start
    #[arg(long, default_value = "1m", value_parser = timeout)]
    start_timeout: Duration,
    /// How long to try a connection that gets no answer
    #[arg(long, default_value = "10s", value_parser = timeout)]
    traffic_timeout: Duration,
    /// Be a test pod with this address: a server, or with a plan a client
    #[arg(long, hide = true)]
    check_address: Option<IpAddr>,
    #[arg(long, hide = true, requires = "check_address")]
    check_plan: Option<String>,
}

pub fn run(flags: &Flags, args: &Args) -> Result<(String, bool), String> {
    if let Some(address) = args.check_address {
        let output = spawn(Duration::MAX, probe::run(address, args.check_plan.clone()));
        return Ok((output.finish()??, true));
    }
    // Each request and each wait has its own timeout.
    let report = spawn(Duration::MAX, check(args.clone(), kubernetes::login_timeout(flags)));
    let report = report.finish()??;
    Ok((flags.render(&report), report.healthy))
}

async fn check(args: Args, login_timeout: Duration) -> Result<Report, String> {
    let api = Api::connect(HttpsProxy::Obey, login_timeout, REQUEST_TIMEOUT).await?;
    let installation = Installation::find(&api, &args.choice).await?;
    let namespace = args.test_namespace.as_ref().unwrap_or(&installation.namespace);
    let settings = Settings::read(&installation, namespace, args.egress)?;

    let nodes = nodes::find(&api, &installation, &args.nodes, args.start_timeout).await?;
    let sample = if args.nodes.is_empty() { args.sample } else { 0 };
    let chosen = nodes::choose(&nodes, sample);
    let mut observed = observed::Observed { nodes, ..<_>::default() };
    if !chosen.is_empty() {
        let image = installation.image();
        let work = async |scope: &scope::Scope| {
            let (start_timeout, traffic_timeout) = (args.start_timeout, args.traffic_timeout);
            let (api, image, settings) = (&api, &image, &settings);
            let trial = Trial { api, scope, image, settings, start_timeout, traffic_timeout };
            trial.run(&chosen, &mut observed).await
        };
        scope::run(&api, namespace, "check", &image, work).await?;
    }
    Ok(Report::new(&observed, judge::all(&observed, &settings)))
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = azcni_config::flags::duration(text).ok();
    let timeout = timeout.filter(|it| (Duration::from_secs(1)..=MAX_TIMEOUT).contains(it));
    timeout.ok_or("give a time from 1s to 1h, such as 30s")
}
