//! What the pods of `azcnictl check` and `preview` are told and answer. `check` reads a DaemonSet
//! and then the results of up to four clients, one on each line.

use azcni_ctl::parsers::{
    Client, Installation, Observed, Report, Settings, judge,
    protocol::{Plan, Results},
};
use azcni_hostfs::dry_run;
use serde::Deserialize;
use serde_json::Value;

pub fn check(input: &[u8]) {
    let _ = serde_json::from_slice::<Plan>(input);
    if let Ok(report) = serde_json::from_slice::<dry_run::Report>(input) {
        is_safe_to_print(&dry_run::columns(&report.sections()));
    }
    judges_any_results(&mut crate::json_lines(input));
}

fn judges_any_results(lines: &mut impl Iterator<Item = Value>) -> Option<()> {
    let settings = Settings::read(&Installation::read(&lines.next()?), "default", None).ok()?;
    let mut observed = Observed::default();
    for (line, nth) in lines.zip(0..4) {
        let (peers, results) = (vec!["a".into(), "b".into()], Results::deserialize(line).ok()?);
        let clients = if nth < 2 { &mut observed.clients } else { &mut observed.host_clients };
        clients.insert(if nth % 2 == 0 { "a" } else { "b" }.into(), Client { peers, results });
    }
    let report = Report::new(&observed, judge::all(&observed, &settings));
    is_safe_to_print(&report.to_string());
    let is_cut_off = observed
        .clients
        .values()
        .any(|client| client.results.peers.iter().take(2).any(|peer| peer.direct.is_err()));
    assert!(!(report.healthy && is_cut_off), "a pod cannot reach another, and all is well");
    Some(())
}

/// The only control codes are our own, for colour.
fn is_safe_to_print(text: &str) {
    let has_colour = std::io::IsTerminal::is_terminal(&std::io::stdout());
    let is_ours = |it: char| it == '\n' || (has_colour && it == '\x1b');
    assert!(text.chars().all(|it| !it.is_control() || is_ours(it)), "{text:?}");
}
