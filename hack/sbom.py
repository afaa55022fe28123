"""Writes what the binaries contain: a CycloneDX bill of materials, and a NOTICE with the licences.

hack/build pipes `cargo tree --prefix depth --format '|{p}|{l}'` into this. The output has no time and
no path in it, so that the same binaries give the same image.
"""

import argparse
import hashlib
import json
import re
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

Json = dict[str, object]


class Crate(NamedTuple):
    name: str
    version: str
    licence: str

    @property
    def purl(self) -> str:
        return f"pkg:cargo/{self.name}@{quote(self.version)}"


def read_tree(lines: Iterable[str]) -> tuple[list[Crate], dict[Crate, set[Crate]]]:
    """Returns the tree's roots, and each crate with those that it depends on."""
    roots: list[Crate] = []
    graph: dict[Crate, set[Crate]] = {}
    parents: list[Crate] = []
    for line in filter(str.strip, lines):
        depth, rest = line.split("|", 1)
        package, licence = rest.strip().removesuffix(" (*)").rsplit("|", 1)
        name, version = package.split()[:2]
        # Older crates write a slash where SPDX has OR.
        crate = Crate(name, version.removeprefix("v"), re.sub(r" ?/ ?", " OR ", licence))
        graph.setdefault(crate, set())
        del parents[int(depth) :]
        if parents:
            graph[parents[-1]].add(crate)
        else:
            roots.append(crate)
        parents.append(crate)
    return roots, graph


def read_checksums(lock: str) -> dict[tuple[str, str], str]:
    """Returns the checksums in Cargo.lock, by name and version. The project's own crates have none."""
    entries = re.findall(r'name = "(.+)"\nversion = "(.+)"\nsource = .+\nchecksum = "(.+)"', lock)
    return {(name, version): checksum for name, version, checksum in entries}


def component(kind: str, purl: str, crate: Crate, sha256: str | None = None) -> Json:
    return {
        "type": kind,
        "bom-ref": purl,
        "name": crate.name,
        "version": crate.version,
        "purl": purl,
        "licenses": [{"expression": crate.licence}],
        **({"hashes": [{"alg": "SHA-256", "content": sha256}]} if sha256 else {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", required=True, help="azcni's version")
    parser.add_argument("--target", required=True, help="the Rust target that was built")
    parser.add_argument("--rust", required=True, help="the version of Rust's standard library")
    parser.add_argument(
        "--glibc", help="the version of the GNU C Library; without it, musl is linked"
    )
    parser.add_argument("dist", type=Path, help="the folder that holds bin/, and gets both files")
    arguments = parser.parse_args()

    roots, graph = read_tree(sys.stdin)
    checksums = read_checksums(Path("Cargo.lock").read_text())
    # Each binary holds these too, though cargo does not list them.
    rust = Crate("rust-std", arguments.rust, "MIT OR Apache-2.0")
    libc = Crate("musl", f"of-rust-{arguments.rust}", "MIT")
    if arguments.glibc:
        libc = Crate("glibc", arguments.glibc, "LGPL-2.1-or-later")
    runtime = {f"pkg:generic/{it.name}@{quote(it.version)}": it for it in (libc, rust)}

    product = f"pkg:generic/azcni@{quote(arguments.version)}?target={arguments.target}"
    components = [component("library", purl, library) for purl, library in runtime.items()]
    dependencies = [{"ref": product, "dependsOn": [root.purl for root in roots]}]
    for crate, needs in sorted(graph.items()):
        purls = sorted(needed.purl for needed in needs)
        # A daemon is a link to azcnictl, and so has that file's checksum.
        program = arguments.dist / "bin" / crate.name
        if crate in roots or program.is_symlink():
            digest = hashlib.sha256(program.read_bytes()).hexdigest()
            components.append(component("application", crate.purl, crate, digest))
            purls += runtime
        else:
            components.append(component("library", crate.purl, crate, checksums.get(crate[:2])))
        dependencies.append({"ref": crate.purl, "dependsOn": purls})

    bill = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(components)).urn,
        "version": 1,
        "metadata": {
            "component": component("application", product, Crate("azcni", arguments.version, "MIT"))
        },
        "components": components,
        "dependencies": dependencies,
    }
    (arguments.dist / "azcni.cdx.json").write_text(json.dumps(bill, indent=2) + "\n")

    notice = ["These binaries contain the following crates, under the licences named."]
    notice += [
        f"{it.name} v{it.version} {it.licence}" for it in sorted(graph) if it[:2] in checksums
    ]
    if arguments.glibc:
        notice.append(
            "They also contain the GNU C Library (LGPL-2.1-or-later). To link another copy, run hack/build."
        )
    (arguments.dist / "NOTICE").write_text("\n".join(notice) + "\n")


if __name__ == "__main__":
    main()
