//! ADD: an address, then a link, then the plan.

use std::net::Ipv4Addr;

use azcni_config::{Network, PoolSettings};
use azcni_datapath::{Link, Object, Sandbox, Veth};
use azcni_ipam::Mac;
use azcni_ledger::{Attachment, Subject, Wiring, marks};
use ipnetwork::IpNetwork;

use crate::{Claimant, Error, Node, lease::Leased, plan};

/// Where the address comes from.
pub enum Supply<'a> {
    Pool(&'a PoolSettings),
    Delegated { addresses: &'a [IpNetwork], routes: &'a [IpNetwork] },
}

/// What is in the kernel once ADD is done.
#[derive(Clone, Debug)]
pub struct Attached {
    pub addresses: Vec<IpNetwork>,
    pub wiring: Wiring,
    pub host_link: Link,
    pub pod_mac: Mac,
    pub pod_mtu: u32,
}

/// What an earlier ADD of the same attachment left.
pub enum Prior {
    Nothing,
    /// A record with no link, now removed. A delegate may still hold its address.
    Dead,
    /// A link, now complete even if that ADD was killed.
    Live(Box<Attached>),
}

/// Each conflict sends its address to the back of the queue, so few tries get past a stray route.
const TRIES: usize = 3;
const ETHERNET_MTU: u32 = 1500;

impl Node {
    /// The first step of ADD. Whatever fails here, a live pod keeps its address and link.
    pub fn resume(
        &self,
        claimant: &Claimant,
        sandbox: &Sandbox,
        wanted: Option<Ipv4Addr>,
    ) -> Result<Prior, Error> {
        let id = &claimant.id;
        let prior = match self.ledger()?.find(id) {
            None => Prior::Nothing,
            Some(known) => match self.complete(known, sandbox, wanted)? {
                Some(attached) => return Ok(Prior::Live(attached.into())),
                None => self.remove(known).map(|()| Prior::Dead)?,
            },
        };
        match sandbox.link_named(&id.ifname)? {
            Some(_) => Err(Error::InterfaceTaken(id.ifname.clone())),
            None => Ok(prior),
        }
    }

    fn complete(
        &self,
        known: &Attachment,
        sandbox: &Sandbox,
        wanted: Option<Ipv4Addr>,
    ) -> Result<Option<Attached>, Error> {
        let otherwise = || Error::AttachedOtherwise(known.id.clone());
        let Some(wiring) = &known.wiring else {
            return if self.is_alive(known)? { Err(otherwise()) } else { Ok(None) };
        };
        let _node = self.store.locks.node_shared()?;
        let _name = self.store.locks.work(Subject::LinkName(&wiring.link))?;
        let Some(host_link) = self.locate(known, wiring)?.filter(|link| !link.peer_is_going())
        else {
            return Ok(None);
        };
        let agrees = wanted.is_none_or(|wanted| known.ipv4().eq([wanted]));
        let pod_link = self
            .pod_end(&host_link, sandbox, &known.id.ifname)?
            .filter(|_| agrees)
            .ok_or_else(otherwise)?;

        let plan = plan::attachment(known, wiring, &host_link);
        for (namespace, objects) in
            [(&self.host, plan::node(None)), (&self.host, plan.host), (sandbox, plan.pod)]
        {
            for object in objects {
                if !namespace.has(&object)? {
                    namespace.ensure(&object)?;
                }
            }
        }
        self.host.await_running(host_link.index)?;
        let host_link = Link { mac: Some(plan::HOST_MAC), ..host_link };
        let (pod_mac, pod_mtu) = (Mac(pod_link.mac.unwrap_or_default()), pod_link.mtu);
        Ok(Some(Attached {
            addresses: known.addresses.clone(),
            wiring: wiring.clone(),
            host_link,
            pod_mac,
            pod_mtu,
        }))
    }

    /// The rest of ADD, where [`Self::resume`] found no live link. A failure leaves nothing behind.
    pub fn attach(
        &self,
        claimant: &Claimant,
        sandbox: &Sandbox,
        network: &Network,
        supply: &Supply,
    ) -> Result<Attached, Error> {
        let rank = plan::rank(&sandbox.ipv4_routes()?);
        let link = if rank == 0 { claimant.link_name() } else { claimant.id.link_name() };
        let mut wiring = Wiring { link, rank, mac: claimant.mac, ..Wiring::default() };
        let mut draft = claimant.draft();
        if let Supply::Delegated { addresses, routes } = supply {
            if let Some(ipv6) = addresses.iter().chain(*routes).find(|network| network.is_ipv6()) {
                return Err(Error::Ipv6(ipv6.ip()));
            }
            (draft.addresses, wiring.delegated) = (addresses.to_vec(), true);
            let masked = routes
                .iter()
                .filter_map(|route| IpNetwork::new(route.network(), route.prefix()).ok());
            wiring.routes = masked
                .filter(|&route| route != plan::EVERYWHERE && route != plan::GATEWAY.into())
                .collect();
        }
        draft.wiring = Some(wiring.clone());

        let mut tries = 1..TRIES;
        loop {
            let leased = match (supply, draft.ips().next()) {
                (Supply::Pool(settings), _) => self.lease(&draft, settings, Some(network))?,
                (Supply::Delegated { .. }, Some(first)) => self.enter(&draft, first, network)?,
                (Supply::Delegated { .. }, None) => return Err(Error::NoAddressGiven),
            };
            match self.wire_or_undo(leased, &wiring, sandbox, network) {
                // The kernel knows a holder of this address that the ledger does not.
                Err(Error::Kernel(error)) if error.is_conflict() && tries.next().is_some() => {
                    self.reconcile()?
                }
                outcome => return outcome,
            };
        }
    }

    fn wire_or_undo(
        &self,
        leased: Leased,
        wiring: &Wiring,
        sandbox: &Sandbox,
        network: &Network,
    ) -> Result<Attached, Error> {
        let attachment = &leased.attachment;
        let name_lock = self.store.locks.work(Subject::LinkName(&wiring.link));
        let _name = name_lock.inspect_err(|_| drop(self.forget(attachment)))?;
        self.wire(&leased, wiring, sandbox, network).inspect_err(|_| {
            // What this cannot undo, the DEL that follows every failed ADD will.
            if let Err(error) = self.unwire(attachment, Some(sandbox)) {
                tracing::warn!(%error, "a failed ADD could not be undone");
            }
        })
    }

    fn wire(
        &self,
        leased: &Leased,
        wiring: &Wiring,
        sandbox: &Sandbox,
        network: &Network,
    ) -> Result<Attached, Error> {
        let attachment = &leased.attachment;
        let uplink = match (&leased.origin, &network.master) {
            (Some((nic, addresses)), _) => Some(self.uplink(nic, addresses)?),
            (None, Some(name)) => Some(self.master(name)?),
            (None, None) => self.default_link()?,
        };
        plan::node(uplink.as_ref()).iter().try_for_each(|object| self.host.ensure(object))?;

        let mtu = network.mtu.or(uplink.map(|link| link.mtu)).unwrap_or(ETHERNET_MTU);
        let pod_mac = wiring.mac.unwrap_or_else(|| attachment.id.pod_mac());
        let (host_name, pod_name) = (&*wiring.link, &*attachment.id.ifname);
        let veth = Veth {
            host_name,
            host_mac: plan::HOST_MAC,
            group: marks::GROUP,
            pod_name,
            pod_mac: pod_mac.0,
            mtu,
        };
        let host_link = self.create_link(&veth, sandbox)?;

        let plan = plan::attachment(attachment, wiring, &host_link);
        let born_with = |object: &&Object| matches!(object, Object::Up { .. } | Object::Mac { .. });
        plan.host
            .iter()
            .filter(|object| !born_with(object))
            .try_for_each(|object| self.host.ensure(object))?;
        plan.pod.iter().try_for_each(|object| sandbox.ensure(object))?;
        self.host.await_running(host_link.index)?;
        Ok(Attached {
            addresses: attachment.addresses.clone(),
            wiring: wiring.clone(),
            host_link,
            pod_mac,
            pod_mtu: mtu,
        })
    }
}
