//! The metrics, against a real agent's page.

use std::collections::BTreeSet;

use azcni_lab::{eventually, sealed};

use super::page::{assert_same, names, read, section};

/// The labels of a family's series, each with its value.
fn labels<'a>(page: &'a str, family: &str) -> Vec<(&'a str, &'a str)> {
    let list = |line: &'a str| {
        let rest = line.strip_prefix(family)?;
        rest.strip_prefix("_count").unwrap_or(rest).strip_prefix('{')?.split('}').next()
    };
    let pairs = page.lines().filter_map(list).flat_map(|list| list.split(','));
    pairs.filter_map(|pair| pair.trim_end_matches('"').split_once("=\"")).collect()
}

/// Each family as the manual writes it, such as `azcni_arm_requests_total{verb,outcome}`.
fn families(page: &str) -> BTreeSet<String> {
    let family = |line: &str| {
        let (name, kind) = line.strip_prefix("# TYPE ")?.split_once(' ')?;
        let name = format!("{name}{}", if kind == "counter" { "_total" } else { "" });
        let mut seen = BTreeSet::new();
        let keys = labels(page, &name).into_iter().map(|(key, _)| key);
        let keys: Vec<_> = keys.filter(|key| seen.insert(*key)).collect();
        Some(if keys.is_empty() { name } else { format!("{name}{{{}}}", keys.join(",")) })
    };
    page.lines().filter_map(family).collect()
}

#[test]
fn the_metrics_and_their_labels_are_those_that_the_agent_exports() {
    sealed(|lab| {
        let agent = lab.node(4).agent("--warm 2").start();
        // A family appears with its first series.
        eventually("the agent had counted its subnet", || {
            agent.metrics().contains("azcni_subnet_counted_timestamp_seconds{")
        });
        let (page, reference) = (agent.metrics(), section("docs/metrics.md", "Metrics"));
        assert_same("metrics", &names(&reference, "Metric"), &families(&page));

        for (family, documented) in [
            ("azcni_addresses", names(&reference, "State")),
            ("azcni_repairs_total", names(&section("docs/agent.md", "Repair"), "`kind`")),
            ("azcni_obstacle", names(&section("docs/troubleshooting.md", "The agent"), "Reason")),
        ] {
            let values = labels(&page, family).into_iter().map(|(_, value)| value.to_owned());
            assert_same(family, &documented, &values.collect());
        }
    });
}

/// A controller shows most of them only once it leads and has served a node, so the source lists them.
#[test]
fn the_controllers_metrics_are_those_that_it_registers() {
    let source = read("crates/controller/src/metrics.rs");
    let registered = source.split("(to, \"").skip(1).filter_map(|rest| rest.split('"').next());
    assert_documented("The controller", "azcni_controller", registered);
}

/// The engine needs an API server to start, so here too the source lists them.
#[test]
fn the_policy_engines_metrics_are_those_that_it_registers() {
    let source: String = read("crates/policy/src/metrics.rs").split_whitespace().collect();
    let after = |opening| source.split(opening).skip(1).filter_map(|rest| rest.split('"').next());
    let registered = after("(to,\"").chain(after("to.register(\""));
    assert_documented("The policy engine", "azcni_policy", registered);
}

#[track_caller]
fn assert_documented<'a>(heading: &str, prefix: &str, added: impl Iterator<Item = &'a str>) {
    // Every daemon's registry starts with this one, as the agent's page shows.
    let registered = added.chain(["build_info"]).map(|name| format!("{prefix}_{name}")).collect();
    let documented = names(&section("docs/metrics.md", heading), "Metric");
    let bare =
        |name: &String| name.split('{').next().unwrap().trim_end_matches("_total").to_owned();
    assert_same("metrics", &documented.iter().map(bare).collect(), &registered);
}
