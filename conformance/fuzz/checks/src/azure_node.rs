//! An `AzureNode`. Root on a node can write any `spec`, and the controller must withstand it.

use azcni_controller::parsers::{Object, clean, rules};
use azcni_k8s::{
    MAX_MESSAGE,
    azure_node::{self, AzureNode, Report, Status},
};
use azcni_scaler::{Edit, Fault, Vm, is_ours};

const MAX_ADDRESSES: usize = 4;

pub fn check(input: &[u8]) {
    if let Ok(of_agent) = serde_json::from_slice::<AzureNode>(input) {
        let Status { answer, vm, .. } = crate::survives_a_rewrite(of_agent).status;
        for fault in answer.into_iter().flat_map(|it| [it.edit_fault, it.read_fault]).flatten() {
            let fault = Fault::from(fault);
            assert_eq!(Fault::from(azure_node::Fault::from(fault.clone())), fault);
        }
        if let Some(Ok(vm)) = vm.as_ref().map(Vm::try_from) {
            assert_eq!(Vm::try_from(&azure_node::Vm::new(&vm, |_| String::new())), Ok(vm));
        }
    }
    let Ok(object) = serde_json::from_slice::<Object>(input) else { return };
    object.report.iter().for_each(is_fit_for_the_node);
    if let Some(Ok(edit)) = object.request.and_then(|it| it.edit).as_ref().map(rules::parse) {
        does_no_harm(&edit, &object.status);
    }
}

fn is_fit_for_the_node(report: &Report) {
    let status = clean::status(report);
    let message = status.health.map(|health| health.unwrap_or_else(|obstacle| obstacle.message));
    for text in clean::warnings(report).into_values().chain(message) {
        crate::is_a_short_line(&text, MAX_MESSAGE);
    }
    assert!(status.pool.subnets.iter().all(|subnet| subnet.count.is_none()));
    let written = serde_json::to_string(&status.pool).expect("the annotation can be written");
    assert!(written.len() < 256 << 10, "a Node's annotations may not take that much");
}

fn does_no_harm(edit: &Edit, status: &Status) {
    let Some(Ok(vm)) = status.vm.as_ref().map(Vm::try_from) else { return };
    let permitted = rules::Permitted { max_addresses: MAX_ADDRESSES, lost: &status.lost };
    let Ok(Some(edit)) = rules::judge(edit, &vm, permitted) else { return };
    let nic = vm.nics.iter().find(|nic| nic.mac == edit.nic).expect("the NIC is the node's");
    assert!(edit.add.iter().chain(&edit.remove).all(|entry| is_ours(&entry.name)));
    for primary in nic.configurations.iter().filter(|it| it.primary) {
        assert!(!edit.remove.iter().any(|it| it.name.eq_ignore_ascii_case(&primary.name)));
    }
    for address in edit.add.iter().filter_map(|entry| entry.address) {
        assert!(status.lost.values().flatten().any(|lost| *lost == address), "{address}");
    }
    assert!(edit.add.len() <= MAX_ADDRESSES);
}
