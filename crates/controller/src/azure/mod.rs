//! The side of the controller that calls Azure. It knows nothing of the API server.
//!
//! `node_vm.rs` carries out one node's requests, with the VM that `finder.rs` finds and within the
//! limits of `rules.rs`. Every call first waits for a ticket from `dispatcher.rs`.
//!
//! # The calls for one request
//!
//! A large cluster runs out of reads first, so few are made. `hack/fleet` models these sequences.
//!
//! | Request | Standalone or Flexible VM | Uniform instance |
//! |---|---|---|
//! | A read | The VM, the first time and with `relist`. Then each NIC. | The instance, then its NICs |
//! | An edit | The PUT's ticket. A read, unless the last is under 5 s old. The PUT. | The same |
//! | Its end | Polls of the NIC, the last of which is its read for the answer | Polls of the operation, then a read |
//!
//! If a NIC settles without the edit, the operation is asked why, and a read follows.

mod dispatcher;
mod finder;
mod node_vm;
pub mod rules;

use std::sync::{Arc, Mutex};

use azcni_azure::{Arm, Flags};
pub use azcni_azure::{Call, ResourceGroup, SetupError, SubnetUsage};
use azcni_io::lock;
use azcni_scaler::{Fault, Priority, Right};

use self::{
    dispatcher::{Caller, Dispatcher},
    finder::Finder,
};
pub use self::{node_vm::NodeVm, rules::Permitted};

type Observer = Arc<dyn Fn(Call) + Send + Sync>;

/// It is cheap to clone. Any future of this module may be dropped at any time.
#[derive(Clone)]
pub struct Azure(Arc<Shared>);

struct Shared {
    /// With the digest of `azure.json` when that was last looked at.
    arm: Mutex<(Arm, u64)>,
    flags: Flags,
    imds_url: String,
    observer: Observer,
    dispatcher: Arc<Dispatcher>,
    finder: Finder,
}

impl Azure {
    /// Checks the settings and the credential, without the network. Call it inside the runtime.
    pub fn new(
        flags: &Flags,
        imds_url: &str,
        resource_groups: Vec<ResourceGroup>,
        observer: Observer,
    ) -> Result<Self, SetupError> {
        // The digest comes first, so that a change while the file is being read is not missed.
        let digest = flags.azure_json_digest();
        Ok(Self(Arc::new(Shared {
            arm: Mutex::new((connect(flags, imds_url, observer.clone())?, digest)),
            flags: flags.clone(),
            imds_url: imds_url.into(),
            observer,
            dispatcher: Dispatcher::start(),
            finder: Finder::new(resource_groups),
        })))
    }

    /// Names the identity, with no secret.
    pub fn identity(&self) -> String {
        lock(&self.0.arm).0.identity()
    }

    /// Takes up a changed `azure.json`, and says whether it did. A file that is missing, empty or
    /// unusable changes nothing, or a slip in replacing it would switch to the VM's own identity.
    pub fn reload(&self) -> bool {
        let Shared { arm, flags, imds_url, observer, .. } = &*self.0;
        let digest = flags.azure_json_digest();
        if std::mem::replace(&mut lock(arm).1, digest) == digest {
            return false;
        }
        let path = flags.azure_json_path();
        let flags = Flags { azure_json: Some(path.into()), ..flags.clone() };
        match connect(&flags, imds_url, observer.clone()) {
            Ok(new) => {
                tracing::info!("{} has changed; now using {}", path.display(), new.identity());
                lock(arm).0 = new;
                true
            }
            Err(error) => {
                tracing::warn!("going on with the settings from before: {error}");
                false
            }
        }
    }

    /// Makes no call: the first read or edit finds the VM. Keep the value for as long as the Node's
    /// UID and `providerID` stay the same. An empty `provider_id` means none.
    pub fn node_vm(&self, node_name: &str, provider_id: &str) -> NodeVm {
        NodeVm::new(self.clone(), node_name, provider_id)
    }

    /// Whether ARM's list of the identity's permissions has it.
    pub async fn has_right(&self, right: &Right) -> Result<bool, Fault> {
        // Pods may be waiting for the answer, and there is only one such call for all nodes.
        let arm = self.for_itself("rights", Priority::Empty);
        Ok(arm.permissions(&right.scope).await?.allow(&right.action))
    }

    pub async fn subnet_usage(&self, subnet_id: &str) -> Result<SubnetUsage, Fault> {
        self.for_itself("subnets", Priority::TopUp).subnet_usage(subnet_id).await
    }

    /// How many calls wait for a ticket.
    pub fn queue_length(&self) -> usize {
        Priority::ALL.into_iter().map(|priority| self.0.dispatcher.depth(priority)).sum()
    }

    /// Each purpose has a share of the queue, as a node has. No Node's name has a slash.
    fn for_itself(&self, purpose: &str, priority: Priority) -> Arm {
        self.for_caller(Caller::new(&self.0.dispatcher, format!("/{purpose}"), priority))
    }

    fn for_caller(&self, caller: Arc<Caller>) -> Arm {
        lock(&self.0.arm).0.through(caller)
    }
}

fn connect(flags: &Flags, imds_url: &str, observer: Observer) -> Result<Arm, SetupError> {
    Arm::for_other_vms(flags, imds_url, Box::new(move |call| observer(call)))
}
