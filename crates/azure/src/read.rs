//! Reads the VM's NICs. A standalone or Flexible VM has NICs that are resources of their own. Those
//! of a Uniform scale set's instance are part of the instance.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use azcni_io::lock;
use azcni_scaler::{Fault, FaultKind};

use crate::{
    client::{Client, add_values},
    imds, inventory,
    resource::{Document, Resource, text},
    vm::{self, VmResource},
    vm_id::VmId,
};

const TIMEOUT: Duration = Duration::from_secs(90);

/// All that is kept of a VM between reads.
pub struct VmHandle {
    id: String,
    /// Set where another party has named the VM. Every read then checks that it is this Node's.
    node: Option<String>,
    /// The ids of a standalone or Flexible VM's NICs. They change only while the VM is stopped.
    nic_ids: Mutex<Option<Vec<String>>>,
}

impl VmHandle {
    pub(crate) fn own(id: &str) -> Self {
        Self { id: id.into(), node: None, nic_ids: Mutex::default() }
    }

    /// A read of it is refused unless the VM's computer name is the Node's name.
    pub fn of_node(id: &VmId, node: &str) -> Self {
        Self { id: id.to_string(), node: Some(node.into()), nic_ids: Mutex::default() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Reads the VM itself, and notes its NICs.
    pub(crate) async fn get(&self, client: &Client) -> Result<Document, Fault> {
        let is_uniform = imds::is_uniform(&self.id);
        let kind = if is_uniform { Resource::Instance } else { Resource::Vm };
        let document = client.get(kind(self.id.clone())).await?;
        self.check_name(&document).inspect_err(|_| *lock(&self.nic_ids) = None)?;
        if !is_uniform {
            *lock(&self.nic_ids) = Some(vm::nic_ids(&document)?);
        }
        Ok(document)
    }

    fn check_name(&self, vm: &Document) -> Result<(), Fault> {
        let Some(node) = &self.node else { return Ok(()) };
        let name = inventory::computer_name(&vm.body)
            .ok_or_else(|| vm.resource.malformed("it has no name"))?;
        if name.eq_ignore_ascii_case(node) {
            return Ok(());
        }
        let message = format!(
            "{} has the computer name {name}, so it is not the VM of Node {node}; check the \
             Node's providerID, and register each node under its VM's computer name",
            vm.resource
        );
        Err(Fault::new(FaultKind::Refused, message))
    }

    /// A NIC that we remember may since have been moved to another VM, which is not the Node's.
    fn check_attached(&self, nic: &Document) -> Result<(), Fault> {
        let owner = text(&nic.body, "/properties/virtualMachine/id");
        if self.node.is_none() || owner.map(str::to_lowercase) == Some(self.id.to_lowercase()) {
            return Ok(());
        }
        *lock(&self.nic_ids) = None;
        Err(Fault::unavailable(format!("{} is no longer attached to this VM", nic.resource)))
    }
}

pub async fn read(client: &Client, vm: &VmHandle, relist: bool) -> Result<VmResource, Fault> {
    read_rest(client, vm, relist, None).await
}

/// `known` is a NIC that has just been read.
pub async fn read_rest(
    client: &Client,
    vm: &VmHandle,
    relist: bool,
    known: Option<Arc<Document>>,
) -> Result<VmResource, Fault> {
    let late = || Fault::unavailable(format!("reading the VM took more than {TIMEOUT:?}"));
    client.admission.timeout(TIMEOUT, read_vm(client, vm, relist, known)).await.ok_or_else(late)?
}

async fn read_vm(
    client: &Client,
    vm: &VmHandle,
    relist: bool,
    mut known: Option<Arc<Document>>,
) -> Result<VmResource, Fault> {
    if imds::is_uniform(&vm.id) {
        let instance = vm.get(client).await?;
        let nics = client.list(&Resource::InstanceNics(vm.id.clone()), vm::MAX_NICS).await?;
        return VmResource::of_instance(instance, &nics);
    }
    let remembered = lock(&vm.nic_ids).clone().filter(|_| !relist);
    let ids = match &remembered {
        Some(ids) => ids.clone(),
        None => vm::nic_ids(&vm.get(client).await?)?,
    };
    let (mut nics, mut values) = (Vec::new(), 0);
    for id in ids {
        let mut nic = match known.take_if(|nic| nic.resource.path() == id) {
            Some(nic) => Ok(nic),
            None => client.get(Resource::Nic(id)).await.map(Arc::new),
        };
        if let Err(Fault { status: Some(404), kind, .. }) = &mut nic {
            *lock(&vm.nic_ids) = None;
            if remembered.is_some() {
                // The next read may well find its successor.
                *kind = FaultKind::Unavailable;
            }
        }
        let nic = nic?;
        vm.check_attached(&nic)?;
        add_values(&mut values, nic.values, &nic.resource)?;
        nics.push(nic);
    }
    VmResource::of_nics(nics).inspect_err(|_| *lock(&vm.nic_ids) = None)
}
