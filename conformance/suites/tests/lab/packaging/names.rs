//! The one file that is `azcnictl` or a daemon, by the name that it is started under.

use std::process::Output;

use azcni_lab::{Host, Node, mounts::PRODUCT, sealed};
use azcni_suites::tools::printed;

fn run_as(node: &Node, name: &str, argument: &str) -> Output {
    node.run(&format!("ln -sf {PRODUCT}/azcnictl /run/{name}"));
    let mut command = node.command(format!("/run/{name}"));
    node.enter(|| command.args(argument.split(' ')).output()).unwrap()
}

#[test]
fn a_name_that_holds_a_daemons_is_that_daemon_and_any_other_is_azcnictl() {
    sealed(|lab| {
        let node = lab.node(0);
        for (name, program) in [
            ("azcni-agent", "azcni-agent"),
            ("azcni-controller", "azcni-controller"),
            ("azcni-policy", "azcni-policy"),
            ("azcni-agent-0.2", "azcni-agent"),
            ("azcnictl", "azcnictl"),
            ("azcnictl-0.2", "azcnictl"),
            ("kubectl-azcni", "azcnictl"),
            ("ctl", "azcnictl"),
        ] {
            let output = run_as(&node, name, "--version");
            assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{name}");
            assert_eq!(printed(output).trim(), format!("{program} {}", env!("CARGO_PKG_VERSION")));
        }
        let output = run_as(&node, "kubectl-azcni", "completions bash");
        assert!(output.stderr.is_empty() && printed(output).contains("_azcnictl()"));
    });
}

#[test]
fn a_daemons_flags_under_an_unknown_name_are_refused_with_the_names_that_work() {
    sealed(|lab| {
        let node = lab.node(0);
        for (name, is_unknown) in [("azcni-agnet", true), ("azcnictl", false)] {
            let output = run_as(&node, name, "--no-such-flag");
            let said = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(2), "{said}");
            let names = "azcni-agent, azcni-controller, azcni-policy";
            assert_eq!(said.contains(names), is_unknown, "{said}");
        }
    });
}
