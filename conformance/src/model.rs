//! The virtual network as Azure knows it: VMs, their NICs, and each NIC's IP configurations.

use std::net::Ipv4Addr;

use ipnetwork::Ipv4Network;

/// The subnet of every primary NIC.
pub const SUBNET: Ipv4Network = Ipv4Network::new_checked(Ipv4Addr::new(10, 0, 0, 0), 22).unwrap();

/// Azure keeps this many addresses at the start of each subnet.
const RESERVED: usize = 4;

/// The whole virtual network.
#[derive(Clone, Debug, Default)]
pub struct Vnet {
    pub vms: Vec<Vm>,
}

/// A virtual machine. Its first NIC is the primary one.
#[derive(Clone, Debug)]
pub struct Vm {
    pub name: String,
    pub nics: Vec<Nic>,
}

/// A network interface and the addresses of its IP configurations.
#[derive(Clone, Debug)]
pub struct Nic {
    /// Unique in the virtual network.
    pub serial: u16,
    pub subnet: Ipv4Network,
    pub primary: Ipv4Addr,
    pub secondaries: Vec<Ipv4Addr>,
}

impl Vnet {
    /// Every NIC of every VM.
    pub fn nics(&self) -> impl Iterator<Item = &Nic> {
        self.vms.iter().flat_map(|vm| &vm.nics)
    }

    /// The lowest address of `subnet` that no NIC has.
    pub fn unclaimed(&self, subnet: Ipv4Network) -> Ipv4Addr {
        let claimed = |address| self.nics().flat_map(Nic::addresses).any(|a| a == address);
        let mut usable = subnet.iter().skip(RESERVED);
        usable
            .find(|&address| address != subnet.broadcast() && !claimed(address))
            .expect("the subnet has room")
    }

    /// Gives a VM one more NIC, which has only its primary address.
    pub(crate) fn add_nic(&mut self, vm: usize, subnet: Ipv4Network) -> usize {
        let nic = Nic {
            serial: u16::try_from(self.nics().count()).unwrap(),
            subnet,
            primary: self.unclaimed(subnet),
            secondaries: Vec::new(),
        };
        self.vms[vm].nics.push(nic);
        self.vms[vm].nics.len() - 1
    }

    /// Adds a secondary IP configuration to a NIC.
    pub fn claim(&mut self, vm: usize, nic: usize) -> Ipv4Addr {
        let address = self.unclaimed(self.vms[vm].nics[nic].subnet);
        self.vms[vm].nics[nic].secondaries.push(address);
        address
    }

    /// Removes a secondary IP configuration from whichever NIC has it.
    pub fn release(&mut self, address: Ipv4Addr) {
        for nic in self.vms.iter_mut().flat_map(|vm| &mut vm.nics) {
            nic.secondaries.retain(|&held| held != address);
        }
    }
}

impl Nic {
    /// The MAC as Linux writes it.
    pub fn mac(&self) -> String {
        let [high, low] = self.serial.to_be_bytes();
        format!("60:45:bd:1a:{high:02x}:{low:02x}")
    }

    /// The MAC as Azure's metadata writes it.
    pub fn bare_mac(&self) -> String {
        self.mac().replace(':', "").to_uppercase()
    }

    pub fn gateway(&self) -> Ipv4Addr {
        self.subnet.nth(1).unwrap()
    }

    /// The primary address, then the secondary ones.
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        std::iter::once(self.primary).chain(self.secondaries.iter().copied())
    }
}
