#!/bin/bash
# The browser and the Graphviz that tests/pictures drives.
set -euo pipefail

command -v chromium >/dev/null && command -v chromedriver >/dev/null && command -v dot >/dev/null && exit 0

as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    chromium chromium-driver graphviz fonts-dejavu-core
