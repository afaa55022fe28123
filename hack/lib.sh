# Sourced by the commands in this folder: moves to the project's root and installs what they need.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TOOLS=${AZCNI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/azcni/tools}
TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CNI_PLUGINS_DIR=${CNI_PLUGINS_DIR:-/usr/lib/cni}
# Debian keeps ip and nft off an ordinary user's PATH.
export PATH=$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin:$TOOLS/bin

say() { printf '==> %s\n' "$*" >&2; }
die() { printf '%s: %s\n' "${0##*/}" "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# Takes PROGRAM=PACKAGE pairs, and prints the packages whose program is not there.
missing() {
  local pair
  for pair; do have "${pair%%=*}" || echo "${pair#*=}"; done | sort -u
}

from_debian() {
  local packages sudo=()
  mapfile -t packages < <(missing "$@")
  ((${#packages[@]})) || return 0
  have apt-get || die "install what Debian calls ${packages[*]}, then run this again"
  if ((EUID)); then
    have sudo || die "as root, run: apt-get install ${packages[*]}"
    sudo=(sudo)
  fi
  say "Installing with apt-get: ${packages[*]}"
  "${sudo[@]}" apt-get -qq update
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install -y --no-install-recommends "${packages[@]}" >/dev/null
}

from_conda_forge() {
  local packages client verb=create
  mapfile -t packages < <(missing "$@")
  ((${#packages[@]})) || return 0
  client=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "conda-forge's ${packages[*]} must be on PATH; install micromamba, and this will fetch them"
  [[ ! -d $TOOLS/conda-meta ]] || verb=install
  say "Installing from conda-forge into $TOOLS: ${packages[*]}"
  "$client" "$verb" -q -y -p "$TOOLS" --override-channels -c conda-forge "${packages[@]}" >/dev/null
}

need_rust() {
  from_debian cc=build-essential
  have cargo || die "cargo is missing; install Rust 1.95 or later with rustup"
}

need_lab() {
  from_debian ip=iproute2 nft=nftables ping=iputils-ping unshare=util-linux
  ((EUID == 0)) || unshare -Urn true 2>/dev/null ||
    die "this machine lets only root make namespaces; run this with sudo -E env PATH=\"\$PATH\""
}

need_reference_plugins() {
  from_debian "$CNI_PLUGINS_DIR/ptp=containernetworking-plugins"
}

# Builds the named packages as they are shipped, and prints the folder that they are in.
build_static() {
  local target musl
  target=$(rustc -vV | sed -n 's/^host: //p')
  # musl is preferred, since a static glibc brings the LGPL's duties with it.
  musl=${target%-gnu}-musl
  if have musl-gcc && [[ -d $(rustc --print sysroot)/lib/rustlib/$musl ]]; then target=$musl; fi
  # With no explicit target, the flag would reach the proc-macro crates too, and break them.
  RUSTFLAGS="-C target-feature=+crt-static" \
    cargo build --release --locked --target "$target" "${@/#/--package=}" >&2 || return
  echo "$TARGET_DIR/$target/release"
}
