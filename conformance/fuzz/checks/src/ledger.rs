//! The ledger's file, and what a call goes on to do with it.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use azcni_ipam::{BootTime, Pool, Scope};
use azcni_ledger::{AgentStatus, Attachment, AttachmentId, Ledger};
use serde_json::Value;

const NOW: BootTime = BootTime(60_000_000);

pub fn check(input: &[u8]) {
    let Ok(mut ledger) = Ledger::from_json(input.into()) else { return };
    // Most records are only skimmed, which must show what decoding them does.
    assert_eq!(ledger, serde_json::from_slice(input).expect("serde reads it too"));
    survives_a_rewrite(&mut ledger);
    let attachments = ledger.attachments();
    assert!(attachments.ips().eq(attachments.iter().flat_map(Attachment::ips)));
    // These must not panic, whatever times and counts the file holds.
    if let Some(need) = ledger.pool.refresh_reason(Pool::WIRESERVER, Duration::from_secs(10), NOW) {
        ledger.pool.may_refresh(need, NOW);
    }
    ledger.agent.as_ref().and_then(AgentStatus::advice);
    ledger.refusals.note("default/refused", NOW);
    assert!(ledger.refusals.waiting(NOW) > 0);

    assert!(ledger.leases().is_subset(&ledger.usage(BTreeSet::new()).by_pods));
    leases_an_address_once(&mut ledger);
    survives_a_rewrite(&mut ledger);
    for attachment in ledger.attachments().clone().iter() {
        ledger.end(attachment, NOW);
    }
    assert!(ledger.attachments().is_empty());
}

fn survives_a_rewrite(ledger: &mut Ledger) {
    let mut written = Vec::new();
    ledger.write_json(&mut written).unwrap();
    let read = Ledger::from_json(written.clone()).expect("we can read what we wrote");
    // No release writes fractions, and serde_json may read one back a last digit off.
    assert!(read == *ledger || has_fraction(&serde_json::from_slice(&written).unwrap()));
}

fn has_fraction(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_fraction),
        Value::Object(fields) => fields.values().any(has_fraction),
        other => other.is_f64(),
    }
}

fn leases_an_address_once(ledger: &mut Ledger) {
    let free = |ledger: &Ledger| {
        let scope = Scope { spills: true, ..Scope::default() };
        let candidates = ledger.pool.candidates(scope, &ledger.usage(BTreeSet::new()));
        candidates.into_iter().flatten().map(|candidate| candidate.address).collect::<Vec<_>>()
    };
    let Some(&address) = free(ledger).first() else { return };
    assert!(!ledger.excluded.prefixes().any(|prefix| prefix.contains(address)));
    let [first, second] = ["first", "second"].map(|container| Attachment {
        addresses: vec![IpAddr::V4(address).into()],
        ..Attachment::new(AttachmentId::new("fuzz", container, "eth0"), None, NOW)
    });
    ledger.record(first, NOW).expect("the address was free");
    assert!(!free(ledger).contains(&address));
    assert!(ledger.record(second, NOW).is_err());
}
