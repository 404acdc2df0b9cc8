#!/bin/bash
# Builds a Debian root file system with Slurm and its Kafka plugin. Needs root and debootstrap.
# usage: [MIRROR=URL] make-root.sh DIRECTORY [SUITE]
set -euo pipefail
root=$(realpath -m "$1")
if [ ! -e "$root/etc/debian_version" ]; then
  "$(dirname "$0")/../htcondor/make-root.sh" "$@"
fi
DEBIAN_FRONTEND=noninteractive unshare --mount --pid --fork --mount-proc="$root/proc" \
  chroot "$root" apt-get install --yes --no-install-recommends \
  slurmctld slurmd slurmdbd slurm-client slurm-wlm-kafka-plugin munge mariadb-server
# slurmdbd fails with MariaDB's 11.8 client library, so it is given this machine's.
install -D -t "$root/opt/libmariadb" /usr/lib/*/libmariadb.so.3
