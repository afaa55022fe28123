//! The image that `hack/image` built.

mod publish;

use std::path::Path;
use std::process::Command;

use azcni_lab::{Host, Node, sealed};
use azcni_suites::tools::{CHECKOUT, printed};
use serde_json::{Value, json};

const BILL: &str = "usr/local/share/doc/azcni/azcni.cdx.json";
const UNPACKED: &str = "/run/image";
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn archive() -> String {
    let path = format!("{CHECKOUT}/dist/azcni-image.tar");
    assert!(Path::new(&path).exists(), "dist/azcni-image.tar is missing; run hack/image");
    path
}

fn unpacked(node: &Node, file: &str) -> Value {
    serde_json::from_str(&node.read(&format!("{UNPACKED}/{file}"))).unwrap()
}

/// Unpacks the archive, and returns its table of contents.
fn unpack(node: &Node) -> Value {
    node.run(&format!("mkdir {UNPACKED}"));
    let mut tar = node.command("tar");
    tar.args(["-C", UNPACKED, "-xf", &archive()]);
    printed(node.enter(|| tar.output()).unwrap());
    unpacked(node, "manifest.json")[0].take()
}

#[test]
fn the_image_is_labelled_and_starts_the_installer() {
    sealed(|lab| {
        let node = lab.node(0);
        let contents = unpack(&node);
        assert_eq!(contents["RepoTags"], json!(["localhost/azcni:dev"]));
        let image = unpacked(&node, contents["Config"].as_str().unwrap());
        assert_eq!(image["os"], "linux");
        assert_eq!(image["config"]["Entrypoint"], json!(["azcni-install"]));
        assert_eq!(image["config"]["Env"], json!(["PATH=/usr/local/bin"]));

        let label = |name| &image["config"]["Labels"][format!("org.opencontainers.image.{name}")];
        for (name, value) in [("title", "azcni"), ("version", VERSION), ("licenses", "MIT")] {
            assert_eq!(label(name), value);
        }
        for name in ["description", "revision"] {
            assert!(label(name).as_str().is_some_and(|text| !text.is_empty()), "{name}");
        }
    });
}

/// Every new node downloads it before its first pod can start.
#[test]
fn the_image_is_at_most_15_6_mb_compressed() {
    let gzip = Command::new("gzip").arg("--stdout").arg(archive()).output().unwrap();
    assert!(gzip.status.success(), "{}", String::from_utf8_lossy(&gzip.stderr));
    let size = gzip.stdout.len();
    assert!(size <= 15_600_000, "it has {size} bytes; see \"Size\" in docs/releasing.md");
}

#[test]
fn the_image_holds_only_binaries_that_need_no_library_and_what_they_are_made_of() {
    sealed(|lab| {
        let node = lab.node(0);
        let contents = unpack(&node);
        node.run("mkdir /run/root");
        for layer in contents["Layers"].as_array().unwrap() {
            node.run(&format!("tar -C /run/root -xf {UNPACKED}/{}", layer.as_str().unwrap()));
        }
        let found = node.run(r"find /run/root ! -type d -printf %P\n");
        let mut files: Vec<_> = found.lines().collect();
        files.sort_unstable();
        let binaries = [
            "usr/local/bin/azcni",
            "usr/local/bin/azcni-agent",
            "usr/local/bin/azcni-controller",
            "usr/local/bin/azcni-install",
            "usr/local/bin/azcni-policy",
            "usr/local/bin/azcnictl",
        ];
        let licences = ["usr/local/share/doc/azcni/LICENSE", "usr/local/share/doc/azcni/NOTICE"];
        let mut expected =
            [&binaries[..], &["usr/local/bin/azcni-ipam"], &licences, &[BILL]].concat();
        expected.sort_unstable();
        assert_eq!(files, expected);

        for binary in binaries {
            let mut chroot = node.command("chroot");
            chroot.args(["/run/root", &format!("/{binary}"), "--version"]);
            let said = printed(node.enter(|| chroot.output()).unwrap());
            let name = binary.rsplit('/').next().unwrap();
            assert!(said.starts_with(&format!("{name} {VERSION}")), "{said}");
        }
        assert_the_bill_describes(&node, &binaries);
    });
}

fn assert_the_bill_describes(node: &Node, binaries: &[&str]) {
    let bill: Value = serde_json::from_str(&node.read(&format!("/run/root/{BILL}"))).unwrap();
    let find = |list: &str, key: &str, value: &str| {
        let found = bill[list].as_array().unwrap().iter().find(|it| it[key] == value);
        found.unwrap_or_else(|| panic!("the bill's {list} lack {value}"))
    };
    for binary in binaries {
        let component = find("components", "name", binary.rsplit('/').next().unwrap());
        let sum = node.run(&format!("sha256sum /run/root/{binary}"));
        assert_eq!(component["hashes"][0]["content"], sum.split(' ').next().unwrap());
    }
    for entry in bill["dependencies"].as_array().unwrap() {
        for needed in entry["dependsOn"].as_array().unwrap() {
            find("components", "bom-ref", needed.as_str().unwrap());
        }
    }
    let (ring, rustls) = (find("components", "name", "ring"), find("components", "name", "rustls"));
    let needs = &find("dependencies", "ref", rustls["purl"].as_str().unwrap())["dependsOn"];
    assert!(needs.as_array().unwrap().contains(&ring["purl"]), "{needs}");
    let lock = node.read(&format!("{CHECKOUT}/Cargo.lock"));
    let entry = lock.split("\n\n").find(|it| it.contains("name = \"ring\"")).unwrap();
    assert!(entry.contains(ring["hashes"][0]["content"].as_str().unwrap()), "{ring}");
    let notice = node.read("/run/root/usr/local/share/doc/azcni/NOTICE");
    assert!(notice.contains(&format!("\nring v{} ", ring["version"].as_str().unwrap())));
}
