//! DEL: the link first, then the record.

use azcni_datapath::{Object, Sandbox};
use azcni_ledger::{Attachment, AttachmentId, Guard, Ledger, Subject, marks, now};

use crate::{Claimant, Error, Node, host_link::owner, plan};

impl Node {
    /// Succeeds whenever nothing of the attachment is left in the kernel, whatever else is wrong.
    /// Returns the record that there was.
    pub fn detach(
        &self,
        claimant: &Claimant,
        sandbox: Option<&Sandbox>,
    ) -> Result<Option<Attachment>, Error> {
        let id = &claimant.id;
        let ledger = match self.ledger() {
            Ok(ledger) => ledger,
            Err(error) => {
                tracing::warn!(%error, "going by the kernel alone");
                return self.delete_links_of(id).map(|()| None);
            }
        };
        let Some(known) = ledger.find(id) else {
            // An old copy of the ledger may have been put back, so ask the kernel too.
            let stray = self.locate_by_alias(id, &claimant.link_name())?;
            return Ok(stray.map_or(Ok(()), |link| self.host.delete_link(&link)).map(|()| None)?);
        };
        match self.lock_for_removal(known) {
            Ok(_locks) => self.unwire(&ledger, known, sandbox)?,
            Err(azcni_ledger::Error::Io { .. }) => self.delete_links_of(id)?,
            Err(error) => return Err(error.into()),
        }
        Ok(Some(known.clone()))
    }

    /// The attachments of an interface on any network, for a DEL that names none.
    pub fn attachments_of(
        &self,
        container: &str,
        ifname: &str,
    ) -> Result<Vec<AttachmentId>, Error> {
        let ids = match self.ledger() {
            Ok(ledger) => ledger.attachments().iter().map(|known| known.id.clone()).collect(),
            Err(_) => self.host.links()?.iter().filter_map(owner).collect::<Vec<_>>(),
        };
        Ok(ids
            .into_iter()
            .filter(|id| *id == AttachmentId::new(&id.network, container, ifname))
            .collect())
    }

    pub(crate) fn remove(&self, known: &Attachment) -> Result<(), Error> {
        let ledger = self.ledger()?;
        let _locks = self.lock_for_removal(known)?;
        self.unwire(&ledger, known, None)
    }

    fn lock_for_removal(&self, known: &Attachment) -> Result<Vec<Guard>, azcni_ledger::Error> {
        let locks = &self.store.locks;
        let address = known.ips().next().map(Subject::Address);
        let name = known.wiring.as_ref().map(|wiring| Subject::LinkName(&wiring.link));
        let mut guards = vec![locks.node_shared()?];
        for subject in address.into_iter().chain(name) {
            guards.push(locks.work(subject)?);
        }
        Ok(guards)
    }

    /// Call with the node's, the address's and the link name's locks held.
    pub(crate) fn unwire(
        &self,
        ledger: &Ledger,
        known: &Attachment,
        sandbox: Option<&Sandbox>,
    ) -> Result<(), Error> {
        let Some(wiring) = &known.wiring else {
            self.forget_connections(known);
            return self.forget(known).map(drop);
        };
        if let Some(link) = self.locate(known, wiring)? {
            self.host.delete_link(&link)?;
        }
        if let Some(sandbox) = sandbox {
            let rules = plan::pod_side(known, wiring, 0)
                .into_iter()
                .filter(|object| matches!(object, Object::Rule(_)));
            rules.into_iter().try_for_each(|rule| sandbox.clear(&rule))?;
        }
        // If this ADD lost the address to a live link, what there is for it is that link's.
        let rival = known
            .ips()
            .next()
            .map(|address| self.host.link_named(&marks::altname(address)))
            .transpose()?
            .flatten();
        let mut _turn = None;
        if rival.is_none() {
            self.forget_connections(known);
            let layout = self.layout(ledger)?;
            // Held until the record has gone, or a rewrite of the tables would bring its elements back.
            if !layout.elements(known, wiring, 0).0.is_empty() {
                _turn = self.take_turn_if_possible(Subject::DataPath)?;
            }
            layout
                .leftovers(known, wiring)
                .iter()
                .try_for_each(|object| self.host.clear(object))?;
        }
        // With its link gone the record is dead, and a later sweep can do what fails here.
        let others = self
            .forget(known)
            .inspect_err(|error| tracing::warn!(%error, "a dead lease stays in the ledger"));
        self.pass_on_name(&wiring.link, &others.unwrap_or_default())
    }

    /// Or the address's next pod would get this one's traffic. They time out if this fails.
    fn forget_connections(&self, known: &Attachment) {
        if let Err(error) =
            known.ips().try_for_each(|address| self.host.forget_connections(address))
        {
            tracing::warn!(%error, "connections of a deleted pod stay tracked");
        }
    }

    /// Ends the record, and returns those that remain.
    pub(crate) fn forget(&self, known: &Attachment) -> Result<Vec<Attachment>, Error> {
        let mut ledger = match self.store.begin() {
            // The rebuild will find no trace of it.
            Err(azcni_ledger::Error::Unusable(_)) => return Ok(Vec::new()),
            other => other?,
        };
        ledger.end(known, now());
        Ok(ledger.commit()?.into_attachments())
    }

    fn delete_links_of(&self, id: &AttachmentId) -> Result<(), Error> {
        let links = self.host.links()?;
        Ok(links
            .iter()
            .filter(|link| owner(link).as_ref() == Some(id))
            .try_for_each(|link| self.host.delete_link(link))?)
    }
}
