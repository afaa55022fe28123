//! A short chaos run, and faults planted to show that its auditor sees them.

use std::fs::File;
use std::process;
use std::time::{Duration, Instant};

use azcni_chaos::{ChaosRun, Kind, Layout, Plan, STANDALONE, Usage, added_twice, growth, usage_of};
use azcni_emulator::{Behaviour, Op, Request};
use azcni_lab::{Host, LEDGER, sealed, within};
use serde_json::json;

/// With no agent, nothing undoes what a test plants.
const NODES: [Layout; 2] =
    [Layout { ptp: true, ..Layout::PLAIN }, Layout { mode: "bridge", ..Layout::PLAIN }];

/// Lets `plant` at two nodes, and expects a finding of this kind with each text that it returns.
fn finds(kind: Kind, plant: impl FnOnce(&ChaosRun) -> Vec<String>) {
    sealed(|lab| {
        let chaos = ChaosRun::boot(lab, &NODES, Plan::default());
        let expected = plant(&chaos);
        let report = chaos.finish();
        for text in expected {
            let found = report.findings.iter().any(|it| it.kind == kind && it.what.contains(&text));
            assert!(found, "no {kind:?} with `{text}`\n{report}");
        }
        assert!(!report.passed() && report.dump.contains("nft list ruleset"), "{report}");
    });
}

#[test]
fn a_short_chaos_run_finds_nothing() {
    sealed(|lab| {
        let plan = Plan { seed: 1, operations: 300, kills: 20, ..Plan::default() };
        let report = azcni_chaos::run(lab, &STANDALONE, plan);
        assert!(report.passed(), "{report}");
        let done =
            [report.faults.total(), report.doctor_runs.total(), report.probed, report.leased_again];
        assert!(!done.contains(&0), "{report}");
    });
}

#[test]
fn the_auditor_catches_an_add_that_returns_another_nodes_address() {
    finds(Kind::Duplicate, |chaos| {
        let (address, other) = (chaos.start(0, "first").address, chaos.node(1));
        let own = other.nic().secondaries[0];
        let lie =
            other.wireserver().document().replace(&format!("\"{own}\""), &format!("\"{address}\""));
        other.wireserver().set(Behaviour::Answering(200, lie.into()));
        assert_eq!(chaos.start(1, "second").address, address);
        vec![format!("{address} is on second")]
    });
}

#[test]
fn the_auditor_catches_a_duplicate_planted_in_the_kernel() {
    finds(Kind::Duplicate, |chaos| {
        let (address, second) = (chaos.start(0, "first").address, chaos.start(0, "second").pod);
        second.ip(&format!("address add {address}/32 dev eth0"));
        chaos.audit(Duration::ZERO);
        vec![format!("{address} is on second")]
    });
}

#[test]
fn the_auditor_catches_a_planted_leak_in_the_ledger_and_by_behaviour() {
    finds(Kind::Leak, |chaos| {
        chaos.start(0, "web");
        let node = chaos.node(0);
        let (address, mut ledger) = (node.nic().secondaries[5], node.ledger());
        // With neither a link nor a namespace, nothing can prove this lease dead.
        ledger["attachments"].as_array_mut().unwrap().push(json!({
            "network": "other", "container": "ghost", "ifname": "eth0", "since": 1,
            "addresses": [format!("{address}/22")],
        }));
        node.write(LEDGER, ledger.to_string());
        chaos.drain(Duration::ZERO);
        vec![format!("{address} is leased"), format!("{address} cannot be leased again")]
    });
}

#[test]
fn the_auditor_catches_unreachable_pods() {
    finds(Kind::Unreachable, |chaos| {
        let (unrouted, wiped) =
            (chaos.start(0, "unrouted").address, chaos.start(1, "wiped").address);
        chaos.node(0).ip(&format!("route delete {unrouted}"));
        // Only what the run's own second writer takes is excused.
        chaos.node(1).azure.other_writer().wipe(wiped);
        chaos.audit(Duration::ZERO);
        [unrouted, wiped].map(|address| format!("at {address} does not answer")).into()
    });
}

#[test]
fn the_auditor_catches_what_dead_pods_left() {
    finds(Kind::Leftover, |chaos| {
        chaos.start(0, "web");
        let node = chaos.node(0);
        let idle = node.nic().secondaries[5];
        node.ip(&format!(
            "link add azvstray type veth peer name stray-end
             route add {idle} dev eth0
             rule add from {idle} table 7
             neighbour add {idle} dev eth0 lladdr 02:00:00:00:00:01 nud permanent"
        ));
        chaos.audit(Duration::ZERO);
        ["link", "route", "rule", "neighbour"].map(|it| format!("no live pod has the {it}")).into()
    });
}

#[test]
fn the_auditor_catches_a_pod_that_was_cut_off_only_for_a_while() {
    for_a_while(
        "neighbour replace ADDRESS dev azcni-ADDRESS lladdr 02:00:00:00:00:00",
        "neighbour delete ADDRESS dev azcni-ADDRESS",
        0,
    );
}

#[test]
fn the_auditor_catches_a_bridged_pod_that_was_cut_off_only_for_a_while() {
    for_a_while("link set azcni-ADDRESS down", "link set azcni-ADDRESS up", 1);
}

/// The pod gets its network back, so no audit afterwards could tell.
fn for_a_while(cut: &str, mend: &str, at: usize) {
    finds(Kind::CutOff, |chaos| {
        let (address, node) = (chaos.start(at, "web").address.to_string(), chaos.node(at));
        chaos.probing(|| {
            node.ip(&cut.replace("ADDRESS", &address));
            within(60, "the silence was noticed", || !chaos.is_clean());
            node.ip(&mend.replace("ADDRESS", &address));
        });
        within(60, "the pod answered again", || node.pings(address.parse().unwrap()));
        vec![format!("at {address} stopped answering its node")]
    });
}

#[test]
fn the_auditor_catches_a_doctor_that_exits_0_beside_a_pod_with_no_network() {
    finds(Kind::Undiagnosed, |chaos| {
        let [unrouted, deaf] = ["unrouted", "deaf"].map(|name| chaos.start(0, name));
        let route = format!("{} dev {}", unrouted.address, unrouted.pod.host_link_name());
        chaos.node(0).ip(&format!("route delete {route}"));
        chaos.check_doctor(0, &unrouted);
        assert!(chaos.is_clean(), "doctor sees a missing route");
        unrouted.pod.del();

        // A pod's own firewall is beyond doctor's sight.
        let chain = "chain input { type filter hook input priority 0; policy drop; }";
        deaf.pod.feed("nft -f -", &format!("table inet own {{\n{chain}\n}}\n"));
        chaos.check_doctor(0, &deaf);
        vec![format!("at {} had no network", deaf.address)]
    });
}

#[test]
fn the_auditor_catches_harm_to_other_programs() {
    finds(Kind::Other, |chaos| {
        let node = chaos.node(0);
        node.ip("route delete 172.16.0.0\naddress flush dev kube-ipvs0\nrule delete priority 100");
        node.run("nft delete table ip proxy");
        chaos.audit(Duration::ZERO);
        let lost = ["routes", "addresses", "policy rules", "nftables rules"];
        lost.map(|what| format!("another program has lost {what}")).into()
    });
}

#[test]
fn the_auditor_catches_an_address_on_pods_of_both_plugins() {
    finds(Kind::Duplicate, |chaos| {
        let (address, ours) = (chaos.start(0, "ptp-web").address, chaos.start(0, "ours").pod);
        ours.ip(&format!("address add {address}/32 dev eth0"));
        chaos.audit(Duration::ZERO);
        vec![format!("{address} is on ours")]
    });
}

#[test]
fn the_auditor_catches_a_claim_that_was_made_twice_or_made_again_after_its_release() {
    let began = Instant::now();
    let second = |count| began + Duration::from_secs(count);
    let write = |at, status, entries| Request {
        op: Op::Write,
        method: "PUT".into(),
        url: "/nic".into(),
        headers: [].into(),
        body: json!({"properties": {"ipConfigurations": entries}}).to_string(),
        status: Some(status),
        subject: None,
        at: second(at),
        via_proxy: false,
        tls: false,
    };
    let new = || json!([{"name": "azcni-a"}]);
    let held = || json!([{"name": "azcni-a", "properties": {"privateIPAddress": "10.0.0.5"}}]);
    let sound = [write(0, 412, new()), write(2, 200, new()), write(4, 200, held())];
    assert_eq!(added_twice(&sound, &[]), [""; 0]);

    let late = [write(0, 200, new()), write(2, 200, json!([])), write(4, 200, held())];
    let repeated = [write(2, 200, new()), write(4, 200, new())];
    for writes in [&late[..], &repeated] {
        let found = added_twice(writes, &[second(1)..second(1), second(5)..second(6)]);
        assert!(found.len() == 1 && found[0].starts_with("azcni-a"), "{found:?}");
        assert_eq!(added_twice(writes, &[second(3)..second(3)]), [""; 0]);
    }
}

/// Half an hour of samples, as a function of the minute.
fn half_an_hour(usage: impl Fn(u64) -> Usage) -> Vec<String> {
    growth(&(0..360).map(|sample| usage(sample / 12)).collect::<Vec<_>>())
}

#[test]
fn the_auditor_catches_a_slow_leak_of_memory_threads_or_descriptors() {
    let memory = half_an_hour(|minute| [17_000 + 50 * minute, 2000 + 50 * minute, 4, 20]);
    assert_eq!(memory, ["grew from 2650 to 3200 anonymous KiB"]);
    let mappings = half_an_hour(|minute| [17_000 + 300 * minute, 2000, 4, 20]);
    assert_eq!(mappings, ["grew from 20900 to 24200 resident KiB"]);
    let handles = half_an_hour(|minute| [17_000, 2000, 4 + minute / 5, 20 + minute / 5]);
    assert_eq!(handles, ["grew from 6 to 8 threads", "grew from 22 to 24 descriptors"]);
    assert_eq!(growth(&[[1; 4]; 3]), ["has too few samples"]);
}

#[test]
fn warming_up_bursts_of_work_and_outages_are_no_growth() {
    let warming = half_an_hour(|minute| [17_000, 2000, 4, 20].map(|it| it * minute.min(7) / 7));
    let bursts = half_an_hour(|minute| {
        [17_000, 2000, 4, 20].map(|it| if minute > 20 && minute % 2 == 0 { 3 * it } else { it })
    });
    let outage = half_an_hour(|minute| [17_000, 2000, 4, if minute < 12 { 20 } else { 24 }]);
    assert_eq!([warming, bursts, outage].concat(), [""; 0]);
}

#[test]
fn a_sample_shows_what_a_process_has_taken() {
    // Sealed, so that no other test's threads and files are in this process.
    sealed(|_| {
        let before = usage_of(process::id()).unwrap();
        let memory = std::hint::black_box(vec![1_u8; 8 << 20]);
        let files = [(); 5].map(|()| File::open("/dev/null").unwrap());
        let after = std::thread::spawn(|| usage_of(process::id())).join().unwrap().unwrap();
        let taken: Usage = std::array::from_fn(|it| after[it].saturating_sub(before[it]));
        assert!(taken[0] > 7000 && taken[1] > 7000 && after[2] > 1 && taken[3] == 5, "{taken:?}");
        drop((memory, files));
    });
}
