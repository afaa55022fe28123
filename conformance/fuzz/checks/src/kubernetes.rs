//! A Node, a Pod or a Lease, as the agent, the controller and `azcnictl nodes` read it.

use std::time::{Duration, Instant};

use azcni_controller::parsers::record::{Observation, held, holder};
use azcni_ctl::parsers::published::{Published, describe};
use azcni_k8s::{Node, Pod, PoolReport};
use k8s_openapi::{api::coordination::v1::LeaseSpec, jiff::Timestamp};
use serde::Deserialize;
use serde_json::Value;

pub fn check(input: &[u8]) {
    let Ok(object) = serde_json::from_slice::<Value>(input) else { return };
    // These must not panic.
    let _ = Node::deserialize(&object).map(|node| (node.max_pods(), node.our_annotations()));
    Published::read(&object).next_try().map(describe);
    if let Ok(pod) = Pod::deserialize(&object) {
        assert!(pod.uses_an_address() || !pod.wants_address());
    }
    // In a Node this is a string, where few changes would leave it valid.
    if let Ok(report) = PoolReport::deserialize(&object) {
        report.next_try.as_ref().map(describe);
        let written = serde_json::to_string(&report).expect("the annotation can be written");
        let read = serde_json::from_str::<PoolReport>(&written).expect("we can read what we wrote");
        assert_eq!(read.size, report.size);
    }
    if let Some(Ok(lease)) = object.get("spec").map(LeaseSpec::deserialize) {
        has_one_holder(lease);
    }
}

/// Whatever the Lease held before, a rival must wait for the replica that takes it.
fn has_one_holder(before: LeaseSpec) {
    let (mut rival, now) = (Observation::default(), Instant::now());
    rival.is_free(Some(&before), "rival", now);
    let taken = held(Some(before), "leader", Timestamp::UNIX_EPOCH);
    assert_eq!(holder(&taken), Some("leader"));
    serde_json::to_vec(&taken).expect("the Lease can be written");
    let free =
        [0, 14, 15].map(|it| rival.is_free(Some(&taken), "rival", now + Duration::from_secs(it)));
    assert_eq!(free, [false, false, true]);
}
