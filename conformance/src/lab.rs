//! The lab as a whole: the model, and the fabric kept in step with it.

use std::sync::{Arc, Mutex};

use crate::Node;
use crate::fabric::Fabric;
use crate::model::{Vm, Vnet};

/// A virtual network, empty at first. Only [`sealed`](crate::sealed) and
/// [`sealed_main`](crate::sealed_main) make one, so none exists outside a seal.
pub struct Lab {
    cloud: Arc<Cloud>,
}

impl Lab {
    pub(crate) fn new() -> Self {
        let cloud = Cloud { vnet: Mutex::default(), fabric: Fabric::new() };
        Self { cloud: Arc::new(cloud) }
    }

    /// Boots a VM whose one NIC has this many secondary addresses.
    pub fn node(&self, secondaries: usize) -> Node {
        Node::boot(self.cloud.clone(), secondaries)
    }

    /// The model as it is now.
    pub fn vnet(&self) -> Vnet {
        self.cloud.vnet()
    }

    /// Edits the model. The fabric and every wireserver have followed when this returns.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Vnet) -> T) -> T {
        self.cloud.change(|vnet, _| edit(vnet))
    }
}

/// Azure's side of the lab, shared by every node and emulated service.
pub(crate) struct Cloud {
    vnet: Mutex<Vnet>,
    fabric: Fabric,
}

impl Cloud {
    pub(crate) fn vnet(&self) -> Vnet {
        self.vnet.lock().unwrap().clone()
    }

    /// Adds a VM that has no NIC yet, and returns its place in the model.
    pub(crate) fn add_vm(&self) -> usize {
        let vms = &mut self.vnet.lock().unwrap().vms;
        vms.push(Vm { name: format!("node-{}", vms.len() + 1), nics: Vec::new() });
        vms.len() - 1
    }

    /// The only way to change a NIC. An edit that adds a NIC also plugs it into the fabric.
    pub(crate) fn change<T>(&self, edit: impl FnOnce(&mut Vnet, &Fabric) -> T) -> T {
        let mut vnet = self.vnet.lock().unwrap();
        let before = vnet.clone();
        let outcome = edit(&mut vnet, &self.fabric);
        self.fabric.follow(&before, &vnet);
        outcome
    }
}
