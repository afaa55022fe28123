//! One NIC in a subnet that another node shares, on a paused clock.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use azcni_ipam::{
    Mac, Moment, Nic, Subnet,
    planner::{Change, Configuration, Fault, FaultKind, State, Vm, VmNic},
};

pub const MAC: Mac = Mac([2; 6]);
const PRIMARY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 4);

#[derive(Default)]
pub struct Azure {
    /// Every state that the NIC has had, and since when. Its length is the ETag.
    history: Vec<(Moment, Vec<Configuration>)>,
    pub size: u32,
    pub elsewhere: BTreeSet<Ipv4Addr>,
    pub latency: Duration,
    pub lag: Duration,
    pub refusal: Option<FaultKind>,
    pub under_way: Option<(Moment, Change)>,
    pub reads: usize,
    pub writes: Vec<Moment>,
    /// What our own writes took off the NIC, and nothing has put back since.
    pub released: BTreeSet<Ipv4Addr>,
}

fn configuration(name: String, address: Ipv4Addr) -> Configuration {
    Configuration {
        ours: name.starts_with("azcni-"),
        name,
        primary: address == PRIMARY,
        state: State::Succeeded,
        address: Some(address),
    }
}

pub fn fault(kind: FaultKind) -> Fault {
    Fault { kind, message: format!("{kind:?}") }
}

impl Azure {
    /// A subnet of `size` free addresses, of which `theirs` were put on the NIC beforehand.
    pub fn new(size: u32, theirs: usize) -> Self {
        let mut azure = Self { size, latency: Duration::from_secs(10), ..Self::default() };
        azure.history.push((Moment(0), vec![configuration("primary".into(), PRIMARY)]));
        let added: Vec<_> = azure
            .free()
            .take(theirs)
            .map(|address| configuration(format!("theirs-{address}"), address))
            .collect();
        azure.history[0].1.extend(added);
        azure
    }

    pub fn nic(&self) -> &[Configuration] {
        &self.history.last().unwrap().1
    }

    pub fn etag(&self) -> usize {
        self.history.len()
    }

    pub fn has(&self, address: Ipv4Addr) -> bool {
        self.nic().iter().any(|entry| entry.address == Some(address))
    }

    pub fn free(&self) -> impl Iterator<Item = Ipv4Addr> {
        let all = (1..=self.size).map(|offset| Ipv4Addr::from_bits(PRIMARY.to_bits() + offset));
        all.filter(|&address| !self.has(address) && !self.elsewhere.contains(&address))
    }

    pub fn read(&mut self) -> Vm {
        self.reads += 1;
        let state = if self.under_way.is_some() { State::Busy } else { State::Succeeded };
        Vm {
            uniform: false,
            nics: vec![VmNic {
                mac: MAC,
                primary: true,
                state,
                configurations: self.nic().to_vec(),
            }],
        }
    }

    pub fn metadata(&self, now: Moment) -> Vec<Nic> {
        let (_, old) =
            self.history.iter().rfind(|(at, _)| *at + self.lag <= now).unwrap_or(&self.history[0]);
        let secondaries =
            old.iter().filter(|entry| !entry.primary).filter_map(|entry| entry.address);
        vec![Nic::new(
            MAC,
            true,
            vec![Subnet::new("10.0.0.0/22".parse().unwrap(), Some(PRIMARY), secondaries)],
        )]
    }

    pub fn put(&mut self, change: Change, etag: usize, now: Moment) -> Result<(), Fault> {
        self.writes.push(now);
        let conflict =
            (etag != self.etag() || self.under_way.is_some()).then_some(FaultKind::Conflict);
        match self.refusal.or(conflict).or(self.objection(&change)) {
            Some(kind) => return Err(fault(kind)),
            None => self.under_way = Some((now + self.latency, change)),
        }
        Ok(())
    }

    fn objection(&self, change: &Change) -> Option<FaultKind> {
        match change {
            Change::Claim(count) => (self.free().count() < *count).then_some(FaultKind::SubnetFull),
            Change::ClaimBack(addresses) => addresses
                .iter()
                .any(|&wanted| self.free().all(|free| free != wanted))
                .then_some(FaultKind::AddressTaken),
            Change::Remove(_) => None,
        }
    }

    /// Ends the operation under way if it is due, and returns its outcome and what it removed.
    pub fn finish(&mut self, now: Moment) -> Option<Result<Vec<Configuration>, Fault>> {
        let (_, change) = self.under_way.take_if(|(due, _)| *due <= now)?;
        if let Some(kind) = self.objection(&change) {
            return Some(Err(fault(kind)));
        }
        let (added, names) = match change {
            Change::Claim(count) => (self.free().take(count).collect(), Vec::new()),
            Change::ClaimBack(addresses) => (addresses, Vec::new()),
            Change::Remove(names) => (Vec::new(), names),
        };
        let (removed, mut kept): (Vec<_>, Vec<_>) =
            self.nic().iter().cloned().partition(|entry| names.contains(&entry.name));
        self.released.extend(removed.iter().filter_map(|entry| entry.address));
        self.released.retain(|address| !added.contains(address));
        kept.extend(
            added
                .into_iter()
                .map(|address| configuration(format!("azcni-{}-{address}", self.etag()), address)),
        );
        self.history.push((now, kept));
        Some(Ok(removed))
    }

    /// A writer with an old copy and no `If-Match` drops every `nth` of our configurations.
    pub fn wipe(&mut self, nth: usize, now: Moment) {
        let kept =
            self.nic().iter().enumerate().filter(|(index, entry)| !entry.ours || index % nth != 0);
        self.history.push((now, kept.map(|(_, entry)| entry.clone()).collect()));
    }
}
