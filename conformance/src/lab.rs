//! The lab as a whole: the model, and the fabric kept in step with it.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::Node;
use crate::azure::{Azure, Kind, Lag, Spec};
use crate::fabric::Fabric;
use crate::model::{Nic, Vm, Vnet};

/// A virtual network, empty at first. Only [`sealed`](crate::sealed) and
/// [`sealed_main`](crate::sealed_main) make one, so none exists outside a seal.
pub struct Lab {
    pub(crate) cloud: Arc<Cloud>,
}

impl Lab {
    pub(crate) fn new() -> Self {
        let cloud = Cloud {
            azure: Mutex::default(),
            vnet: Mutex::default(),
            lag: Mutex::default(),
            fabric: Fabric::new(),
        };
        Self { cloud: Arc::new(cloud) }
    }

    /// Boots a VM whose one NIC has this many secondary addresses.
    pub fn node(&self, secondaries: usize) -> Node {
        self.node_with(Spec { secondaries, ..Spec::default() })
    }

    /// Boots a VM of any kind.
    pub fn node_with(&self, spec: Spec) -> Node {
        Node::boot(self.cloud.clone(), spec)
    }

    /// The model as it is now.
    pub fn vnet(&self) -> Vnet {
        self.cloud.vnet()
    }

    /// Edits the model. The fabric and ARM have followed when this returns, and so has metadata
    /// unless it is set to lag.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Vnet) -> T) -> T {
        self.cloud.change(|vnet, _| edit(vnet))
    }
}

/// Azure's side of the lab, shared by every node and emulated service.
///
/// Its locks are taken in the order of its fields.
pub(crate) struct Cloud {
    azure: Mutex<Azure>,
    vnet: Mutex<Vnet>,
    pub(crate) lag: Mutex<Lag>,
    pub(crate) fabric: Fabric,
}

impl Cloud {
    pub(crate) fn azure(&self) -> MutexGuard<'_, Azure> {
        self.azure.lock().unwrap()
    }

    /// A VM as IMDS and the wireserver see it.
    pub(crate) fn metadata(&self, vm: usize) -> Vm {
        let vnet = self.vnet.lock().unwrap();
        self.lag.lock().unwrap().view(vm).unwrap_or(&vnet.vms[vm]).clone()
    }

    pub(crate) fn await_carrier(&self, nic: &Nic) {
        self.fabric.await_carrier(nic);
    }

    pub(crate) fn vnet(&self) -> Vnet {
        self.vnet.lock().unwrap().clone()
    }

    /// Adds a VM that has no NIC yet, and returns its place in the model.
    pub(crate) fn add_vm(&self, kind: Kind) -> usize {
        let mut azure = self.azure();
        let vms = &mut self.vnet.lock().unwrap().vms;
        let name = format!("node-{}", vms.len() + 1);
        azure.enrol(&name, kind, vms.len());
        vms.push(Vm { name, kind, nics: Vec::new() });
        vms.len() - 1
    }

    /// The only way to change a NIC. An edit that adds a NIC also plugs it into the fabric.
    pub(crate) fn change<T>(&self, edit: impl FnOnce(&mut Vnet, &Fabric) -> T) -> T {
        let mut vnet = self.vnet.lock().unwrap();
        let before = vnet.clone();
        let outcome = edit(&mut vnet, &self.fabric);
        vnet.record_changes_since(&before);
        self.fabric.follow(&before, &vnet);
        self.lag.lock().unwrap().remember(before);
        outcome
    }
}
