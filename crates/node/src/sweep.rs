//! Frees the addresses of pods whose DEL never came.

use std::time::Duration;

use azcni_datapath::Sandbox;
use azcni_ledger::{Attachment, AttachmentId, Foreign, Ledger, Subject, now};

use crate::{Error, Node, lease::ipv4_set};

/// The kernel hands out namespace ids lowest first, and again as soon as they are free. Those from
/// here up are of our choosing and do not come back, so that one exists proves that its pod does.
const OWN_NSIDS: i32 = 1 << 30;
/// How long another plugin may take to put a leased address into its pod.
const TIME_TO_CONFIGURE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    AnyNetwork,
    Network(&'a str),
}

#[derive(Default)]
pub(crate) struct Swept {
    /// Attachments with no link that another call is at work on.
    pub under_way: usize,
}

impl Target<'_> {
    fn covers(self, id: &AttachmentId) -> bool {
        match self {
            Self::AnyNetwork => true,
            Self::Network(name) => id.network == AttachmentId::network_key(name),
        }
    }
}

impl Node {
    /// GC. Removes the network's attachments that are not in `valid`, or with no list, those that
    /// are provably dead. It carries on past a failure, and returns the first.
    pub fn collect(&self, network: &str, valid: Option<&[AttachmentId]>) -> Result<(), Error> {
        let target = Target::Network(network);
        let Some(valid) = valid else {
            return self.sweep(target).map(drop);
        };
        let ledger = self.ledger()?;
        let stale = ledger
            .attachments()
            .iter()
            .filter(|known| target.covers(&known.id) && !valid.contains(&known.id));
        let outcomes: Vec<_> = stale.map(|known| self.collect_one(known)).collect();
        outcomes.into_iter().collect()
    }

    fn collect_one(&self, known: &Attachment) -> Result<(), Error> {
        let subject = if known.wiring.is_some() {
            Subject::Attachment(&known.id)
        } else {
            Subject::Lease(&known.id)
        };
        // A call that is under way is newer than the runtime's list.
        let Some(_turn) = self.store.locks.try_work(subject)? else {
            return Ok(());
        };
        let Some(nsid) = known.nsid else {
            return self.remove(known);
        };
        // Another plugin's link is not ours to delete, and while it has the address nobody else may.
        let present = ipv4_set(&self.host.peer_addresses(nsid)?.unwrap_or_default());
        let mut ledger = self.transaction()?;
        ledger.end(known, now());
        ledger.foreign.extend(
            known
                .ipv4()
                .filter(|address| present.contains(address))
                .map(|address| Foreign::new(address, nsid)),
        );
        Ok(ledger.commit().map(drop)?)
    }

    pub(crate) fn sweep(&self, target: Target) -> Result<Swept, Error> {
        let ledger = self.ledger()?;
        let _node = self.store.locks.node_shared()?;
        let mut swept = Swept::default();
        for known in ledger.attachments().iter().filter(|known| target.covers(&known.id)) {
            if !self.is_alive(known)? && !self.reclaim(&ledger, known)? {
                swept.under_way += 1;
            }
        }
        for foreign in &ledger.foreign {
            if !ipv4_set(&self.host.peer_addresses(foreign.nsid)?.unwrap_or_default())
                .contains(&foreign.address)
            {
                let mut ledger = self.store.begin()?;
                ledger.end_foreign(foreign, now());
                ledger.commit()?;
            }
        }
        Ok(swept)
    }

    /// Returns false if somebody is at work on it.
    fn reclaim(&self, ledger: &Ledger, known: &Attachment) -> Result<bool, Error> {
        let address = known.ips().next().map(Subject::Address);
        let name = known.wiring.as_ref().map(|wiring| Subject::LinkName(&wiring.link));
        let locks =
            address.into_iter().chain(name).map(|subject| self.store.locks.try_work(subject));
        let Some(_locks) = locks.collect::<Result<Option<Vec<_>>, _>>()? else {
            return Ok(false);
        };
        // Its ADD may have finished between the first look and the locks.
        if !self.is_alive(known)? {
            self.unwire(ledger, known, None)?;
            tracing::debug!(attachment = %known.id, "reclaimed a dead lease");
        }
        Ok(true)
    }

    /// False is proof of death only while nobody is at work on the attachment's address.
    pub(crate) fn is_alive(&self, known: &Attachment) -> Result<bool, Error> {
        if let Some(wiring) = &known.wiring {
            return Ok(self.locate(known, wiring)?.is_some_and(|link| !link.peer_is_going()));
        }
        let Some(nsid) = known.nsid else {
            return Ok(true);
        };
        let Some(present) = self.host.peer_addresses(nsid)? else {
            return Ok(false);
        };
        let has_address = known.ipv4().any(|address| ipv4_set(&present).contains(&address));
        Ok(nsid >= OWN_NSIDS || has_address || now().since(known.since) < TIME_TO_CONFIGURE)
    }

    /// An id by which to ask later whether the sandbox still exists.
    pub(crate) fn witness(&self, sandbox: &Sandbox) -> Result<i32, Error> {
        let unique = OWN_NSIDS | (now().0 % OWN_NSIDS as u64) as i32;
        Ok(self.host.identify(sandbox, unique)?)
    }
}
