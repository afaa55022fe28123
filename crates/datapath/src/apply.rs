//! Makes the kernel agree with the plan. Every step can be repeated.

use azcni_kernel::{Link, Namespace, Object, Sandbox, nft::Element};
use azcni_ledger::lock_order::DatapathGuard;

use crate::{
    Result, bridge,
    compare::{Comparison, Fix, diversion, planned_tables},
    host_link,
    plan::{self, Plan, Pod},
};

/// Replaces each table that differs, with all its elements, in one transaction each.
pub fn tables(host: &Namespace, _: &DatapathGuard, plan: &Plan) -> Result<()> {
    let mut comparison = Comparison::new(host, plan);
    comparison.tables(planned_tables(host, plan)?)?;
    comparison.differences.iter().try_for_each(|(_, change)| fix(host, plan, change))
}

/// Makes the objects that all pods share, but for the tables and the bridges.
pub fn node(host: &Namespace, lock: &DatapathGuard, plan: &Plan) -> Result<()> {
    keep_learning_routes(host, plan)?;
    shared_objects(host, lock, &plan.node_objects())?;
    for uplink in &plan.uplinks {
        if !uplink.link.up || (uplink.bridge.is_some() && !uplink.routed().running) {
            host.await_running(uplink.link.index)?;
            host.await_running(uplink.routed().index)?;
        }
    }
    Ok(())
}

pub fn shared_objects(host: &Namespace, _: &DatapathGuard, objects: &[Object]) -> Result<()> {
    host.complete(objects)?;
    // Only now, so that running pods are never without either rule.
    for rule in host.rules()?.into_iter().filter(|rule| plan::is_stale(rule, objects)) {
        host.clear(&Object::Rule(rule))?;
    }
    Ok(())
}

/// Returns once the link of a pod whose objects are in place carries packets.
pub fn await_link(host: &Namespace, pod: Pod, host_link: &Link, sandbox: &Sandbox) -> Result<()> {
    sandbox.answer_arp(&pod.id.ifname)?;
    // The kernel finishes a link in workers of its own, and loses packets until they have run.
    host.await_running(host_link.index)?;
    Ok(sandbox.await_ipv6(host_link.peer.unwrap_or_default(), &pod.ips().collect::<Vec<_>>())?)
}

/// Fails, with the cause, if the node sends a pod's packets anywhere but to that pod.
pub fn require_delivery(host: &Namespace, host_side: &[Object]) -> Result<()> {
    for object in host_side {
        if let Object::Route(route) = object
            && let Some((cause, _)) = diversion(host, route)?
        {
            return Err(cause.into());
        }
    }
    Ok(())
}

/// Carries on past a failure, and returns the outcome of each fix, in their order.
pub fn fixes(host: &Namespace, plan: &Plan, fixes: &[Fix]) -> Vec<Result<(), String>> {
    let (mut outcomes, mut gone, mut new) = (Vec::new(), Vec::new(), Vec::new());
    for change in fixes {
        match change {
            Fix::Remove(Object::Element(element)) => gone.push(element),
            Fix::Add(Object::Element(element)) => new.push(element),
            other => {
                outcomes.push(Some(fix(host, plan, other).map_err(|error| error.to_string())));
                continue;
            }
        }
        outcomes.push(None);
    }
    // One transaction for all elements, since each makes the kernel wait.
    let of_elements = host.change_elements(&gone, &new).map_err(|error| error.to_string());
    outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|| of_elements.clone())).collect()
}

fn fix(host: &Namespace, plan: &Plan, fix: &Fix) -> Result<()> {
    match fix {
        Fix::Add(Object::Route(route)) => host.replace_route(route)?,
        Fix::Add(object) => {
            if matches!(object, Object::Sysctl(key, _) if key.starts_with("ipv6/conf/all/")) {
                keep_learning_routes(host, plan)?;
            }
            host.ensure(object)?
        }
        Fix::Remove(Object::Address(address)) => host.delete_address(*address)?,
        Fix::Remove(object) => host.clear(object)?,
        Fix::RestoreRoute(route) => {
            if diversion(host, route)?.is_some() {
                host.replace_route(route)?;
            }
            if let Some((cause, _)) = diversion(host, route)? {
                return Err(cause.into());
            }
        }
        Fix::Install(table) if table.sets.is_empty() => host.install(table, &[])?,
        Fix::Install(table) => host.install(table, &all_elements(host, plan)?)?,
        Fix::JoinBridge(uplink, name) => {
            let name = bridge::check_and_name(host, plan, uplink, name.as_deref())?;
            bridge::join(host, uplink, &name, &|| Ok(()))?
        }
        Fix::None => {}
    }
    Ok(())
}

fn all_elements(host: &Namespace, plan: &Plan) -> Result<Vec<Element>> {
    let mut elements = plan.foreign_elements();
    for pod in plan.pods() {
        if !pod.endpoint.bridged {
            elements.extend(plan.elements(pod, 0).wanted);
        } else if let Some(port) = host_link::find(host, pod)? {
            // An ADD that has no link yet adds its own elements later.
            elements.extend(plan.elements(pod, port.index).wanted);
        }
    }
    Ok(elements)
}

/// A node that forwards IPv6 stops learning its own routes, unless told to go on.
fn keep_learning_routes(host: &Namespace, plan: &Plan) -> Result<()> {
    for uplink in plan.uplinks.iter().filter(|_| plan.has_ipv6()) {
        let key = format!("ipv6/conf/{}/accept_ra", uplink.routed().name);
        if host.has(&Object::Sysctl(key.clone(), "1"))? {
            host.ensure(&Object::Sysctl(key, "2"))?;
        }
    }
    Ok(())
}
