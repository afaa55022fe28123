//! Renders the chart with the real `helm`, and reads what comes out.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use super::tools::{CHECKOUT, printed};

fn fed(command: &mut Command, input: &str) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let spawned = command.spawn();
    let program = command.get_program();
    let mut child = spawned.unwrap_or_else(|error| panic!("the lab needs {program:?}: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

/// Runs `helm template` on these values, which are YAML or JSON.
pub fn template(release: &str, values: &str) -> Output {
    let chart = format!("{CHECKOUT}/deploy/chart");
    fed(Command::new("helm").args(["template", release, &chart, "--values", "-"]), values)
}

/// The one object in a manifest, as `kubectl` reads it.
#[track_caller]
pub fn parse(manifest: &str) -> Value {
    let arguments = "patch --local --filename - --type merge --patch {} --output json";
    let json = printed(fed(Command::new("kubectl").args(arguments.split(' ')), manifest));
    serde_json::from_str(&json).expect("the manifest holds one object")
}

/// The DaemonSet of a release.
#[track_caller]
pub fn render(release: &str, values: &Value) -> Value {
    parse(&printed(template(release, &values.to_string())))
}

pub fn pod(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]["spec"]
}

pub fn container(daemon_set: &Value) -> &Value {
    &pod(daemon_set)["containers"][0]
}

/// The installer's variables as kubelet passes them on, which reads `$$` as `$`.
pub fn variables(daemon_set: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap().replace("$$", "$");
    let entries = container(daemon_set)["env"].as_array().unwrap();
    entries.iter().map(|entry| (text(&entry["name"]), text(&entry["value"]))).collect()
}
