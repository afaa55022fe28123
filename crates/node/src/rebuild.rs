//! The kernel is the truth: a ledger that is lost or contradicted is made again from it.

use std::net::IpAddr;

use azcni_datapath::{Address, Link};
use azcni_ipam::Moment;
use azcni_ledger::{Attachment, Foreign, Ledger, Transaction, Unusable, marks, now};
use ipnetwork::IpNetwork;

use crate::{Error, Node, lease::ipv4_set};

/// The addresses in one other namespace.
type Peer = (i32, Vec<Address>);

impl Node {
    /// The ledger as it is now, rebuilt first if need be. Call it without the node lock.
    pub(crate) fn ledger(&self) -> Result<Ledger, Error> {
        match self.store.read() {
            Err(azcni_ledger::Error::Unusable(_)) => {}
            other => return Ok(other?),
        }
        let _queue = self.store.locks.setup()?;
        match self.store.read() {
            // That is how every boot starts.
            Err(azcni_ledger::Error::Unusable(Unusable::Missing)) => {}
            Err(azcni_ledger::Error::Unusable(why)) => {
                tracing::warn!("the ledger {why}; rebuilding it from the kernel")
            }
            other => return Ok(other?),
        }
        self.reconcile()
    }

    /// The ledger under its lock, rebuilt first if need be. Call it without the node lock.
    pub(crate) fn transaction(&self) -> Result<Transaction<'_>, Error> {
        match self.store.begin() {
            Err(azcni_ledger::Error::Unusable(_)) => {
                self.ledger().and_then(|_| Ok(self.store.begin()?))
            }
            other => Ok(other?),
        }
    }

    /// Enters into the ledger every address that a pod holds, whoever set that pod up.
    pub(crate) fn reconcile(&self) -> Result<Ledger, Error> {
        let _node = self.store.locks.node_exclusive()?;
        // Listing the links is what gives their namespaces ids, so it goes first.
        let links = self.host.links()?;
        let mut peers = Vec::new();
        for nsid in self.host.peers()? {
            peers.extend(self.host.peer_addresses(nsid)?.map(|addresses| (nsid, addresses)));
        }
        let mut wired = Vec::new();
        for link in links.iter().filter(|link| !link.peer_is_going()) {
            let in_pod = addresses_behind(link, &peers);
            match attachment_on(link, &in_pod, now()) {
                Some(attachment) => wired.push(attachment),
                // No call is under way, so this is the work of one that was killed.
                None if link.group == marks::GROUP && in_pod.is_empty() => {
                    self.host.delete_link(link)?
                }
                None => {}
            }
        }
        let mut ledger = self.store.begin_rebuild()?;
        ledger.adopt(wired, held_in(&peers), now());
        Ok(ledger.commit()?)
    }
}

fn addresses_behind(link: &Link, peers: &[Peer]) -> Vec<IpNetwork> {
    let in_namespace = peers
        .iter()
        .filter(|(nsid, _)| Some(*nsid) == link.peer_nsid)
        .flat_map(|(_, addresses)| addresses);
    in_namespace
        .filter(|address| Some(address.link) == link.peer)
        .map(|address| address.network)
        .collect()
}

/// The marks say whose link it is and which addresses are its own; the pod has their prefix lengths.
fn attachment_on(link: &Link, in_pod: &[IpNetwork], now: Moment) -> Option<Attachment> {
    let attachment = marks::attachment_in(&link.alias, now)?;
    let with_prefix = |address: IpAddr| {
        in_pod
            .iter()
            .copied()
            .find(|network| network.ip() == address)
            .unwrap_or_else(|| address.into())
    };
    let marked: Vec<_> =
        link.altnames.iter().filter_map(|name| marks::address_in(name)).map(with_prefix).collect();
    let addresses = if marked.is_empty() { in_pod.to_vec() } else { marked };
    (!addresses.is_empty()).then_some(Attachment { addresses, ..attachment })
}

fn held_in(peers: &[Peer]) -> Vec<Foreign> {
    let each = |(nsid, addresses): &Peer| {
        let routable = ipv4_set(addresses)
            .into_iter()
            .filter(|address| !address.is_loopback() && !address.is_link_local());
        routable.map(|address| Foreign::new(address, *nsid)).collect::<Vec<_>>()
    };
    peers.iter().flat_map(each).collect()
}
