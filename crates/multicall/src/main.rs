//! One file that is `azcnictl`, the agent, the controller and the policy engine, by the name that it
//! is started under. Most of each is kube and TLS, which the image thus holds only once.
//!
//! The file is `azcnictl`, since people take that one alone out of the tarball, and the daemons are
//! symbolic links to it. The kernel names a process after the link, so `ps` still tells them apart.
//! The plugin and the installer are files of their own, because their memory is mostly their binary.

use std::{
    env,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

type Main = fn() -> ExitCode;

const DAEMONS: [(&str, Main); 3] = [
    ("azcni-agent", azcni_agent::main),
    ("azcni-controller", azcni_controller::main),
    ("azcni-policy", azcni_policy::main),
];

fn main() -> ExitCode {
    let started_as = env::args_os().next().unwrap_or_default();
    let name = Path::new(&started_as).file_name().unwrap_or_default().to_string_lossy();
    // A copy may have a version or a processor in its name.
    if let Some((_, main)) = DAEMONS.iter().find(|(daemon, _)| name.contains(daemon)) {
        return main();
    }
    // People call their copy of azcnictl what they like, so a name alone is never an error.
    if !name.contains("azcnictl") && !azcni_ctl::is_addressed() {
        let daemons = DAEMONS.map(|(daemon, _)| daemon).join(", ");
        let _ = writeln!(
            io::stderr(),
            "Under the name {name:?} this file is azcnictl. To run a daemon, start it through a link \
             with one of these names: {daemons}.\n"
        );
    }
    azcni_ctl::main()
}
