//! The totals of dropped packets. The kernel counts in chains that come and go with the node's pods,
//! so each is read for a scrape, and once more before it goes.

use std::{collections::BTreeMap, mem};

use azcni_kernel::{Namespace, Result, nft::Change};
use azcni_netpol::{Compiler, DropChain, TABLE};
use prometheus_client::metrics::{counter::Counter, family::Family};

pub type Totals = Family<[(&'static str, String); 2], Counter>;

pub struct DropCounters {
    host: Namespace,
    totals: Totals,
    /// Every chain that has a total, with its last reading if it is in the table.
    chains: BTreeMap<DropChain, Option<Reading>>,
}

struct Reading {
    chain: String,
    packets: u64,
}

impl DropCounters {
    pub fn open(totals: Totals) -> Result<Self> {
        Ok(Self { host: Namespace::current()?, totals, chains: BTreeMap::new() })
    }

    pub fn read_all(&mut self) {
        self.read(|_| true);
    }

    /// Reads the chains that the change deletes. Returns whether it adds or deletes any chain.
    pub fn save_before(&mut self, change: &Change) -> bool {
        self.read(|chain| change.unused.chains.contains(chain));
        !change.additions.is_empty() || !change.unused.chains.is_empty()
    }

    /// Takes up the chains that the table has now. A total lasts as long as its namespace.
    pub fn follow(&mut self, compiler: &Compiler, is_new_table: bool) {
        let mut old = mem::take(&mut self.chains);
        for chain in compiler.drop_chains() {
            let reading = old.remove(&chain).flatten().filter(|_| !is_new_table);
            let reading = reading.unwrap_or_else(|| Reading { chain: chain.name(), packets: 0 });
            self.chains.insert(chain, Some(reading));
        }
        for chain in old.into_keys() {
            if compiler.cluster().has_namespace(&chain.namespace) {
                self.chains.insert(chain, None);
            } else {
                self.totals.remove(&labels(&chain));
            }
        }
    }

    fn read(&mut self, is_wanted: impl Fn(&str) -> bool) {
        for (chain, last) in &mut self.chains {
            if let Some(last) = last.as_mut().filter(|it| is_wanted(&it.chain))
                && let Ok(Some(packets)) = self.host.counted_packets(TABLE, &last.chain)
            {
                // `nft reset` puts a counter back to 0.
                let more = packets.checked_sub(last.packets).unwrap_or(packets);
                self.totals.get_or_create(&labels(chain)).inc_by(more);
                last.packets = packets;
            }
        }
    }
}

/// The encoder does not escape a label. A real namespace's name has nothing that would need it.
fn labels(chain: &DropChain) -> [(&'static str, String); 2] {
    let namespace =
        chain.namespace.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
    [("direction", chain.direction.to_string()), ("namespace", namespace)]
}
