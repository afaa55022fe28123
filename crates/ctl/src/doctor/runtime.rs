//! Checks that the container runtime reads the folders that hold our files. Only its configuration
//! says which those are, so this runs on the host. In a pod, the Node's condition tells instead.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use azcni_config::conflist::{FILE, PLUGIN};
use azcni_hostfs::{active::is_multus, conf_dir::ConfDir, file};
use toml::{Table, Value};

use crate::{
    facts::is_in_pod,
    finding::{Finding, Outcome, Trouble},
    flags::Flags,
    remedy::{self, command},
    text::quote,
};

const MAX_FILE_SIZE: u64 = 1 << 20;
/// These write their own containerd's configuration at each start, and its command line does not
/// always show the path. Any other containerd beside them is Docker's.
const DISTRIBUTIONS: [(&str, &str); 2] = [
    ("k3s's containerd", "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"),
    ("RKE2's containerd", "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"),
];
/// The name of containerd's CRI plugin in versions 1, 2 and 3 of its configuration.
const CRI_PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];

pub struct Runtime {
    name: &'static str,
    config: PathBuf,
    pub conf_dir: PathBuf,
    pub bin_dirs: Vec<PathBuf>,
}

pub fn check(flags: &Flags) -> Outcome {
    if is_in_pod() {
        return Err("this container lacks the runtime's configuration".into());
    }
    // Of several, kubelet uses one, and nothing here shows which.
    let best = runtimes()?.iter().map(|it| judge(flags, it)).min_by_key(|it| it.verdict);
    Ok(vec![best.ok_or("neither containerd nor CRI-O serves pods here")?])
}

fn judge(flags: &Flags, runtime: &Runtime) -> Finding {
    let Runtime { name, config, conf_dir, bin_dirs } = runtime;
    let has_plugin =
        |dir: &&PathBuf| is_same_file(dir, &flags.bin_dir) || dir.join(PLUGIN).exists();
    let with_plugin = bin_dirs.iter().find(has_plugin);
    let bin_dir = with_plugin.or(bin_dirs.first()).unwrap_or(&flags.bin_dir);
    let reads = format!("{name} reads {} and {}", conf_dir.display(), bin_dir.display());
    if with_plugin.is_some()
        && (is_same_file(conf_dir, &flags.conf_dir) || conf_dir.join(FILE).exists())
    {
        return Finding::ok(reads);
    }
    if uses_multus(conf_dir) {
        return Finding::skipped(format!("{reads}, where Multus has folders of its own"));
    }
    let (conf, bin) = (conf_dir.display(), bin_dir.display());
    let theirs = Flags { conf_dir: conf_dir.clone(), bin_dir: bin_dir.clone(), ..flags.clone() };
    let values = command!("confDir={},binDir={}", conf, bin);
    let remedy = match remedy::has_daemon_set() {
        true => remedy::helm(values, "AZCNI_CONF_DIR and AZCNI_BIN_DIR"),
        false => remedy::reinstall(&theirs),
    };
    let next = format!("then give azcnictl --conf-dir {} --bin-dir {}", quote(conf), quote(bin));
    let (ours_conf, ours_bin) = (flags.conf_dir.display(), flags.bin_dir.display());
    let saw = format!("{reads} (see {}), not {ours_conf} and {ours_bin}", config.display());
    let why = "it does not find azcni there, so the Node stays NotReady or its pods do not start";
    Finding::fault(saw, why, remedy.note(&next)).about(Trouble::WrongFolders)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    one == other || identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn uses_multus(conf_dir: &Path) -> bool {
    let dir = ConfDir::read(conf_dir).unwrap_or_default();
    dir.files.first().is_some_and(|(_, content)| content.is_ok())
        && dir.usable().next().is_some_and(|first| is_multus(first.plugin()))
}

fn runtimes() -> Result<Vec<Runtime>, String> {
    let bundled = DISTRIBUTIONS.into_iter().filter(|(_, config)| Path::new(config).exists());
    let mut found: Vec<_> = bundled.map(|(name, config)| containerd(name, config.into())).collect();
    if found.is_empty() {
        found.extend(file::list("/proc").iter().filter_map(|process| of_process(process)));
    }
    found.into_iter().filter_map(Result::transpose).collect()
}

/// One in another network namespace serves another node, as under kind.
fn of_process(process: &Path) -> Option<Result<Option<Runtime>, String>> {
    let name = fs::read_to_string(process.join("comm")).ok()?;
    let is_here = || is_same_file(&process.join("ns/net"), Path::new("/proc/self/ns/net"));
    if !["containerd", "crio"].contains(&name.trim()) || !is_here() {
        return None;
    }
    let line = String::from_utf8_lossy(&fs::read(process.join("cmdline")).ok()?).into_owned();
    let words: Vec<_> = line.split('\0').flat_map(|word| word.splitn(2, '=')).collect();
    let directory = fs::read_link(process.join("cwd")).unwrap_or_default();
    let flag = |names: &[&str]| {
        let mut after = words.iter().skip_while(|word| !names.contains(word)).skip(1);
        after.next().map(|value| directory.join(value))
    };
    let config = |usual: &str| flag(&["--config", "-config", "-c"]).unwrap_or(usual.into());
    if name.trim() == "containerd" {
        return Some(containerd("containerd", config("/etc/containerd/config.toml")));
    }
    let drop_ins = flag(&["--config-dir", "-d"]).unwrap_or("/etc/crio/crio.conf.d".into());
    Some(crio(config("/etc/crio/crio.conf"), &drop_ins).map(|mut runtime| {
        runtime.conf_dir = flag(&["--cni-config-dir"]).unwrap_or(runtime.conf_dir);
        runtime.bin_dirs.extend(flag(&["--cni-plugin-dir"]));
        Some(runtime)
    }))
}

/// `None` where it does not serve kubelet, as Docker's does not.
pub fn containerd(name: &'static str, config: PathBuf) -> Result<Option<Runtime>, String> {
    let main = read(&config)?;
    if strings(main.get("disabled_plugins")).any(|plugin| CRI_PLUGINS.contains(&plugin)) {
        return Ok(None);
    }
    let imports = strings(main.get("imports")).flat_map(|it| matching(&config.with_file_name(it)));
    let imported: Vec<_> = imports.map(|path| read(&path)).collect::<Result<_, _>>()?;
    let mut runtime = Runtime::with_defaults(name, config);
    for file in [&main].into_iter().chain(&imported) {
        let cni = |plugin| file.get("plugins")?.get(plugin)?.get("cni");
        for section in CRI_PLUGINS.into_iter().filter_map(cni) {
            runtime.set(section.get("conf_dir"), section.get("bin_dirs"));
            runtime.set(None, section.get("bin_dir"));
        }
    }
    Ok(Some(runtime))
}

pub fn crio(config: PathBuf, drop_ins: &Path) -> Result<Runtime, String> {
    let mut runtime = Runtime::with_defaults("CRI-O", config.clone());
    for path in [config].into_iter().chain(matching(&drop_ins.join("*"))) {
        if let Some(network) = read(&path)?.get("crio").and_then(|crio| crio.get("network")) {
            runtime.set(network.get("network_dir"), network.get("plugin_dirs"));
        }
    }
    Ok(runtime)
}

impl Runtime {
    fn with_defaults(name: &'static str, config: PathBuf) -> Self {
        let bin_dirs = vec!["/opt/cni/bin".into()];
        Self { name, config, conf_dir: "/etc/cni/net.d".into(), bin_dirs }
    }

    fn set(&mut self, conf_dir: Option<&Value>, bin_dirs: Option<&Value>) {
        if let Some(dir) = strings(conf_dir).next() {
            self.conf_dir = dir.into();
        }
        if strings(bin_dirs).next().is_some() {
            self.bin_dirs = strings(bin_dirs).map(Into::into).collect();
        }
    }
}

/// A string, or those of an array. An empty one stands for the default.
fn strings(value: Option<&Value>) -> impl Iterator<Item = &str> {
    let values =
        value.map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), |all| all));
    values.iter().filter_map(Value::as_str).filter(|text| !text.is_empty())
}

/// The files that a path names, whose last part may have one `*`, in order.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let last = name(pattern);
    let Some((start, end)) = last.split_once('*') else { return vec![pattern.into()] };
    let fits = |path: &PathBuf| name(path).starts_with(start) && name(path).ends_with(end);
    file::list(pattern.with_file_name("")).into_iter().filter(fits).collect()
}

/// A runtime with no such file uses its defaults.
fn read(path: &Path) -> Result<Table, String> {
    let bytes = match azcni_io::read_file(path, MAX_FILE_SIZE) {
        Err(error) if error.kind() == ErrorKind::NotFound || path.is_dir() => Vec::new(),
        bytes => bytes.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    // The whole error would quote the line, which may hold a registry's password.
    text.parse().map_err(|_| format!("{} is not valid TOML", path.display()))
}
