//! An instance of a Uniform scale set: its model on the first line, and a NIC on each of the others.

use std::time::Instant;

use azcni_azure::{
    NicResource, VmResource,
    parsers::{Document, Resource, apply},
};
use azcni_scaler::{Edit, EditEntry, State};
use serde_json::{Value, json};

const ID: &str =
    "/subscriptions/s/resourceGroups/g/providers/p/virtualMachineScaleSets/a/virtualMachines/0";
const NICS: &str = "/properties/networkProfileConfiguration/networkInterfaceConfigurations";
const ENTRIES: &str = "/properties/ipConfigurations";

pub fn check(input: &[u8]) {
    let Some((instance, vm)) = read(input) else { return };
    assert!(vm.vm().uniform);
    for nic in &vm.nics {
        let mut models = list(&instance, NICS).iter();
        let model = models.find(|it| is_named(it, &nic.name)).expect("each NIC has a model");
        // An address that the model lacks is on its way out, so no pod may get it.
        for known in &nic.nic.configurations {
            let is_in_model = list(model, ENTRIES).iter().any(|it| is_named(it, &known.name));
            assert!(is_in_model || known.primary || known.state != State::Succeeded);
        }
        nic.required_actions();
        a_claim_changes_nothing_else(&instance, nic);
    }
}

pub fn read(input: &[u8]) -> Option<(Value, VmResource)> {
    let mut lines = crate::json_lines(input);
    let (instance, nics) = (lines.next()?, Vec::from_iter(lines));
    let (resource, read_at) = (Resource::Instance(ID.into()), Instant::now().into());
    let document = Document { resource, etag: None, body: instance.clone(), values: 0, read_at };
    Some((instance, VmResource::of_instance(document, &nics).ok()?))
}

fn a_claim_changes_nothing_else(instance: &Value, nic: &NicResource) {
    let add = vec![EditEntry { name: "azcni-new".into(), address: None }];
    // A model with no primary IP configuration is refused.
    let Ok(written) = apply(&Edit { nic: nic.nic.mac, add, remove: Vec::new() }, nic) else {
        return;
    };
    // The first may hold a secret, and the others would take more rights.
    for key in ["userData", "osProfile", "storageProfile"] {
        assert_eq!(written.pointer(&format!("/properties/{key}")), None);
    }
    assert_eq!(written.get("tags"), instance.get("tags"));

    let (before, after) = (list(instance, NICS), list(&written, NICS));
    assert_eq!(before.len(), after.len());
    let changed: Vec<_> = before.iter().zip(after).filter(|(old, new)| old != new).collect();
    assert_eq!(changed.len(), 1);
    for (old, new) in changed {
        assert!(is_named(new, &nic.name));
        let (added, kept) = list(new, ENTRIES).split_last().unwrap();
        assert_eq!(added.get("name"), Some(&json!("azcni-new")));
        match (list(old, ENTRIES), kept) {
            // A lone one is marked as the primary.
            ([lone], [marked]) => assert_eq!(lone.get("name"), marked.get("name")),
            (all, _) => assert_eq!(all, kept),
        }
    }
}

fn list<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn is_named(value: &Value, name: &str) -> bool {
    value.get("name").and_then(Value::as_str).is_some_and(|own| own.eq_ignore_ascii_case(name))
}
