#!/bin/bash
# The browser and the Graphviz that tests/pictures drives.
set -euo pipefail
# shellcheck source=.ci/common.sh
. .ci/common.sh

need_packages chromium chromium-driver graphviz fonts-dejavu-core
