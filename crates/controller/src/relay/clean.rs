//! Turns an agent's report into what its Node may show. A node can write any report that it likes.

use std::net::Ipv4Addr;

use azcni_io::text::short_line;
use azcni_k8s::{
    HEALTHY, MAX_MESSAGE, NodeStatus, PoolReport, SubnetReport, WARNING_REASONS, Warnings,
    azure_node::Report,
};
use azcni_scaler::{Obstacle, Reason};

use crate::subnets::MAX_REASON;

/// Stands for a reason of a later release. Leaving the condition as it was could show good health.
const UNKNOWN_REASON: &str = "UnknownObstacle";
const MAX_SUBNETS: usize = 16;
/// In characters, for a version and for the word of a request to retry.
pub const MAX_WORD: usize = 64;

/// No subnet in it has a count. Only the controller has those.
pub fn status(report: &Report) -> NodeStatus {
    let message = short_line(&report.message, MAX_MESSAGE);
    let known = Reason::KNOWN.iter().find(|reason| reason.as_str() == report.reason).cloned();
    let health = match report.reason.as_str() {
        "" => None,
        HEALTHY => Some(Ok(message)),
        _ => {
            Some(Err(Obstacle::new(known.unwrap_or(Reason::Other(UNKNOWN_REASON.into())), message)))
        }
    };
    let Report { can_serve, is_exhausted, .. } = *report;
    NodeStatus { health, stuck: None, pool: pool(&report.pool), can_serve, is_exhausted }
}

pub fn warnings(report: &Report) -> Warnings {
    let known = report.warnings.iter().filter(|(it, _)| WARNING_REASONS.contains(&it.as_str()));
    known.map(|(reason, message)| (reason.clone(), short_line(message, MAX_MESSAGE))).collect()
}

fn pool(text: &str) -> PoolReport {
    let pool: PoolReport = serde_json::from_str(text).unwrap_or_default();
    let cut = |text: Option<String>, most| text.map(|text| short_line(&text, most));
    let subnet = |it: SubnetReport| SubnetReport {
        id: cut(it.id, MAX_REASON),
        count: None,
        uncounted: cut(it.uncounted, MAX_REASON),
        ..it
    };
    let subnets = pool.subnets.into_iter().filter(|it| is_prefix(&it.prefix)).take(MAX_SUBNETS);
    PoolReport {
        version: cut(pool.version, MAX_WORD),
        retried: cut(pool.retried, MAX_WORD),
        subnets: subnets.map(subnet).collect(),
        controller: true,
        ..pool
    }
}

fn is_prefix(text: &str) -> bool {
    text.split_once('/').is_some_and(|(address, length)| {
        address.parse::<Ipv4Addr>().is_ok()
            && length.len() <= 2
            && length.parse().is_ok_and(|length: u8| length <= 32)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_brings_no_reason_count_or_control_code_of_its_own() {
        let count = json!({"used": 1, "at": "2026-01-01T00:00:00Z"});
        let subnets = json!([{"prefix": "10.0.0.0/24", "count": count}, {"prefix": "junk"}]);
        let report = Report {
            reason: "KubeletReady".into(),
            message: "\u{1b}[2J".repeat(10_000),
            pool: json!({"held": 3, "ceiling": 9, "subnets": subnets, "extra": 1}).to_string(),
            warnings: ["Evicted", "BadAnnotation"].map(|it| (it.into(), "text".into())).into(),
            ..Report::default()
        };
        let status = status(&report);
        let (reason, message) = status.verdict().unwrap();
        assert_eq!(reason, UNKNOWN_REASON);
        assert!(message.chars().count() <= MAX_MESSAGE && !message.contains('\u{1b}'));
        let only = SubnetReport { prefix: "10.0.0.0/24".into(), ..SubnetReport::default() };
        assert_eq!((status.pool.size.held, status.pool.subnets), (3, vec![only]));
        assert!(warnings(&report).keys().eq(["BadAnnotation"]));
    }

    #[test]
    fn an_agent_that_does_not_know_yet_sets_no_condition() {
        assert_eq!(status(&Report::default()).verdict(), None);
    }
}
