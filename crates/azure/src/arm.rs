//! The client as its callers see it. Every fault that leaves here has been cleared of secrets.

use std::sync::{Mutex, OnceLock};

use azcni_io::lock;
use azcni_scaler::{Fault, FaultKind, OUR_PREFIX, Request, Response, VmNic, Write};
use serde_json::Value;

use crate::{
    client::{Client, Observer, Serves},
    edit,
    error::SetupError,
    flags::Flags,
    read::{VmHandle, read},
    resource::{Resource, text},
    rights::{Permissions, grant},
    vm::VmResource,
    write::write,
};

/// A subscription has at most 4,000 role assignments, and a virtual network 3,000 subnets.
const MAX_ENTRIES: usize = 4096;

/// Of a subnet's usable addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubnetUsage {
    pub size: usize,
    pub free: usize,
}

pub struct Arm {
    pub(crate) client: Client,
    own_vm: OnceLock<VmHandle>,
    /// What the scaler last saw. A write is made from exactly that, with its ETag.
    last_read: Mutex<Option<VmResource>>,
}

impl Arm {
    /// Checks the settings and the credential, without the network.
    pub fn new(flags: &Flags, imds_url: &str, observer: Observer) -> Result<Self, SetupError> {
        Client::new(flags, imds_url, Serves::OwnVm, observer).map(Self::of)
    }

    pub(crate) fn of(client: Client) -> Self {
        Self { client, own_vm: OnceLock::new(), last_read: Mutex::default() }
    }

    /// The same, with the identity that IMDS gives to whoever names none.
    pub fn as_vm(&self) -> Self {
        Self::of(self.client.as_vm())
    }

    /// Whether its tokens come from IMDS, which gives them to whoever on the VM asks.
    pub fn uses_managed_identity(&self) -> bool {
        self.client.credential().is_managed()
    }

    /// Names the identity, with no secret.
    pub fn identity(&self) -> String {
        self.client.credential().to_string()
    }

    /// Carries out a request of the scaler's driver.
    pub async fn execute(&self, request: Request) -> Response {
        match request {
            Request::Read { relist } => Response::Read(
                self.read(relist).await.map(|read| lock(&self.last_read).insert(read).vm()),
            ),
            Request::Write(write) => Response::Write(self.write(write).await),
        }
    }

    /// `relist` first asks again which NICs the VM has.
    pub async fn read(&self, relist: bool) -> Result<VmResource, Fault> {
        let read = async { read(&self.client, self.own_vm().await?, relist).await };
        read.await.map_err(|fault| self.client.sanitize(fault))
    }

    async fn own_vm(&self) -> Result<&VmHandle, Fault> {
        let id = &self.client.endpoints().await?.vm_id;
        Ok(self.own_vm.get_or_init(|| VmHandle::own(id)))
    }

    async fn write(&self, Write { nic: mac, change }: Write) -> Result<(), Fault> {
        let read = lock(&self.last_read).take();
        let nic = read.and_then(|vm| vm.nics.into_iter().find(|it| it.nic.mac == mac));
        let nic = nic.ok_or_else(|| {
            Fault::new(FaultKind::Conflict, format!("NIC {mac} must be read again first"))
        })?;
        let edit = edit::spell_out(&change, &nic.nic, OUR_PREFIX);
        let write = async { write(&self.client, self.own_vm().await?, &nic, &edit).await };
        write.await.map_err(|fault| self.client.sanitize(fault))
    }
}

/// Questions that no claim or release depends on.
impl Arm {
    /// Each NIC with its subnet's id, from the scaler's last read. A write leaves none.
    pub fn subnet_ids(&self) -> Vec<(VmNic, String)> {
        let read = lock(&self.last_read);
        let nics = read.iter().flat_map(|vm| &vm.nics);
        nics.map(|it| (it.nic.clone(), it.subnet_id.clone())).collect()
    }

    /// Gets a token, and returns the identity's object id if the token shows it.
    pub async fn sign_in(&self) -> Result<Option<String>, Fault> {
        let token = self.client.token().await.map_err(|fault| self.client.sanitize(fault))?;
        Ok(token.claim("oid"))
    }

    pub fn grant_command(&self, object_id: Option<&str>, scope: &str) -> String {
        grant(self.client.credential(), object_id, scope).command()
    }

    pub async fn permissions(&self, scope: &str) -> Result<Permissions, Fault> {
        let roles = self.client.list(&Resource::Permissions(scope.into()), MAX_ENTRIES).await;
        roles.map(Permissions).map_err(|fault| self.client.sanitize(fault))
    }

    pub async fn subnet_usage(&self, subnet_id: &str) -> Result<SubnetUsage, Fault> {
        let network = subnet_id.rsplitn(3, '/').last().unwrap_or_default();
        let resource = Resource::Usages(network.into());
        let is_ours = |id: &str| id.eq_ignore_ascii_case(subnet_id);
        let usage = self.client.list(&resource, MAX_ENTRIES).await.and_then(|entries| {
            let entry = entries.iter().find(|entry| text(entry, "/id").is_some_and(is_ours));
            let usage = entry.and_then(SubnetUsage::read);
            usage.ok_or_else(|| resource.malformed("it has no figures for the subnet"))
        });
        usage.map_err(|fault| self.client.sanitize(fault))
    }
}

impl SubnetUsage {
    /// The figures are doubles, and -1 where Azure does not count.
    fn read(entry: &Value) -> Option<Self> {
        let count = |key| Some(entry.get(key)?.as_f64().filter(|&count| count >= 0.0)? as usize);
        let size = count("limit")?;
        Some(Self { size, free: size.saturating_sub(count("currentValue")?) })
    }
}
