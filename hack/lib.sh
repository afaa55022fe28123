# Sourced by the commands in this folder: moves to the project's root and installs what they need.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TOOLS=$(realpath -m "${AZCNI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/azcni/tools}")
TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CNI_PLUGINS_DIR=${CNI_PLUGINS_DIR:-/usr/lib/cni}
UNPACKED=$TOOLS/debian
RATTLER=$TOOLS/rattler
SDK=$TOOLS/azure-sdk
CROSS_TARGET=
export AZCNI_TOOLS=$TOOLS AZCNI_SDK_PYTHON=$SDK/bin/python
# Debian keeps ip and nft off an ordinary user's PATH.
export PATH=$TOOLS/bin:$UNPACKED/usr/bin:$UNPACKED/usr/sbin:$UNPACKED/bin:$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin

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

# Like from_debian, but only unpacks into $TOOLS: installing would start a service on this machine,
# or displace a package that it has. The unpacked program outranks the machine's own.
unpacked_from_debian() {
  local pair packages=() downloads archive
  if ! have apt-get; then
    from_debian "$@"
    return
  fi
  for pair; do
    [[ $(command -v "${pair%%=*}") == "$UNPACKED"/* ]] || packages+=("${pair#*=}")
  done
  ((${#packages[@]})) || return 0
  say "Unpacking from Debian into $UNPACKED: ${packages[*]}"
  ((EUID)) || apt-get -qq update
  downloads=$(mktemp -d)
  ((EUID)) || chown _apt "$downloads"
  (cd "$downloads" && apt-get -qq download "${packages[@]}")
  mkdir -p "$UNPACKED"
  for archive in "$downloads"/*.deb; do dpkg -x "$archive" "$UNPACKED"; done
  rm -r "$downloads"
  hash -r
}

# Prints the address of the Debian archive that this machine's own sources name.
debian_mirror() {
  local mirror=${AZCNI_DEBIAN_MIRROR-} codename
  # shellcheck disable=SC2016 # apt expands this.
  local list=(apt-get indextargets --format '$(REPO_URI)' 'Component: main')
  [[ $mirror ]] || mirror=$("${list[@]}" 'Label: Debian' | sed -n 1p)
  if [[ ! $mirror ]]; then
    # Until the first `apt-get update`, no source has a label.
    codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    mirror=$("${list[@]}" --no-release-info "Release: $codename" | sed -n 1p)
  fi
  [[ $mirror ]] || die "apt's sources name no Debian archive; set AZCNI_DEBIAN_MIRROR to one"
  echo "$mirror"
}

# `apt_in_suite SUITE ARGUMENT...` runs apt-get on one of Debian's suites, such as forky. The sources
# and lists are its own, so begin with `update`. The machine's stay as they are. Signatures are checked.
# A SUITE such as bookworm:arm64 has the packages for that processor.
apt_in_suite() {
  local suite=${1%:*} arch='' state=$TOOLS/apt/$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror
  [[ $1 != *:* ]] || arch=${1#*:}
  shift
  have apt-get || die "packages of Debian $suite are needed, and fetching them takes apt-get"
  [[ -f $keyring ]] || die "install debian-archive-keyring, then run this again"
  mkdir -p "$state"/{lists/partial,cache,empty}
  if [[ $1 == update ]]; then
    mirror=$(debian_mirror) || exit
    echo "deb [signed-by=$keyring] $mirror $suite main" >"$state/sources.list"
  fi
  # The machine's hooks would clean its own cache, and the user _apt may not be able to reach $TOOLS.
  cat >"$state/apt.conf" <<EOF
#clear APT::Update;
#clear APT::Default-Release;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::Contents-deb;
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Dir::Etc { SourceList "$state/sources.list"; SourceParts "$state/empty"; };
Dir::Etc { Preferences "/dev/null"; PreferencesParts "$state/empty"; };
Dir::State { Lists "$state/lists"; Status "/dev/null"; };
Dir::Cache "$state/cache" { PkgCache "pkgcache.bin"; SrcPkgCache ""; };
EOF
  [[ -z $arch ]] || echo "#clear APT::Architectures; APT::Architecture \"$arch\";" >>"$state/apt.conf"
  apt-get -qq --config-file "$state/apt.conf" "$@"
}

# `unpack_from_suite SUITE FOLDER PACKAGE...` unpacks the suite's current version of these packages,
# without their dependencies, unless FOLDER has them already. FOLDER is replaced as a whole.
unpack_from_suite() (
  local suite=$1 folder=$2 downloads archive
  shift 2
  mkdir -p "$TOOLS/apt"
  exec 9>"$TOOLS/apt/$suite.lock"
  flock 9
  [[ $(cat "$folder/.packages" 2>/dev/null) != "$suite: $*" ]] || return 0
  say "Unpacking from Debian $suite into $folder: $*"
  downloads=$(mktemp -d)
  trap 'rm -rf "$downloads"' EXIT
  apt_in_suite "$suite" update --error-on=any
  (cd "$downloads" && apt_in_suite "$suite" download "$@")
  rm -rf "$folder"
  mkdir -p "$folder"
  for archive in "$downloads"/*.deb; do dpkg -x "$archive" "$folder"; done
  echo "$suite: $*" >"$folder/.packages"
)

# `from_pypi FOLDER PINS` makes a virtual environment, and makes it again when the pins change.
from_pypi() {
  local folder=$1 pins=$2
  ! cmp -s "$pins" "$folder/requirements.txt" || return 0
  # Debian's python3 can make no such environment by itself.
  python3 -c 'import ensurepip' 2>/dev/null || from_debian ensurepip=python3-venv
  say "Installing from PyPI into $folder: $pins"
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: --requirement "$pins"
  cp "$pins" "$folder/requirements.txt"
}

need_rattler() { from_pypi "$RATTLER" hack/conda/requirements.txt; }

# Like from_debian, but into $TOOLS.
from_conda_forge() {
  local packages
  mapfile -t packages < <(missing "$@")
  ((${#packages[@]})) || return 0
  need_rattler
  say "Installing from conda-forge into $TOOLS: ${packages[*]}"
  "$RATTLER/bin/python" hack/conda/install.py "$TOOLS" "${packages[@]}" ||
    die "cannot install ${packages[*]} from conda-forge; try again, or put their programs on PATH"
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

# Microsoft's SDK, with ruff and mypy.
need_azure_sdk() { from_pypi "$SDK" conformance/sdk/requirements.txt; }

# network-config-analyzer, which judges the policy engine.
need_analyzer() { from_pypi "$TOOLS/analyzer" conformance/sdk/analyzer.txt; }

need_cluster() {
  from_debian conmon=conmon conntrack=conntrack iptables=iptables openssl=openssl
  unpacked_from_debian busybox=busybox-static etcd=etcd-server runc=runc
  # Their versions matter, so they come from named suites. Later podmans have no CNI backend.
  unpack_from_suite forky "$TOOLS/containerd-2" containerd
  unpack_from_suite bookworm "$TOOLS/containerd-1" containerd
  unpack_from_suite bookworm "$TOOLS/podman" podman libsubid4
  # The machine's own kubectl may be of a version that this API server does not support.
  local kubectl=$TOOLS/bin/kubectl
  if have kube-apiserver && [[ ! -x $TOOLS/bin/kube-apiserver ]]; then kubectl=kubectl; fi
  from_conda_forge helm=kubernetes-helm kube-apiserver=kubernetes-server \
    "$kubectl=kubernetes-client" kubelet=kubernetes-node
}

# `build_static PROFILE PACKAGE...` builds them as they are shipped, and prints their folder. They
# are for this machine's processor, unless `use_cross_toolchain` of arch.sh has chosen the other.
build_static() {
  local profile=$1 flags="-C target-feature=+crt-static" target musl
  shift
  target=$(rustc -vV | sed -n 's/^host: //p')
  # musl is preferred, since a static glibc brings the LGPL's duties with it.
  musl=${target%-gnu}-musl
  if have musl-gcc && [[ -d $(rustc --print sysroot)/lib/rustlib/$musl ]]; then target=$musl; fi
  target=${CROSS_TARGET:-$target}
  # A panic aborts, and a stripped binary's backtrace has no names, so nothing reads unwind tables.
  [[ $profile != compact ]] || flags+=" -C force-unwind-tables=no"
  # A position-independent plugin would relocate itself at every call, and it listens on no socket.
  [[ $profile != release ]] || flags+=" -C relocation-model=static"
  # With no explicit target, the flags would reach the proc-macro crates too, and break them.
  RUSTFLAGS=$flags \
    cargo build --profile "$profile" --locked --target "$target" "${@/#/--package=}" >&2 || return
  echo "$TARGET_DIR/$target/$profile"
}

# Builds debug binaries, which is far quicker than hack/build, and points the lab at them.
build_debug() {
  # With --workspace, the dependencies have the same features as in the suites, and are built once.
  cargo build --quiet --locked --workspace --bin azcni --bin azcni-install --bin azcnictl
  ln -sfn azcni "$TARGET_DIR/debug/azcni-ipam"
  export AZCNI_LAB_BINARIES=$TARGET_DIR/debug
}
