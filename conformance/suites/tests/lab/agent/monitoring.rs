//! Metrics and health.

use azcni_emulator::{ArmError, Behaviour, Fault, SUBNET};

use super::*;

/// The sum of the series of this name whose labels hold `label`.
fn total(agent: &Agent, name: &str, label: &str) -> f64 {
    let (metrics, prefix) = (agent.metrics(), format!("{name}{{"));
    let series = metrics.lines().filter(|line| line.starts_with(&prefix) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[track_caller]
fn shows(agent: &Agent, counts: &[(&str, u8)]) {
    until(&format!("the metrics showed {counts:?}"), || {
        counts.iter().all(|&(state, count)| addresses(agent, state) == Some(count.into()))
    });
}

#[test]
fn address_metrics_follow_a_claim_and_the_pods() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        node.azure.inject(Op::Write, Fault::NeverFinish);
        let agent = start(&node, "--warm 4 --first-claim 6 --max-pods 20");
        shows(&agent, &[("held", 0), ("in_transit", 6)]);
        assert!(addresses(&agent, "wanted").unwrap() >= 4.0);
        let pods = node.pods(2);
        // Each try has a new sandbox.
        for add in [(); 3].map(|()| node.pod(&pods[0].name).call("ADD").start()) {
            add.finish().error(11, &[]);
        }
        until("refusals were counted", || agent.metric("azcni_adds_refused_total") == Some(3.0));

        node.azure.heal();
        settles_at(&node, 6);
        pods[0].add();
        pods[1].add();
        shows(&agent, &[("held", 6), ("leased", 2), ("spare", 4), ("in_transit", 0), ("lost", 0)]);
        pods[1].del();
        shows(&agent, &[("held", 6), ("leased", 1), ("spare", 4)]);
        assert_eq!(agent.metric("azcni_address_ceiling"), Some(20.0));
        assert_eq!(agent.metric("azcni_adds_refused_total"), Some(3.0));
        let subnet = SUBNET.to_string();
        // Azure keeps five addresses of each subnet.
        assert_eq!(total(&agent, "azcni_subnet_size", &subnet), 1024.0 - 5.0);
        assert_eq!(total(&agent, "azcni_subnet_addresses", &subnet), 6.0 + 1.0);
    });
}

#[test]
fn arm_metrics_count_what_the_emulator_saw() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        node.azure.inject_times(1, Op::Write, Fault::Error(ArmError::PreconditionFailed));
        let agent = start_warm(&node);
        for (verb, op) in [("GET", Op::Read), ("PUT", Op::Write), ("POLL", Op::Poll)] {
            let label = format!(r#"verb="{verb}""#);
            for name in ["azcni_arm_requests_total", "azcni_arm_request_duration_seconds_count"] {
                until(&format!("{name} had each {verb}"), || {
                    total(&agent, name, &label) == node.azure.count(op) as f64
                });
            }
        }
        let metrics = agent.metrics();
        let puts = metrics.lines().filter(|line| line.contains("outcome=") && line.contains("PUT"));
        assert_eq!(puts.filter(|line| line.ends_with(" 1")).count(), 2, "{metrics}");
        assert_eq!(agent.metric("azcni_address_ceiling"), Some(255.0));
    });
}

#[test]
fn the_agent_is_healthy_and_ready_though_nothing_of_azure_answers() {
    in_quick_lab(|lab| {
        let cases = [(Behaviour::Hanging, Fault::Hang), (Behaviour::Down, Fault::Malformed)];
        in_parallel(cases, |(wireserver, fault)| {
            let node = lab.node(0);
            node.wireserver().set(wireserver);
            for op in [Op::Metadata, Op::Token, Op::Read] {
                node.azure.inject(op, fault.clone());
            }
            let agent = start(&node, FOUR);
            agent.wait_until_ready();
            is_healthy(&agent);
            assert_eq!(addresses(&agent, "held"), Some(0.0));
            assert_eq!(agent.get("/elsewhere").map(|(status, _)| status), Some(404));
        });
    });
}
