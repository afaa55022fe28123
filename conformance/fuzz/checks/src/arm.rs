//! An answer of Resource Manager: a NIC, a page of VMs, or a refusal.

use std::{sync::Arc, time::Instant};

use azcni_azure::{
    VmResource,
    parsers::{Attempt, Credential, Document, Resource, Response, apply, parse_vm_page},
    remainder,
};
use azcni_scaler::{Edit, EditEntry};
use serde_json::Value;

pub fn check(input: &[u8]) {
    let page = parse_vm_page(input);
    assert_eq!(parse_vm_page(page.to_string().as_bytes()), page);
    let Ok(body) = serde_json::from_slice::<Value>(input) else { return };
    advises_a_safe_command(&body);
    a_claim_changes_nothing_else(body);
}

fn resource() -> Resource {
    Resource::Nic("/subscriptions/s/resourceGroups/g/providers/p/networkInterfaces/nic".into())
}

/// A user will paste that command, and its words come from Azure's prose.
fn advises_a_safe_command(body: &Value) {
    let attempt =
        Attempt { credential: &Credential::Managed(None), resource: &resource(), write: true };
    let answer = Response { status: 403.try_into().unwrap(), body: body.clone(), ..<_>::default() };
    for grant in [attempt.refused(&answer), attempt.failed("Failed", &answer)].map(|it| it.grant) {
        let Some(grant) = grant else { continue };
        for word in [grant.object_id, grant.extra_action, Some(grant.scope)].into_iter().flatten() {
            let is_plain = word.chars().all(|it| it.is_alphanumeric() || "/-_.()".contains(it));
            assert!(is_plain && !word.starts_with('-'), "{word:?}");
        }
    }
}

pub fn read(body: Value) -> Option<VmResource> {
    let read_at = Instant::now().into();
    let document = Document { resource: resource(), etag: None, body, values: 0, read_at };
    VmResource::of_nics(vec![Arc::new(document)]).ok()
}

fn a_claim_changes_nothing_else(body: Value) -> Option<()> {
    let before = read(body)?.nics.pop()?;
    before.required_actions();
    let add = vec![EditEntry { name: "azcni-new".into(), address: None }];
    let edit = remainder(&Edit { nic: before.nic.mac, add, remove: Vec::new() }, &before.nic)?;
    let written = apply(&edit, &before).expect("a NIC that was read can be written");
    let after = read(written).expect("we can read what we wrote").nics.pop()?.nic;
    assert!(after.configurations.starts_with(&before.nic.configurations));
    assert_eq!(after.configurations.len(), before.nic.configurations.len() + edit.add.len());
    Some(())
}
