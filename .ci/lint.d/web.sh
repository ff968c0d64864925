#!/bin/bash
# Lints the dashboard's script and the style sheets, and checks the script's JSDoc types. Building needs none of this.
set -euo pipefail
# shellcheck source=.ci/common.sh
. .ci/common.sh

packages=(@biomejs/biome@2.6.12 typescript@5.9.3)
web=$tools/web
if [ "$(cat "$web/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    command -v npm >/dev/null || need_packages nodejs npm
    mkdir -p "$web"
    npm install --prefix "$web" --silent --no-audit --no-fund --ignore-scripts "${packages[@]}"
    echo "${packages[*]}" >"$web/installed"
fi

bin=$web/node_modules/.bin
# The dark theme overrides the light one by coming later, which the skipped rule takes for a slip.
"$bin/biome" lint --error-on-warnings --skip=style/noDescendingSpecificity \
    coordinator/src/dashboard/assets/*.{js,css} formats/src/draw/*/*.css
"$bin/tsc" --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess \
    --target es2022 --module es2022 --moduleDetection force --lib es2022,dom,dom.iterable \
    coordinator/src/dashboard/assets/*.js
