# Sourced after lib.sh. Gives buildah a store in $scratch, a folder that goes when the command ends.
# shellcheck shell=bash
from_debian buildah=buildah
((EUID == 0)) || from_debian newuidmap=uidmap

scratch=$(mktemp -d)
# buildah leaves folders that their owner may not write to.
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

# vfs needs neither a mount nor a kernel module, and the image is too small for its copying to matter.
buildah() {
  TMPDIR=$scratch command buildah --root "$scratch/store" --runroot "$scratch/run" --storage-driver vfs "$@"
}
