//! Finds a Node's VM: from its `providerID`, or else by its name in `--resource-groups`.
//!
//! Whatever is found is only a candidate. Each read of the VM checks that its computer name is the
//! Node's name, which also keeps two Nodes from having one VM.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use azcni_azure::{Arm, ResourceGroup, VmHandle, VmId};
use azcni_io::lock;
use azcni_scaler::{Fault, FaultKind};
use itertools::Itertools;
use tokio::time::{Instant, sleep_until};

/// Between listings, however many Nodes are not found. Compute allows far fewer lists than reads.
const LISTING_INTERVAL: Duration = Duration::from_secs(5);

pub struct Finder {
    given: Vec<ResourceGroup>,
    /// The same, each with its subscription.
    located: tokio::sync::OnceCell<Vec<ResourceGroup>>,
    /// What the last listing showed, by computer name in lower case.
    listed: Mutex<HashMap<String, Vec<VmId>>>,
    /// When that listing began, and why it may lack some VMs.
    listing: tokio::sync::Mutex<Option<(Instant, Option<Fault>)>>,
}

impl Finder {
    pub fn new(given: Vec<ResourceGroup>) -> Self {
        let (located, listed, listing) = Default::default();
        Self { given, located, listed, listing }
    }

    /// `arm` makes the node's own calls, and `lister` those that serve all nodes.
    pub async fn find(
        &self,
        arm: &Arm,
        lister: &Arm,
        node: &str,
        provider_id: &str,
    ) -> Result<VmHandle, Fault> {
        let groups = self.located.get_or_try_init(|| arm.locate(&self.given)).await?;
        if !provider_id.is_empty() || groups.is_empty() {
            return named_by(provider_id, groups).map(|id| VmHandle::of_node(&id, node));
        }
        // A VM outside a scale set is usually named as its computer, and then no list is needed.
        let namesakes = groups.iter().filter_map(|group| group.vm(node)).collect();
        for guesses in [self.listed_as(node), namesakes] {
            match verify(arm, node, guesses).await {
                Ok(Some(vm)) => return Ok(vm),
                Err(fault) if fault.kind != FaultKind::MissingRight => return Err(fault),
                _ => {}
            }
        }
        let incomplete = self.list(lister, groups).await;
        verify(arm, node, self.listed_as(node)).await?.ok_or_else(|| {
            incomplete.unwrap_or_else(|| {
                refused(format!(
                    "the Node has no providerID, and no VM in {} has the computer name {node}; \
                     add its group to the controller's --resource-groups",
                    names(groups)
                ))
            })
        })
    }

    fn listed_as(&self, node: &str) -> Vec<VmId> {
        lock(&self.listed).get(&node.to_lowercase()).cloned().unwrap_or_default()
    }

    /// All who ask before a listing begins share it. Returns why it is incomplete, if it is.
    async fn list(&self, arm: &Arm, groups: &[ResourceGroup]) -> Option<Fault> {
        let asked = Instant::now();
        let mut last = self.listing.lock().await;
        match last.clone() {
            Some((began, fault)) if began > asked => return fault,
            Some((began, _)) => sleep_until(began + LISTING_INTERVAL).await,
            None => {}
        }
        let (began, mut all, mut first_fault) = (Instant::now(), Vec::new(), None);
        for group in groups {
            let (vms, fault) = arm.list_vms(group).await;
            all.extend(vms.into_iter().map(|(name, id)| (name.to_lowercase(), id)));
            first_fault = first_fault.or(fault);
        }
        *lock(&self.listed) = all.into_iter().into_group_map();
        last.insert((began, first_fault)).1.clone()
    }
}

/// With no groups, any VM may be named.
fn named_by(provider_id: &str, groups: &[ResourceGroup]) -> Result<VmId, Fault> {
    let Some(id) = VmId::from_provider_id(provider_id) else {
        return Err(refused(match provider_id {
            "" => "the Node has no providerID; run Azure's cloud provider, or give the controller \
                   --resource-groups so that it finds the VM by the Node's name"
                .into(),
            other => format!(
                "the Node's providerID {:?} is not azure:// and the id of a VM; correct kubelet's \
                 --provider-id, and register the Node again",
                other.chars().take(200).collect::<String>()
            ),
        }));
    };
    if groups.is_empty() || groups.iter().any(|group| group.contains(&id)) {
        return Ok(id);
    }
    Err(refused(format!(
        "the Node's providerID names {id}, which is outside the controller's --resource-groups ({})",
        names(groups)
    )))
}

/// The one candidate that exists and has the Node's name as its computer name.
async fn verify(arm: &Arm, node: &str, candidates: Vec<VmId>) -> Result<Option<VmHandle>, Fault> {
    let mut found: Option<VmHandle> = None;
    for (at, id) in candidates.iter().enumerate() {
        // A group may have been given twice.
        if candidates.iter().take(at).contains(id) {
            continue;
        }
        let vm = VmHandle::of_node(id, node);
        match (arm.verify_vm(&vm).await, &found) {
            (Ok(()), None) => found = Some(vm),
            (Ok(()), Some(first)) => {
                return Err(refused(format!(
                    "both {} and {id} have the computer name {node}; give the Node a providerID, \
                     or narrow the controller's --resource-groups",
                    first.id()
                )));
            }
            (Err(fault), _) if fault.kind == FaultKind::Refused => {}
            (Err(fault), _) => return Err(fault),
        }
    }
    Ok(found)
}

fn names(groups: &[ResourceGroup]) -> String {
    groups.iter().map(ResourceGroup::name).join(", ")
}

fn refused(message: String) -> Fault {
    Fault::new(FaultKind::Refused, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VM: &str = "azure:///subscriptions/s/resourceGroups/nodes\
                      /providers/Microsoft.Compute/virtualMachines/a";

    fn judge(provider_id: &str, groups: &[&str]) -> Result<VmId, String> {
        let groups: Vec<_> = groups.iter().map(|group| group.parse().unwrap()).collect();
        named_by(provider_id, &groups).map_err(|fault| fault.message)
    }

    #[test]
    fn a_provider_id_must_lie_in_one_of_the_groups_if_any_are_given() {
        assert!(judge(VM, &[]).is_ok() && judge(VM, &["s/other", "S/Nodes"]).is_ok());
        for group in ["s/other", "other/nodes"] {
            assert!(judge(VM, &[group]).unwrap_err().contains("outside"), "{group}");
        }
    }

    #[test]
    fn a_missing_or_false_provider_id_is_refused_with_a_remedy_on_one_short_line() {
        assert!(judge("", &[]).unwrap_err().contains("--resource-groups"));
        let message = judge(&format!("{VM}\n{}", "/..".repeat(9999)), &[]).unwrap_err();
        assert!(message.contains("--provider-id") && message.len() < 400, "{message}");
        assert!(!message.contains('\n'));
    }
}
