#!/bin/bash
# A guest with two NUMA nodes, and the tools that check the package and the alert rules.
set -euo pipefail
source .ci/common.sh

need_packages busybox-static cpio dpkg-dev man-db qemu-system-x86
if [ ! -d "$tools/kernel" ] || [ ! -d "$tools/prometheus" ]; then
    as_root apt-get -qq update
fi
if [ "$(dpkg --print-architecture)" = amd64 ] && [ ! -d "$tools/kernel" ]; then
    unpack_package "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')" "$tools/kernel"
fi
# Debian 13 moved promtool into a package of its own.
if apt-cache show promtool >/dev/null 2>&1; then package=promtool; else package=prometheus; fi
unpack_package "$package" "$tools/prometheus"
