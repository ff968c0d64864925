#!/bin/bash
# What tests/fleet needs: PostgreSQL, strace, and two gRPC clients that are not ours.
set -euo pipefail

tools=${LANEMAP_TOOLS:-/var/tmp/lanemap-tools}
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

missing=()
compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || missing+=(postgresql)
command -v strace >/dev/null || missing+=(strace)
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
if [ ${#missing[@]} -gt 0 ]; then
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

mkdir -p "$tools"
if ! "$tools/grpc-python/bin/python" -c 'import grpc_tools' 2>/dev/null; then
    python3 -m venv --clear "$tools/grpc-python"
    "$tools/grpc-python/bin/pip" install --quiet --disable-pip-version-check 'grpcio-tools>=1.60,<2'
fi

# Debian 12 has no grpcurl.
if ! command -v grpcurl >/dev/null && [ ! -x "$tools/grpcurl/bin/grpcurl" ]; then
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$tools/grpcurl" --channel conda-forge grpcurl
    else
        echo "There is neither grpcurl nor micromamba to install it, so its test will be skipped." >&2
    fi
fi
