#!/bin/bash
# Installs what building Lanemap needs, where it is missing: a C compiler, hwloc and a recent Rust.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/common.sh

wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

is_recent() {
    printf '%s\n' "$wanted" "$1" | sort --version-sort --check=quiet
}

has_rust() {
    command -v cargo >/dev/null && is_recent "$(rustc --version 2>/dev/null | cut -d ' ' -f 2)"
}

if ! command -v apt-get >/dev/null; then
    has_rust && pkg-config --exists hwloc && exit 0
    echo "Install a C compiler, pkg-config, the headers of hwloc and libudev, and Rust $wanted or later." >&2
    exit 1
fi

need_packages build-essential ca-certificates pkg-config libhwloc-dev libudev-dev
has_rust && exit 0

# Debian 12 has a recent Rust under another name. Later releases have rustup.
if ! command -v rustup >/dev/null; then
    as_root apt-get -qq update
    offered=$(apt-cache policy rustc-web | sed -n 's/^ *Candidate: \([0-9]\)/\1/p')
    if [ -n "$offered" ] && is_recent "$offered"; then
        need_packages rustc-web cargo-web rustfmt-web rust-web-clippy
        exit 0
    fi
    need_packages rustup
fi
if rustup default >/dev/null 2>&1; then
    echo "Lanemap needs Rust $wanted or later: run \`rustup update\`." >&2
    exit 1
fi
rustup default stable
