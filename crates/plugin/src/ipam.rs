//! The verbs of `azcni-ipam` and `azure-vnet-ipam`, which lease addresses to other plugins.

use azcni_cni::{AddResult, Code, Error, IpConfig, Route, Verb};
use azcni_config::PoolSettings;
use azcni_ipam::gateway_of;
use azcni_ledger::Subject;
use azcni_node::{Node, plan};
use ipnetwork::IpNetwork;

use crate::{
    Served,
    codes::Coded,
    invocation::{Invocation, collect, expected},
};

pub fn serve(verb: Verb, invocation: &Invocation) -> Result<Served, Error> {
    match verb {
        Verb::Add => add(invocation),
        Verb::Del => invocation.detach(|id| Subject::Lease(id), |_| Ok(())),
        Verb::Check => check(invocation),
        Verb::Gc => collect(invocation.request_for(verb)?.0).map(|()| Served::default()),
        Verb::Status | Verb::Version => status(&PoolSettings::parse(
            invocation.request_for(verb)?.0.document(),
            &invocation.endpoints,
        )?),
    }
}

fn add(invocation: &Invocation) -> Result<Served, Error> {
    let (request, version) = invocation.request_for(Verb::Add)?;
    let claimant = invocation.claimant(request)?;
    let settings = invocation.with_wanted_address(
        request,
        &PoolSettings::parse(request.document(), &invocation.endpoints)?,
    )?;
    let node = Node::open().coded()?;
    // The namespace is the calling plugin's to judge, and some pass a placeholder. Such a lease
    // cannot be proved dead, so it lasts until DEL or GC.
    let sandbox = node.sandbox(&invocation.call.netns).ok();
    let _turn = node.take_turn(Subject::Lease(&claimant.id)).coded()?;
    let addresses = node.lease_only(&claimant, &settings, sandbox.as_ref()).coded()?.addresses;

    let mut result = AddResult { dns: settings.dns, ..AddResult::default() };
    for &address in &addresses {
        let IpNetwork::V4(subnet) = address else {
            continue;
        };
        let gateway = Some(gateway_of(subnet).into());
        result.ips.push(IpConfig { address, gateway, interface: None });
        result.routes.push(Route::new(plan::EVERYWHERE, gateway));
    }
    Ok(Served { reply: Some(result.to_json(version)), addresses })
}

fn check(invocation: &Invocation) -> Result<Served, Error> {
    let (request, _) = invocation.request_for(Verb::Check)?;
    let (id, expected) = (invocation.claimant(request)?.id, expected(request)?);
    let known = Node::open().and_then(|node| node.compare(&id, None, expected.as_ref())).coded()?;
    Ok(Served { reply: None, addresses: known.addresses })
}

pub fn status(settings: &PoolSettings) -> Result<Served, Error> {
    let outcome = Node::open().and_then(|node| node.ensure_pool(settings));
    outcome
        .map(|()| Served::default())
        .map_err(|error| Error::new(Code::NotAvailable, error.to_string()))
}
