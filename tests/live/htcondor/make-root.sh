#!/bin/bash
# Builds a Debian root file system with HTCondor in it. Needs root and debootstrap.
# usage: [MIRROR=URL] make-root.sh DIRECTORY [SUITE]
set -euo pipefail
root=$(realpath -m "$1")
mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)}
: "${mirror:?set MIRROR to a Debian mirror}"

# An older debootstrap has no script by a newer suite's name; they are all the same as sid's.
debootstrap --variant=minbase "${2:-testing}" "$root" "$mirror" /usr/share/debootstrap/scripts/sid
install -m 755 /dev/stdin "$root/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'
DEBIAN_FRONTEND=noninteractive unshare --mount --pid --fork --mount-proc="$root/proc" \
  chroot "$root" apt-get install --yes --no-install-recommends condor
