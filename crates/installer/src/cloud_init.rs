//! Stops cloud-init from putting the NIC's secondary addresses on the host, as by default it does
//! at every boot. The host would then answer for them, and their pods would get no traffic.
//!
//! It takes two settings. The datasource's key leaves those addresses out of the network files, but
//! cloud-init reads it only at a VM's first boot and caches it, so it serves only images and clones.
//! `updates` is read at every boot, and keeps the files of a VM that has booted as they are.
//! `network: {config: disabled}` would do that too, but leave a clone of the disk with no network.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use azcni_hostfs::{Error, file};
use yaml_rust2::{Event, Yaml, YamlLoader, parser::Parser};

/// Known since cloud-init 23.4.
const SECONDARY_ONLY: &str = "apply_network_config_for_secondary_ips";
/// Known to every version, but it also leaves secondary NICs unconfigured.
const ALL_NETWORKING: &str = "apply_network_config";
const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 100_000;
/// So much text takes as much memory as a value does.
const BYTES_PER_VALUE: usize = 64;
/// cloud-init writes this early in a VM's first boot, before it acts on the user data.
const FIRST_BOOT: &str = "var/lib/cloud/instance/sem/consume_data";

pub fn drop_in(root: &Path) -> PathBuf {
    root.join("etc/cloud/cloud.cfg.d/99-azcni.cfg")
}

pub fn configure(root: &Path) -> Result<(), Error> {
    let Some(content) = pending(root)? else { return Ok(()) };
    let path = drop_in(root);
    file::stage(&path, file::PUBLIC, content.as_bytes())?.commit()?;
    tracing::info!(
        "wrote {}, so that cloud-init adds no address of a pod to the host's network files",
        path.display()
    );
    Ok(())
}

/// The drop-in to write, unless cloud-init is absent or keeps the addresses off the host already.
pub fn pending(root: &Path) -> Result<Option<String>, Error> {
    let (path, package) = (drop_in(root), package(root));
    let main = root.join("etc/cloud/cloud.cfg");
    let installed = package.is_some() || main.try_exists().map_err(Error::io("find", &main))?;
    if !installed || root.join("etc/cloud/cloud-init.disabled").exists() {
        return Ok(None);
    }
    let is_recent = package.is_some_and(|package| knows_secondary_only(&package));
    let key = if is_recent { SECONDARY_ONLY } else { ALL_NETWORKING };
    let content = format!(
        "# Written by azcni-install: the NIC's secondary addresses are the pods', not the host's.\n\
         datasource:\n  Azure:\n    {key}: false\n\
         # A VM that has booted does not read that key again, so its network files stay as they are.\n\
         updates:\n  network:\n    when: [boot-new-instance]\n"
    );
    let is_settled = match read(&path) {
        // A file that cannot be read may overrule the others, so only the drop-in is sure then.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            configuration(root).is_ok_and(|files| is_off(&files, key))
        }
        current => current.is_ok_and(|current| current == content),
    };
    Ok((!is_settled).then_some(content))
}

pub fn warning(error: &Error) -> String {
    format!("cloud-init may take the pods' addresses at the next boot: {error}")
}

fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&azcni_io::read_file(path, MAX_FILE_SIZE)?).into_owned())
}

/// cloud-init's Python package. The installer's image could not run `cloud-init --version`.
fn package(root: &Path) -> Option<PathBuf> {
    let is_python = |dir: &PathBuf| Some(dir.file_name()?.to_str()?.starts_with("python3"));
    let mut pythons = file::list(root.join("usr/lib"));
    pythons.retain(|dir| is_python(dir) == Some(true));
    let places = ["dist-packages/cloudinit", "site-packages/cloudinit"];
    pythons.iter().flat_map(|python| places.map(|it| python.join(it))).find(|it| it.is_dir())
}

/// The source is asked before the version, since distributions carry features back.
fn knows_secondary_only(package: &Path) -> bool {
    let read = |file| read(&package.join(file)).ok();
    if let Some(source) = read("sources/DataSourceAzure.py") {
        return source.contains(SECONDARY_ONLY);
    }
    let source = read("version.py").unwrap_or_default();
    let line = source.lines().find(|line| line.starts_with("__VERSION__")).unwrap_or_default();
    let mut numbers = line.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.next().zip(numbers.next()) >= Some((23_u32, 4_u32))
}

struct ConfigFile {
    content: Yaml,
    /// Whether it was there at the VM's first boot. Where that cannot be seen, as in a container,
    /// it is taken to be, since such settings mostly come with the image.
    is_from_image: bool,
}

/// The files of cloud-init's configuration, each overruling those before it.
fn configuration(root: &Path) -> io::Result<Vec<ConfigFile>> {
    let mut drop_ins = file::list(root.join("etc/cloud/cloud.cfg.d"));
    drop_ins.retain(|path| path.extension().is_some_and(|extension| extension == "cfg"));
    let first_boot = file::modified(&root.join(FIRST_BOOT));
    let mut files = Vec::new();
    for path in [root.join("etc/cloud/cloud.cfg")].into_iter().chain(drop_ins) {
        let text = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
            text => text?,
        };
        check_size(&text)?;
        let documents = YamlLoader::load_from_str(&text).map_err(io::Error::other)?;
        let is_from_image = first_boot.is_none() || file::modified(&path) <= first_boot;
        if let Some(content) = documents.into_iter().next() {
            files.push(ConfigFile { content, is_from_image });
        }
    }
    Ok(files)
}

/// The loader recurses, and copies each value that has an anchor once for that and once for every
/// alias. So a small file could overflow the stack or fill the memory.
fn check_size(text: &str) -> io::Result<()> {
    let mut parser = Parser::new_from_str(text);
    // Each open collection's anchor, which is 0 for none, and the count of values before it.
    let mut open = Vec::new();
    let (mut values, mut anchored) = (0, HashMap::new());
    while values <= MAX_VALUES && open.len() <= MAX_DEPTH {
        let before = values;
        let (more, ended) = match parser.next_token().map_err(io::Error::other)?.0 {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, before));
                (1, None)
            }
            Event::SequenceEnd | Event::MappingEnd => (0, open.pop()),
            Event::Scalar(text, _, anchor, _) => {
                (1 + text.len() / BYTES_PER_VALUE, Some((anchor, before)))
            }
            Event::Alias(anchor) => (anchored.get(&anchor).copied().unwrap_or(1), None),
            _ => (0, None),
        };
        values += more;
        if let Some((anchor @ 1.., before)) = ended {
            anchored.insert(anchor, values - before);
            values += values - before;
        }
    }
    Err(ErrorKind::FileTooLarge.into())
}

/// Whether other files keep the addresses off the host already.
fn is_off(files: &[ConfigFile], understood: &str) -> bool {
    let last = |path: &[&str]| {
        files
            .iter()
            .map(|file| (file, path.iter().fold(&file.content, |value, &key| &value[key])))
            .rfind(|(_, value)| !value.is_badvalue())
    };
    // cloud-init reads YAML 1.1, which has more spellings of false.
    let falses = ["False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"];
    let is_false = |value: &Yaml| match value {
        Yaml::String(text) => falses.contains(&text.as_str()),
        other => other.as_bool() == Some(false),
    };
    let is_cached_as_false = |key| {
        last(&["datasource", "Azure", key])
            .is_some_and(|(file, value)| file.is_from_image && is_false(value))
    };
    [ALL_NETWORKING, understood].into_iter().any(is_cached_as_false)
        || last(&["network", "config"]).is_some_and(|(_, it)| it.as_str() == Some("disabled"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn off(files: &[&str], understood: &str) -> bool {
        let documents = files.iter().flat_map(|text| YamlLoader::load_from_str(text).unwrap());
        let files = documents.map(|content| ConfigFile { content, is_from_image: true });
        is_off(&files.collect::<Vec<_>>(), understood)
    }

    #[test]
    fn the_last_file_to_speak_decides() {
        let no = "datasource: {Azure: {apply_network_config: False}}";
        let yes = "datasource: {Azure: {apply_network_config: true}}";
        assert!(off(&[yes, no, "users: []"], SECONDARY_ONLY));
        assert!(!off(&[no, yes], SECONDARY_ONLY));
        let ec2 = "# apply_network_config: false\ndatasource: {Ec2: {apply_network_config: false}}";
        assert!(!off(&[ec2], SECONDARY_ONLY));
    }

    #[test]
    fn a_key_that_this_cloud_init_does_not_know_switches_nothing_off() {
        let newer = "datasource: {Azure: {apply_network_config_for_secondary_ips: false}}";
        assert!(off(&[newer], SECONDARY_ONLY) && !off(&[newer], ALL_NETWORKING));
    }

    #[test]
    fn a_small_file_that_would_take_much_stack_or_memory_is_not_loaded() {
        let repeated = |text: &str, times| format!("a: &a {text}\nb: [{}]", "*a,".repeat(times));
        assert!(check_size(&repeated("[x, {y: z}]", 1000)).is_ok());
        assert!(check_size(&repeated(&"x".repeat(64_000), 100)).is_err());
        assert!(check_size(&"- ".repeat(MAX_DEPTH)).is_ok());
        assert!(check_size(&"- ".repeat(MAX_DEPTH + 1)).is_err());
    }
}
